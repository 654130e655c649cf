"""The `hdf5` reader takes rows, whole files or groups as samples."""

import numpy as np

from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.fields import Columns
from hpcreader.core.listing import Listing
from hpcreader.formats.arrays.lru_cache import LruCache
from hpcreader.formats.arrays.source import LAYOUT_MEMORY, TreeSource, ids_of
from hpcreader.formats.arrays.tree import Tree
from hpcreader.formats.base import Contents
from hpcreader.formats.hdf5.group_samples import GroupSamples
from hpcreader.formats.hdf5.group_search import sample_groups
from hpcreader.formats.hdf5.handles import Hdf5File, check_library, handles, hdf5_errors
from hpcreader.formats.hdf5.tree import Hdf5Tree


class Hdf5Source(TreeSource):
    kinds = ("row", "file", "group")

    def __init__(self, reader: Reader, listing: Listing) -> None:
        super().__init__(reader, listing)
        check_library()
        self._group_layouts: LruCache[GroupSamples] = LruCache(lambda: LAYOUT_MEMORY, lambda samples: samples.weight)

    def tree(self, entry: int) -> Hdf5Tree:
        return Hdf5Tree(Hdf5File(self.listing.path(entry), self.stamps), unpack=self.reader.unpack)

    def first_sample(self, entry: int) -> Tree | None:
        if self.sample != "group":
            return super().first_sample(entry)
        file, groups = self._groups(entry)
        return Hdf5Tree(file, groups[0].strip("/")) if groups else None

    def index(self, entry: int) -> Contents:
        with hdf5_errors():
            if self.sample != "group":
                return super().index(entry)
            file, groups = self._groups(entry)
            fields = self._group_samples(entry, groups[0], file).fields if groups else {}
            return Contents(len(groups), fields, groups, exact=len(groups) < 2)

    def read_samples(self, catalog: Catalog, entry: int, rows: np.ndarray, out: Columns) -> None:
        with hdf5_errors():
            if self.sample != "group":
                super().read_samples(catalog, entry, rows, out)
            else:
                assert catalog.groups is not None
                groups = [catalog.groups[sample] for sample in (rows + ids_of(catalog, entry).start).tolist()]
                self._group_samples(entry, groups[0]).read(catalog, groups, out)

    def close(self) -> None:
        super().close()
        handles.clear()

    def _groups(self, entry: int) -> tuple[Hdf5File, list[str]]:
        tree = self.tree(entry)
        return tree.file, sample_groups(tree, self.listing.members, entry, self.reader.fields)

    def _group_samples(self, entry: int, first: str, file: Hdf5File | None = None) -> GroupSamples:
        def make() -> GroupSamples:
            with self.opening(entry):
                return GroupSamples(file or self.tree(entry).file, first, self.reader, self.recipes)

        return self._group_layouts.get(entry, make)
