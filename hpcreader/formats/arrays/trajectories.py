"""Arrays of (trajectory, time, ...), of which some lack an axis. The Well's attributes say which."""

import math
from contextlib import suppress
from functools import cached_property
from itertools import islice

import numpy as np

from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.cf_encoding import texts
from hpcreader.formats.arrays.recipes import MAX_LISTED, Recipes, arrays_of, locate
from hpcreader.formats.arrays.stored_arrays import StoredArray
from hpcreader.formats.arrays.tree import Tree, TreeView
from hpcreader.formats.arrays.views import Repeated, Steps

BY_TRAJECTORY, BY_TIME = "sample_varying", "time_varying"


def _says(tree: Tree, path: str, name: str) -> bool | None:
    if (value := tree.attribute(path, name)) is None:
        return None
    return "".join(texts(value)).lower() != "false" and bool(np.any(value))


class RowTree(TreeView):
    """Gives the trajectory axis to an array that says that it is the same in all trajectories."""

    def array(self, path: str) -> StoredArray | None:
        array = super().array(path)
        return Repeated(array, self._trajectories) if array and self._is_shared(path) else array

    def dimensions(self, path: str) -> tuple[str, ...]:
        names = super().dimensions(path)
        return ("", *names) if names and self._is_shared(path) else names

    def _is_shared(self, path: str) -> bool:
        return _says(self._tree, path, BY_TRAJECTORY) is False

    @cached_property
    def _trajectories(self) -> int:
        """Trust an array that says that it has the axis, or else the one that has most axes."""
        found = [(False, 0, 1)]
        for path in self._tree.walk():
            with suppress(DataError):  # of an array that no field may want
                if (array := self._tree.array(path)) and array.shape and not self._is_shared(path):
                    found.append((bool(_says(self._tree, path, BY_TRAJECTORY)), len(array.shape), array.shape[0]))
        return max(found)[2]


class StepTree(TreeView):
    """Gives each of the recipes' arrays a row for each time step of each trajectory."""

    def __init__(self, tree: Tree, recipes: Recipes, time: str | None) -> None:
        super().__init__(tree)
        self._shapes = {path: array.shape for path in arrays_of(recipes) if (array := tree.array(path))}
        self._said = {path: _says(tree, path, BY_TIME) for path in self._shapes}
        self._with_offsets = {each.array for each in recipes.values() if each.spec.offsets is not None}
        clock = tree.array(locate(time, tree)[0]) if time else None
        self._model = self._likeliest_to_have_time(clock.shape[:2][-1:] if clock else ())
        self.steps = self._shapes[self._model][1]
        self.timed = set(filter(self._has_time, self._shapes))

    def array(self, path: str) -> StoredArray | None:
        """An array with no time axis is repeated, for the pack that joins it to one that has."""
        array = super().array(path)
        return array and Steps(array if path in self.timed else Repeated(array, self.steps, axis=1))

    def _likeliest_to_have_time(self, steps: tuple[int, ...]) -> str:
        def evidence(path: str) -> tuple[bool, bool, bool, int, int]:
            shape = self._shapes[path]
            return bool(self._said[path]), shape[1:2] == steps, path in self._with_offsets, len(shape), math.prod(shape)

        candidates = [path for path, shape in self._shapes.items() if len(shape) > 1 and self._said[path] is not False]
        if not candidates:
            listed = ", ".join(f'"{path}"' for path in islice(self._shapes, MAX_LISTED))
            raise DataError(f'"axis: 1" needs arrays of (trajectory, time, ...), but none of {listed} has a time axis')
        return max(candidates, key=evidence)

    def _has_time(self, path: str) -> bool:
        shape, model = self._shapes[path], self._shapes[self._model]
        if shape[:1] != model[:1] or (self._said[path] and shape[1:2] != model[1:2]):
            raise DataError(
                f'"{path}" has the shape {shape}, but "{self._model}" has {model[0]} trajectories of {model[1]} steps: '
                'list only the arrays that belong together under "fields"'
            )
        if self._said[path] is not None or shape[1:2] != model[1:2]:
            return bool(self._said[path])
        own, time = ("".join(self._tree.dimensions(each)[1:2]) for each in (path, self._model))
        if own and time:
            return own == time
        if shape[1:] == model[2:] and path not in self._with_offsets:
            raise DataError(
                f'"{path}" has the shape {shape} and "{self._model}" has {model}, so its second axis may be time or '
                f'space: give it the attribute {BY_TIME}, or give its field "offsets" if it is time'
            )
        return True
