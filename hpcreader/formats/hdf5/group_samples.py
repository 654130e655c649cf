"""Reads the samples of one file, where a sample is a group."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from h5py import h5d, h5g, h5s

from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import DataError
from hpcreader.core.fields import Outputs, union
from hpcreader.formats.arrays.cells import indexer, pick
from hpcreader.formats.arrays.converters import StoredField, field_converter, stored_field
from hpcreader.formats.arrays.data_file import SCRATCH_BYTES
from hpcreader.formats.arrays.group_search import in_group
from hpcreader.formats.arrays.recipes import Recipes, arrays_of, listed_groups
from hpcreader.formats.arrays.selection import Select, cells_of
from hpcreader.formats.arrays.source import check_fit
from hpcreader.formats.arrays.steps import Converter, Values
from hpcreader.formats.arrays.stored_arrays import StoredArray
from hpcreader.formats.arrays.tree import Tree, join
from hpcreader.formats.hdf5.conventions import Conventions
from hpcreader.formats.hdf5.handles import Hdf5File, encode, file_name, link_address, link_addresses
from hpcreader.formats.hdf5.header_cache import HeaderPattern, pattern_of
from hpcreader.formats.hdf5.tree import Hdf5Tree

MAX_BATCH = 512
SMALL_BYTES = 256 << 10


@dataclass(frozen=True)
class _FirstDataset:
    """Describes a dataset as the first sample has it. Most of the others will have it alike."""

    array: StoredArray
    input: StoredField
    pattern: HeaderPattern | None


@dataclass(frozen=True)
class _Loaded:
    """Holds the values of one dataset for several samples."""

    model: StoredField
    values: np.ndarray
    unlike: dict[int, tuple[StoredField, np.ndarray]]  # samples whose own differs from the model

    def input(self, sample: int) -> StoredField:
        return self.unlike[sample][0] if sample in self.unlike else self.model

    def rows(self, start: int, stop: int, select: Select) -> np.ndarray:
        rows = self.unlike[start][1] if start in self.unlike else self.values[start:stop]
        return pick(rows, [slice(None), *map(indexer, cells_of(select, rows.shape[1:]))]) if select else rows


class GroupSamples:
    """Reads the groups of one file, many at a time."""

    def __init__(self, file: Hdf5File, first: str, reader: Reader, find_recipes: Callable[[Tree], Recipes]) -> None:
        self.file = file
        self._unpack = reader.unpack
        self._find_recipes = find_recipes
        tree = self._tree(first)
        self._models: dict[str, _FirstDataset] = {}
        with in_group(first):
            self._recipes = find_recipes(tree)
            for path in arrays_of(self._recipes):
                array, source = _describe(tree, path)
                self._models[path] = _FirstDataset(array, source, pattern_of(file, tree.open(path), array))
            inputs = {path: model.input for path, model in self._models.items()}
            self.fields = {name: field_converter(name, recipe, inputs).field for name, recipe in self._recipes.items()}
        self.weight = sum(4 * model.array.weight for model in self._models.values())

        self._names: dict[bytes, list[tuple[int, bytes]]] = defaultdict(list)  # datasets, by the group that has them
        for index, path in enumerate(self._models):
            parent, _, name = encode(path).rpartition(b"/")
            self._names[parent].append((index, name))
        self._listed = {
            encode(path): link_addresses(tree.open(path)).keys() for path in listed_groups(reader.fields, tree)
        }
        size = sum(_size(model.array) for model in self._models.values())
        #: Then the groups are better read one by one, for only the cells that are selected.
        self.skips_much = any(
            leaf.spec.select and _size(self._models[leaf.array or ""].array) > SMALL_BYTES
            for recipe in self._recipes.values()
            for leaf in recipe.leaves()
        )
        self._batch = max(1, min(MAX_BATCH, SCRATCH_BYTES // max(size, 1)))

    def _tree(self, group: str) -> Hdf5Tree:
        return Hdf5Tree(self.file, group.strip("/"), unpack=self._unpack)

    def read(self, catalog: Catalog, groups: list[str], out: Outputs) -> None:
        for start in range(0, len(groups), self._batch):
            batch = groups[start : start + self._batch]
            addresses = np.array([self._addresses(group) for group in batch]).T
            loaded = {path: self._load(path, batch, at) for path, at in zip(self._models, addresses, strict=True)}
            steps = [step for name in self._recipes for step in self._steps(name, loaded, batch)]
            fields = dict(self.fields)  # widened for the whole batch at once, since each widening is a restart
            for name, field, _ in {(step.name, step.field, step.field.origin) for step, _, _ in steps}:
                fields |= union({name: fields[name]}, {name: field})
            check_fit(catalog, fields)
            for converter, values, first in steps:
                converter.put(values, out[converter.name], start + first, catalog.fields[converter.name].dtype)
        self.file.check_unchanged()

    def _addresses(self, group: str) -> list[int]:
        """Return where each dataset's header is in this file, or -1 if only HDF5 can tell."""
        handle, top = self.file.handle(), encode(group) + b"/"
        addresses = [-1] * len(self._models)
        for parent in self._names.keys() | self._listed.keys():
            try:
                opened = h5g.open(handle, top + parent)
                wanted = self._names.get(parent, ())
                if parent in self._listed:
                    links = link_addresses(opened)
                    if links.keys() != self._listed[parent]:
                        self._explain(group)
                else:
                    links = {name: link_address(opened.links.get_info(name)) for _, name in wanted}
            except (KeyError, RuntimeError, ValueError):
                self._explain(group)
                continue
            if opened.fileno == handle.fileno:
                for index, name in wanted:
                    addresses[index] = links.get(name, -1)
        return addresses

    def _explain(self, group: str) -> None:
        """Raise if the group's fields are not made of the same datasets as the first's."""
        with in_group(group):
            recipes = self._find_recipes(self._tree(group))
        if recipes != self._recipes:
            raise DataError(f'group "{group}" has the fields {list(recipes)}, but others have {list(self._recipes)}')

    def _load(self, path: str, batch: list[str], addresses: np.ndarray) -> _Loaded:
        model = self._models[path]
        values = np.empty((len(batch), *model.array.shape), model.array.dtype)
        done = model.pattern.read(addresses, values) if model.pattern else np.zeros(len(batch), bool)
        unlike = {}
        for sample in np.flatnonzero(~done).tolist():
            source, value = self._load_one(batch[sample], path)
            if source == model.input:
                values[sample : sample + 1] = value
            else:
                unlike[sample] = source, value
        return _Loaded(model.input, values, unlike)

    def _load_one(self, group: str, path: str) -> tuple[StoredField, np.ndarray]:
        try:
            dataset = h5d.open(self.file.handle(), encode(join(group, path)))
            dtype, shape = dataset.dtype, dataset.shape
            if _is_small_and_plain(dataset, dtype, shape) and self._needs_no_checks(dataset):
                value = np.zeros((1, *shape), dtype)
                dataset.read(h5s.ALL, h5s.ALL, value)
                return StoredField.plain(dtype, shape), value
        except (KeyError, ValueError):
            self._explain(group)
        except OSError:
            pass  # the general way tells damage from a failed read or a missing filter
        with in_group(group):
            array, source = _describe(self._tree(group), path)
        value = np.empty((1, *array.shape), array.dtype)
        array.read_all(value[0, ...])
        return source, value

    def _needs_no_checks(self, dataset: h5d.DatasetID) -> bool:
        return not self.file.is_unclosed and file_name(dataset) == self.file.path and Conventions(dataset).is_plain

    def _steps(
        self, name: str, loaded: dict[str, _Loaded], batch: list[str]
    ) -> Iterator[tuple[Converter, Values, int]]:
        """Yield a field's converter, input and first sample, for each run of usual samples and each unusual one."""
        used = {path: loaded[path] for path in self._recipes[name].arrays}
        unlike = {sample for dataset in used.values() for sample in dataset.unlike}
        converters: dict[tuple[StoredField, ...], Converter] = {}
        for start, stop in pairwise(sorted({0, len(batch), *unlike, *(sample + 1 for sample in unlike)})):
            inputs = {path: dataset.input(start) for path, dataset in used.items()}
            key = tuple(inputs.values())
            if key not in converters:
                with in_group(batch[start]):
                    converters[key] = field_converter(name, self._recipes[name], inputs)
                    union({name: self.fields[name]}, {name: converters[key].field})
            values = {each: used[each.path].rows(start, stop, each.select) for each in converters[key].inputs}
            yield converters[key], values, start


def _size(array: StoredArray) -> int:
    return array.dtype.itemsize * math.prod(array.shape)


def _describe(tree: Tree, path: str) -> tuple[StoredArray, StoredField]:
    array = tree.array(path)
    assert array is not None
    return array, stored_field(tree, path, by_row=False)


def _is_small_and_plain(dataset: h5d.DatasetID, dtype: np.dtype, shape: tuple[int, ...] | None) -> bool:
    """Working out the layout of such a dataset does not pay for a single read."""
    if shape is None or dtype.kind not in "biufc" or dtype.itemsize * math.prod(shape) > SMALL_BYTES:
        return False
    return dataset.get_offset() is not None or dataset.get_create_plist().get_layout() in (h5d.COMPACT, h5d.CHUNKED)
