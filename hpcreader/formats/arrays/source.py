"""The part of an array source that knows no format."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.fields import Columns, Fields, WiderFields, union
from hpcreader.core.listing import Listing
from hpcreader.formats.arrays.data_file import descriptors
from hpcreader.formats.arrays.file_samples import FileSamples
from hpcreader.formats.arrays.lru_cache import LruCache
from hpcreader.formats.arrays.recipes import Recipes, find_recipes, in_order_of, wildcards
from hpcreader.formats.arrays.tree import Tree
from hpcreader.formats.base import ArraySource, Contents

LAYOUT_MEMORY = 64 << 20
MEANINGS = {"row": "each index along axis 0", "file": "each file", "group": "each group"}


class TreeSource(ArraySource):
    """Reads rows or whole files of any format that can show a file as a `Tree`."""

    kinds: tuple[str, ...] = ("row", "file")

    def __init__(self, reader: Reader, listing: Listing) -> None:
        super().__init__(reader, listing)
        self.sample = reader.sample or listing.sample
        if self.sample not in self.kinds:
            fault = f'cannot read "sample: {self.sample}"' if self.sample else "must be told what a sample is"
            choices = " or ".join(f'"sample: {kind}" ({MEANINGS[kind]})' for kind in self.kinds)
            raise ConfigError(f'{reader.where or listing.origin}: reader "{reader.name}" {fault}: set {choices}')
        if listing.members is not None and self.sample != "group":
            raise ConfigError(f'{listing.origin}: this list names groups, which "sample: {self.sample}" would ignore')
        self._tables: LruCache[FileSamples | None] = LruCache(
            lambda: LAYOUT_MEMORY, lambda table: table.weight if table else 1 << 8
        )

    @abstractmethod
    def tree(self, entry: int) -> Tree:
        """Open the entry's file."""

    def first_sample(self, entry: int) -> Tree | None:
        """The tree that the fields of the entry's first sample are in; None if the file is empty."""
        tree = self.tree(entry)
        return None if tree.is_empty() else tree

    def index(self, entry: int) -> Contents:
        table = self._table(entry)
        return Contents(table.count, table.fields, grain=table.grain) if table and table.count else Contents(0, {})

    def read(self, catalog: Catalog, entry: int, rows: np.ndarray, out: Columns) -> None:
        if not len(rows):
            return
        table = self._table(entry)
        if table is None or table.fits is not catalog.fields:
            count, expected = table.count if table else 0, len(ids_of(catalog, entry))
            if table is None or count != expected:
                raise DataError(f"was changed while in use: it had {expected} samples, and now has {count}")
            check_fit(catalog, table.fields)
            table.fits = catalog.fields
        table.read(rows, out, catalog.fields)

    def close(self) -> None:
        descriptors.clear()

    def recipes(self, tree: Tree) -> Recipes:
        recipes = find_recipes(self.reader.fields, tree)
        if list(wildcards((self.reader.fields or {}).values())):
            return in_order_of(self._first_recipes, recipes)
        return recipes

    @cached_property
    def _first_recipes(self) -> Recipes:
        for entry in range(len(self.listing)):
            try:
                if tree := self.first_sample(entry):
                    return find_recipes(self.reader.fields, tree)
            except (OSError, DataError):
                continue  # indexing that entry reports it, under its own name
        raise DataError("was changed while in use")

    def _table(self, entry: int) -> FileSamples | None:
        def make() -> FileSamples | None:
            tree, by_row = self.tree(entry), self.sample == "row"
            return None if by_row and tree.is_empty() else FileSamples(self.recipes(tree), tree, by_row=by_row)

        return self._tables.get(entry, make)


def ids_of(catalog: Catalog, entry: int) -> range:
    return range(entry, entry + 1) if catalog.starts is None else range(*catalog.starts[entry : entry + 2])


def check_fit(catalog: Catalog, fields: Fields) -> None:
    """Raise unless the catalog's fields hold these with no value changed."""
    known = catalog.fields
    wider = union(known, fields)
    if wider == known:
        return
    if not catalog.exact:
        raise WiderFields(wider)
    name = next(name for name in wider if wider[name] != known[name])
    raise DataError(f'was changed while in use: field "{name}" was {known[name]}, and is now {fields[name]}')
