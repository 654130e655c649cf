"""The `hdf5` reader takes HDF5 and netCDF files, and tells them apart by their content."""

from collections.abc import Mapping

import numpy as np

from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import DataError
from hpcreader.core.fields import Fields, Outputs, Sample
from hpcreader.core.listing import Listing
from hpcreader.formats.arrays.boxes import Box
from hpcreader.formats.arrays.lru_cache import LruCache
from hpcreader.formats.arrays.recipes import clean
from hpcreader.formats.arrays.source import LAYOUT_MEMORY, TreeSource
from hpcreader.formats.arrays.tree import Tree
from hpcreader.formats.base import Contents
from hpcreader.formats.hdf5.flat_tree import flat_tree
from hpcreader.formats.hdf5.group_samples import GroupSamples
from hpcreader.formats.hdf5.handles import Hdf5File, check_library, handles, hdf5_errors
from hpcreader.formats.hdf5.tree import Hdf5Tree
from hpcreader.formats.netcdf3 import SIGNATURES, ClassicTree

HDF4 = b"\x0e\x03\x13\x01"


class Hdf5Source(TreeSource):
    kinds = ("row", "file", "group", "window")

    def __init__(self, reader: Reader, listing: Listing) -> None:
        super().__init__(reader, listing)
        check_library()
        specs = (reader.fields or {}).values()
        self._paths = [clean(spec.path) for spec in specs if spec.path] or None
        self._may_be_flat = self.sample == "file" and all(spec.path for spec in specs) and not self._has_wildcards
        self._group_layouts: LruCache[GroupSamples] = LruCache(lambda: LAYOUT_MEMORY, lambda samples: samples.weight)

    def tree(self, entry: int) -> Tree:
        file = Hdf5File(self.listing.path(entry), self.stamps)
        if file.other_signature in SIGNATURES:
            return ClassicTree(file, unpack=self.reader.unpack)
        if file.other_signature == HDF4:
            raise DataError("is an HDF4 file, which is another format than HDF5: convert it, as `h4toh5` does")
        if self._may_be_flat:
            if tree := flat_tree(file, self._paths):
                return tree
            self._may_be_flat = False  # a list's files are mostly alike
        return Hdf5Tree(file, unpack=self.reader.unpack)

    def index(self, entry: int) -> Contents:
        with hdf5_errors():
            return super().index(entry)

    def read(self, catalog: Catalog, entry: int, rows: np.ndarray, out: Outputs) -> None:
        with hdf5_errors():
            super().read(catalog, entry, rows, out)

    def read_part(self, catalog: Catalog, entry: int, row: int, boxes: Mapping[str, Box]) -> Sample | None:
        with hdf5_errors():
            return super().read_part(catalog, entry, row, boxes)

    def group_fields(self, entry: int, tree: Tree, group: str) -> Fields:
        return self._group_samples(entry, group, tree).fields

    def read_groups(self, catalog: Catalog, entry: int, groups: list[str], out: Outputs) -> None:
        samples = self._group_samples(entry, groups[0])
        if samples.skips_much:
            super().read_groups(catalog, entry, groups, out)
        else:
            samples.read(catalog, groups, out)

    def close(self) -> None:
        super().close()
        handles.clear()

    def _group_samples(self, entry: int, first: str, tree: Tree | None = None) -> GroupSamples:
        def make() -> GroupSamples:
            with self.opening(entry):
                opened = tree or self.tree(entry)
                if not isinstance(opened, Hdf5Tree):
                    raise DataError("was changed while in use")
                return GroupSamples(opened.file, first, self.reader, self.recipes)

        return self._group_layouts.get(entry, make)
