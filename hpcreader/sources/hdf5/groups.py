"""The samples of one file, where a sample is a group."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from h5py import h5d, h5g, h5l, h5s

from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import DataError
from hpcreader.core.fields import Columns, Field, Fields
from hpcreader.sources.arrays.files import SCRATCH
from hpcreader.sources.arrays.makers import Input, field_maker
from hpcreader.sources.arrays.recipes import Recipes, Tree, join, listed_groups
from hpcreader.sources.arrays.source import check_fit
from hpcreader.sources.arrays.stored import Stored
from hpcreader.sources.hdf5.files import Hdf5File, encode
from hpcreader.sources.hdf5.netcdf import packing_of
from hpcreader.sources.hdf5.tree import Hdf5Tree
from hpcreader.sources.hdf5.twins import Pattern, pattern_of

MAX_BATCH = 512


@dataclass(frozen=True)
class _Model:
    """A dataset as the first sample has it. Most of the others will have it alike."""

    array: Stored
    input: Input
    pattern: Pattern | None


@dataclass(frozen=True)
class _Loaded:
    """One dataset of several samples."""

    model: Input
    values: np.ndarray
    unlike: dict[int, tuple[Input, np.ndarray]]  # samples whose own differs from the model

    def input(self, sample: int) -> Input:
        return self.unlike[sample][0] if sample in self.unlike else self.model

    def rows(self, start: int, stop: int) -> np.ndarray:
        return self.unlike[start][1] if start in self.unlike else self.values[start:stop]


class GroupTable:
    def __init__(self, file: Hdf5File, first: str, reader: Reader, find_recipes: Callable[[Tree], Recipes]) -> None:
        self.file = file
        self._unpack = reader.unpack
        self._find_recipes = find_recipes
        tree = self._tree(first)
        self._models: dict[str, _Model] = {}
        try:
            self._recipes = find_recipes(tree)
            for path in dict.fromkeys(path for recipe in self._recipes.values() for path in recipe.arrays):
                array, source = _describe(tree, path)
                self._models[path] = _Model(array, source, pattern_of(file, tree.open(path), array))
            inputs = {path: model.input for path, model in self._models.items()}
            self._makers = {name: field_maker(name, recipe, inputs) for name, recipe in self._recipes.items()}
        except DataError as error:
            raise DataError(f'group "{first}": {error}') from error
        self.fields: Fields = {name: maker.field for name, maker in self._makers.items()}
        self.weight = sum(4 * model.array.weight for model in self._models.values())

        self._names: dict[bytes, list[tuple[int, bytes]]] = defaultdict(list)  # datasets, by the group that has them
        for index, path in enumerate(self._models):
            parent, _, name = encode(path).rpartition(b"/")
            self._names[parent].append((index, name))
        self._listed = {encode(path): _links(tree.open(path)).keys() for path in listed_groups(reader.fields, tree)}
        size = sum(model.array.row_bytes * max(model.array.shape[:1], default=1) for model in self._models.values())
        self._batch = max(1, min(MAX_BATCH, SCRATCH // max(size, 1)))

    def _tree(self, group: str) -> Hdf5Tree:
        return Hdf5Tree(self.file, group.strip("/"), unpack=self._unpack)

    def read(self, catalog: Catalog, groups: list[str], out: Columns) -> None:
        check_fit(catalog, self.fields)
        for start in range(0, len(groups), self._batch):
            batch = groups[start : start + self._batch]
            addresses = np.array([self._addresses(group) for group in batch]).T
            loaded = {path: self._load(path, batch, at) for path, at in zip(self._models, addresses, strict=True)}
            for name in self._recipes:
                self._put(name, loaded, batch, catalog, out, start)
        self.file.check_unchanged()

    def _addresses(self, group: str) -> list[int]:
        """Where each dataset's header is in this file, or -1 if only HDF5 can tell."""
        handle, top = self.file.handle(), encode(group) + b"/"
        addresses = [-1] * len(self._models)
        for parent in self._names.keys() | self._listed.keys():
            try:
                opened = h5g.open(handle, top + parent)
                wanted = self._names.get(parent, ())
                if parent in self._listed:
                    links = _links(opened)
                    if links.keys() != self._listed[parent]:
                        self._explain(group)
                else:
                    links = {name: _address(opened.links.get_info(name)) for _, name in wanted}
            except (KeyError, RuntimeError, ValueError):
                self._explain(group)
                continue
            if opened.fileno == handle.fileno:
                for index, name in wanted:
                    addresses[index] = links.get(name, -1)
        return addresses

    def _explain(self, group: str) -> None:
        """Raise if the group's fields are not made of the same datasets as the first's."""
        try:
            recipes = self._find_recipes(self._tree(group))
        except DataError as error:
            raise DataError(f'group "{group}": {error}') from error
        if recipes != self._recipes:
            raise DataError(f'group "{group}" has the fields {list(recipes)}, but others have {list(self._recipes)}')

    def _load(self, path: str, batch: list[str], addresses: np.ndarray) -> _Loaded:
        model = self._models[path]
        values = np.empty((len(batch), *model.array.shape), model.array.dtype)
        done = model.pattern.read(addresses, values) if model.pattern else np.zeros(len(batch), bool)
        unlike = {}
        for sample in np.flatnonzero(~done).tolist():
            source, value = self._load_one(batch[sample], path)
            if source == model.input and value.dtype.metadata == values.dtype.metadata:
                values[sample : sample + 1] = value
            else:
                unlike[sample] = source, value
        return _Loaded(model.input, values, unlike)

    def _load_one(self, group: str, path: str) -> tuple[Input, np.ndarray]:
        try:
            # Working out a dataset's layout does not pay for a single small read.
            dataset = h5d.open(self.file.handle(), encode(join(group, path)))
            dtype, shape = dataset.dtype, dataset.shape
            if dtype.kind in "biufc" and dataset.get_offset() is not None and shape is not None:
                value = np.zeros((1, *shape), dtype)
                dataset.read(h5s.ALL, h5s.ALL, value)
                return Input(Field(dtype, shape), packing_of(dataset, path) if self._unpack else None), value
        except (KeyError, ValueError):
            self._explain(group)
        array, source = _describe(self._tree(group), path)
        value = np.empty((1, *array.shape), array.dtype)
        array.read_all(value[0, ...])
        return source, value

    def _put(
        self, name: str, loaded: dict[str, _Loaded], batch: list[str], catalog: Catalog, out: Columns, first: int
    ) -> None:
        recipe = self._recipes[name]
        used = {path: loaded[path] for path in recipe.arrays}
        unlike = {sample for dataset in used.values() for sample in dataset.unlike}
        for start, stop in _spans(len(batch), unlike):
            maker = self._makers[name]
            if start in unlike:
                try:
                    maker = field_maker(name, recipe, {path: dataset.input(start) for path, dataset in used.items()})
                    check_fit(catalog, {name: maker.field}, partly=True)
                except DataError as error:
                    raise DataError(f'group "{batch[start]}": {error}') from error
            values = {path: dataset.rows(start, stop) for path, dataset in used.items()}
            maker.put(values, out[name], first + start, catalog.fields[name].dtype)


def _spans(count: int, alone: set[int]) -> Iterator[tuple[int, int]]:
    return pairwise(sorted({0, count, *alone, *(sample + 1 for sample in alone)}))


def _describe(tree: Tree, path: str) -> tuple[Stored, Input]:
    array = tree.array(path)
    assert array is not None
    return array, Input(Field(array.dtype, array.shape), tree.packing(path))


def _address(link: h5l.LinkInfo) -> int:
    return link.u if link.type == h5l.TYPE_HARD else -1


def _links(group: h5g.GroupID) -> dict[bytes, int]:
    links: dict[bytes, int] = {}
    group.links.iterate(lambda name, link: links.__setitem__(name, _address(link)), info=True)
    return links
