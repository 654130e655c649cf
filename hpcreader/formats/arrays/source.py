"""This part of an array source knows no format."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.fields import LABEL_FIELDS, Columns, Fields, WiderFields, union
from hpcreader.core.listing import Listing
from hpcreader.formats.arrays.data_file import descriptors
from hpcreader.formats.arrays.file_samples import Conversion, FileSamples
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
        self._has_wildcards = bool(list(wildcards((reader.fields or {}).values())))
        self._last: tuple[list[str] | None, Conversion] | None = None  # with its file's arrays, if all are fields
        self._layouts: LruCache[FileSamples | None] = LruCache(
            lambda: LAYOUT_MEMORY, lambda samples: samples.weight if samples else 1 << 8
        )

    @abstractmethod
    def tree(self, entry: int) -> Tree:
        """Open the entry's file."""

    def first_sample(self, entry: int) -> Tree | None:
        """Return the tree that holds the fields of the entry's first sample, or None if the file is empty."""
        tree = self.tree(entry)
        return None if tree.is_empty() else tree

    def index(self, entry: int) -> Contents:
        samples = self._samples(entry)
        if samples is None or not samples.count:
            return Contents(0, {})
        return Contents(samples.count, samples.conversion.fields, grain=samples.grain)

    def read(self, catalog: Catalog, entry: int, rows: np.ndarray, out: Columns) -> None:
        if len(rows):
            self.read_samples(catalog, entry, rows, out)
            if self.reader.num_labels:
                _check_labels(catalog, entry, rows, out, self.reader.num_labels)

    def read_samples(self, catalog: Catalog, entry: int, rows: np.ndarray, out: Columns) -> None:
        samples = self._samples(entry)
        count, expected = samples.count if samples else 0, len(ids_of(catalog, entry))
        if samples is None or count != expected:
            raise DataError(f"was changed while in use: it had {expected} samples, and now has {count}")
        if samples.conversion.fits is not catalog.fields:
            check_fit(catalog, samples.conversion.fields)
            samples.conversion.fits = catalog.fields
        samples.read(rows, out, catalog.fields)

    def close(self) -> None:
        descriptors.clear()

    def recipes(self, tree: Tree) -> Recipes:
        recipes = find_recipes(self.reader.fields, tree)
        return in_order_of(self._first_recipes, recipes) if self._has_wildcards else recipes

    @cached_property
    def _first_recipes(self) -> Recipes:
        for entry in range(len(self.listing)):
            try:
                if tree := self.first_sample(entry):
                    return find_recipes(self.reader.fields, tree)
            except (OSError, DataError):
                continue  # indexing that entry reports it, under its own name
        raise DataError("was changed while in use")

    @contextmanager
    def opening(self, entry: int) -> Iterator[None]:
        """Make sure that the file opened within is the one that was there the first time."""
        try:
            yield
        finally:
            self.stamps.check_listed(entry, self.listing.path(entry))

    def _samples(self, entry: int) -> FileSamples | None:
        def describe() -> FileSamples | None:
            with self.opening(entry):
                tree = self.tree(entry)
                return None if self.sample == "row" and tree.is_empty() else FileSamples(self._conversion(tree), tree)

        return self._layouts.get(entry, describe)

    def _conversion(self, tree: Tree) -> Conversion:
        """Reuse the last file's conversion if it suits, as working one out takes longer than reading a small file."""
        paths = None if self.reader.fields else list(tree.walk())
        if self._last and not self._has_wildcards:
            last_paths, conversion = self._last
            if paths == last_paths and conversion.suits(tree):
                return conversion
        conversion = Conversion(self.recipes(tree), tree, by_row=self.sample == "row")
        self._last = paths, conversion
        return conversion


def _check_labels(catalog: Catalog, entry: int, rows: np.ndarray, out: Columns, num_labels: int) -> None:
    name = next((name for name in LABEL_FIELDS if name in out), None)
    if name is None or catalog.labels is not None:  # then `num_labels` speaks of the label file
        return
    column = out[name][-len(rows) :]
    labels = np.concatenate(column, axis=None) if isinstance(column, list) else column.ravel()
    if labels.size and not (labels.min() >= 0 and labels.max() < num_labels):
        place = np.argmin((labels >= 0) & (labels < num_labels))
        row = np.cumsum([np.size(sample) for sample in column]).searchsorted(place, "right")
        (sample,) = catalog.names(rows[row : row + 1] + ids_of(catalog, entry).start)
        raise DataError(
            f'"{sample}" has the label {labels[place]} in field "{name}", but num_labels allows 0 to {num_labels - 1}'
        )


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
