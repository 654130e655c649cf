"""This part of an array source knows no format."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.columns import Ragged
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.fields import LABEL_FIELDS, Claim, Fields, Origin, Outputs, Sample, WiderFields, union
from hpcreader.core.listing import Listing
from hpcreader.formats.arrays.boxes import Box
from hpcreader.formats.arrays.calendars import is_real
from hpcreader.formats.arrays.data_file import descriptors
from hpcreader.formats.arrays.file_samples import Conversion, FileSamples
from hpcreader.formats.arrays.group_search import in_group, sample_groups
from hpcreader.formats.arrays.lru_cache import LruCache
from hpcreader.formats.arrays.recipes import Recipes, find_recipes, has_counts, in_order_of, wildcards
from hpcreader.formats.arrays.times import calendar_of, row_times
from hpcreader.formats.arrays.trajectories import RowTree, StepTree
from hpcreader.formats.arrays.tree import Tree
from hpcreader.formats.base import ArraySource, Contents

LAYOUT_MEMORY = 64 << 20
MEANINGS = {
    "row": "each index along axis 0",
    "file": "each file",
    "group": "each group",
    "window": "rows that follow each other",
}


class TreeSource(ArraySource):
    """Reads the samples of any format that can show a file as a `Tree`."""

    kinds: tuple[str, ...] = ("row", "file", "window")

    def __init__(self, reader: Reader, listing: Listing) -> None:
        super().__init__(reader, listing)
        self.sample = reader.sample or listing.sample
        where, specs = f'{reader.where or listing.origin}: reader "{reader.name}"', (reader.fields or {}).values()
        if self.sample not in self.kinds:
            fault = f'cannot read "sample: {self.sample}"' if self.sample else "must be told what a sample is"
            choices = " or ".join(f'"sample: {kind}" ({MEANINGS[kind]})' for kind in self.kinds)
            raise ConfigError(f"{where} {fault}: set {choices}")
        if listing.members is not None and self.sample != "group":
            raise ConfigError(f'{listing.origin}: this list names groups, which "sample: {self.sample}" would ignore')
        self._by_row = self.sample in ("row", "window")
        self._by_step = self.sample == "window" and reader.window.axis == 1
        self._time = reader.window.time if self.sample == "window" else None
        if has_counts(specs) and (self._by_step or not self._by_row):
            raise ConfigError(f'{where} has a field with "counts", which cut axis 0 into samples: set "sample: row"')
        self._has_wildcards = bool(list(wildcards(specs)))
        self._last: tuple[list[str] | None, Conversion] | None = None  # with its file's arrays, if all are fields
        self._layouts: LruCache[FileSamples | None] = LruCache(
            lambda: LAYOUT_MEMORY, lambda samples: samples.weight if samples else 1 << 8
        )

    @abstractmethod
    def tree(self, entry: int) -> Tree:
        """Open the entry's file."""

    def index(self, entry: int) -> Contents:
        if self.sample == "group":
            return self._index_groups(entry)
        samples = self._samples(entry)
        if samples is None or not samples.count:
            return Contents(0, {})
        contents = Contents(samples.count, samples.conversion.fields, grain=samples.grain)
        return self._with_times(entry, contents) if self._by_step or self._time else contents

    def read(self, catalog: Catalog, entry: int, rows: np.ndarray, out: Outputs) -> None:
        if not len(rows):
            return
        if self.sample == "group":
            self.read_groups(catalog, entry, _groups_of(catalog, entry, rows), out)
        else:
            self._fitting(catalog, entry).read(rows, out, catalog.fields)
        if self.reader.num_labels:
            _check_labels(catalog, entry, rows, out, self.reader.num_labels)

    def read_runs(self, catalog: Catalog, entry: int, firsts: np.ndarray, out: Mapping[str, np.ndarray]) -> bool:
        return not self.reader.num_labels and self._fitting(catalog, entry).read_runs(firsts, out)

    def read_part(self, catalog: Catalog, entry: int, row: int, boxes: Mapping[str, Box]) -> Sample | None:
        if self.sample == "group":
            (group,) = _groups_of(catalog, entry, np.array([row]))
            sample = self._fitting(catalog, entry, group).read_part(0, boxes, catalog.fields)
        else:
            sample = self._fitting(catalog, entry).read_part(row, boxes, catalog.fields)
        if sample and self.reader.num_labels:
            columns: Outputs = {name: values[None] for name, values in sample.items()}
            _check_labels(catalog, entry, np.array([row]), columns, self.reader.num_labels)
        return sample

    def group_fields(self, entry: int, tree: Tree, group: str) -> Fields:
        samples = self._samples(entry, group)
        assert samples is not None
        return samples.conversion.fields

    def read_groups(self, catalog: Catalog, entry: int, groups: list[str], out: Outputs) -> None:
        for at, group in enumerate(groups):
            one = {name: column if isinstance(column, list) else column[at : at + 1] for name, column in out.items()}
            self._fitting(catalog, entry, group).read(np.zeros(1, np.int64), one, catalog.fields)

    def close(self) -> None:
        descriptors.clear()

    def recipes(self, tree: Tree) -> Recipes:
        recipes = find_recipes(self.reader.fields, tree)
        return in_order_of(self._first_recipes, recipes) if self._has_wildcards else recipes

    @cached_property
    def _first_recipes(self) -> Recipes:
        for entry in range(len(self.listing)):
            try:
                tree = self.tree(entry)
                if self.sample != "group" and not tree.is_empty():
                    return find_recipes(self.reader.fields, tree)
                if self.sample == "group" and (groups := self._groups(entry, tree)):
                    return find_recipes(self.reader.fields, tree.below(groups[0]))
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

    def _groups(self, entry: int, tree: Tree) -> list[str]:
        return sample_groups(tree, self.listing.members, entry, self.reader.fields)

    def _index_groups(self, entry: int) -> Contents:
        tree = self.tree(entry)
        groups = self._groups(entry, tree)
        fields = self.group_fields(entry, tree, groups[0]) if groups else {}
        return Contents(len(groups), fields, groups, exact=len(groups) < 2)

    def _with_times(self, entry: int, contents: Contents) -> Contents:
        with self.opening(entry):
            tree = self.tree(entry)
            if self._by_step:
                recipes = self.recipes(rows := RowTree(tree))
                others = tuple(name for name in recipes if name not in contents.fields)
                contents = replace(contents, sequence=StepTree(rows, recipes, self._time).steps, per_sequence=others)
            if self._time:
                times = row_times(self._time, tree, contents.count, contents.sequence)
                calendar = calendar_of(self._time, tree) if times.dtype.kind == "M" else None
                fields = _claiming(contents.fields, self._time, calendar)
                contents = replace(contents, times=times, calendar=calendar, fields=fields)
        return contents

    def _fitting(self, catalog: Catalog, entry: int, group: str | None = None) -> FileSamples:
        samples = self._samples(entry, group)
        count, expected = samples.count if samples else 0, len(ids_of(catalog, entry)) if group is None else 1
        if samples is None or count != expected:
            raise DataError(f"was changed while in use: it had {expected} samples, and now has {count}")
        if samples.conversion.fits is not catalog.fields:
            with in_group(group):
                check_fit(catalog, samples.conversion.fields)
            samples.conversion.fits = catalog.fields
        return samples

    def _samples(self, entry: int, group: str | None = None) -> FileSamples | None:
        def describe() -> FileSamples | None:
            with self.opening(entry):
                if group is None:
                    return self._file_samples(self.tree(entry))
                with in_group(group):
                    return self._file_samples(self.tree(entry).below(group))

        return self._layouts.get((entry, group), describe)

    def _file_samples(self, tree: Tree) -> FileSamples | None:
        if self._by_row and tree.is_empty():
            return None
        tree = RowTree(tree) if self._by_row else tree
        return self._steps(tree) if self._by_step else FileSamples(self._conversion(tree), tree)

    def _steps(self, rows: Tree) -> FileSamples:
        recipes = self.recipes(rows)
        tree = StepTree(rows, recipes, self._time)
        timed = {name: recipe for name, recipe in recipes.items() if tree.timed.intersection(recipe.arrays)}
        return FileSamples(Conversion(timed, tree, by_row=True), tree)

    def _conversion(self, tree: Tree) -> Conversion:
        """Reuse the last file's conversion if it suits, as working one out takes longer than reading a small file."""
        specs = self.reader.fields
        paths = None if specs and all(spec.path or spec.pack for spec in specs.values()) else list(tree.walk())
        if self._last and not self._has_wildcards:
            last_paths, conversion = self._last
            if paths == last_paths and conversion.suits(tree):
                return conversion
        conversion = Conversion(self.recipes(tree), tree, by_row=self._by_row)
        self._last = paths, conversion
        return conversion


def _claiming(fields: Fields, time: str, calendar: str | None) -> Fields:
    """The times of two files can be compared only if they are of one kind."""
    kind = "numbers" if calendar is None else "real dates" if is_real(calendar) else f"dates of the {calendar} calendar"
    claim = Claim(f'the time "{time}"', kind, "read the files with separate readers")
    name, field = min(fields.items(), key=lambda item: item[0])
    assert field.origin is not None
    return fields | {name: replace(field, origin=Origin(field.origin.types, field.origin.claims | {claim}))}


def _groups_of(catalog: Catalog, entry: int, rows: np.ndarray) -> list[str]:
    assert catalog.groups is not None
    return [catalog.groups[sample] for sample in (rows + ids_of(catalog, entry).start).tolist()]


def _check_labels(catalog: Catalog, entry: int, rows: np.ndarray, out: Outputs, num_labels: int) -> None:
    name = next((name for name in LABEL_FIELDS if name in out), None)
    if name is None or catalog.labels is not None:  # then `num_labels` speaks of the label file
        return
    column: Any = out[name][-len(rows) :]
    if isinstance(column[-1], Ragged):
        column, labels = column[-1], column[-1].values
    else:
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
