"""The lines of a label file, joined to samples by name."""

from dataclasses import dataclass

import numpy as np

from hpcreader.catalog.lists.faults import Faults, quoted
from hpcreader.catalog.lists.matching import first_equal
from hpcreader.catalog.lists.names import plain_names, sample_names
from hpcreader.catalog.lists.packed import concatenate, ends_with, starts_with
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.strings import Strings


@dataclass(frozen=True)
class LabelLines:
    path: str
    names: Strings
    labels: np.ndarray
    numbers: np.ndarray
    written: Strings | None = None  # a table's cells, where `labels` only tell which lines agree

    def label(self, line: int) -> str:
        return str(self.labels[line]) if self.written is None else quoted(self.written[line])

    def where(self, line: int) -> str:
        return f"{self.path}:{self.numbers[line]}"


def join_by_name(reader: Reader, catalog: Catalog, source: LabelLines, faults: Faults) -> np.ndarray:
    """The line that labels each sample, by its own name or its entry's; -1 if there is none."""
    listing, count = catalog.listing, len(source.names)
    keys = plain_names(source.names, listing, reader.label_prefix)
    entries = plain_names(listing.entries, listing)
    has_parts = catalog.starts is not None or catalog.groups is not None or listing.first_frames is not None
    samples = [sample_names(catalog, entries)] if has_parts and ord(":") in keys.text else []
    first = first_equal(concatenate(keys, entries, *samples))
    first[first >= count] = -1
    earliest, by_entry, by_sample = np.split(first, [count, count + len(entries)])
    by_entry = per_sample(catalog, by_entry)

    def conflict(line: int, other: int) -> str:
        return (
            f"{source.where(line)}: {quoted(source.names[line])} has the label {source.label(line)}, "
            f"but line {source.numbers[other]} gives it {source.label(other)}"
        )

    differs = source.labels != source.labels[earliest]
    if differs.any():
        used = used_lines(count, by_entry) | used_lines(count, by_sample)
        faults.add_each(differs & used[earliest], lambda i: conflict(i, earliest[i]))
    chosen = by_entry
    if samples:
        clash = (by_sample >= 0) & (by_entry >= 0) & (source.labels[by_sample] != source.labels[by_entry])
        faults.add_each(clash, lambda i: conflict(by_sample[i], by_entry[i]))
        chosen = np.where(by_sample >= 0, by_sample, by_entry)
    _report_missing(catalog, source, entries, chosen < 0, faults)
    return chosen


def _report_missing(
    catalog: Catalog, source: LabelLines, entries: Strings, missing: np.ndarray, faults: Faults
) -> None:
    def describe(sample: int) -> str:
        ids = np.array([sample])
        entry, name = int(catalog.locate(ids)[0][0]), catalog.names(ids)[0]
        message = f"{catalog.listing.where(entry)}: {quoted(name)} has no label in {source.path}"
        if sample == 0 and missing.all():
            message += _prefix_hint(source, entries[entry], name.removeprefix(catalog.listing.entries[entry]))
        return message

    faults.add_each(missing, describe)


def _prefix_hint(source: LabelLines, entry: str, part: str) -> str:
    for name in entry, entry + part:
        for line in np.flatnonzero(ends_with(source.names, "/" + name))[:1]:
            stale = source.names[line].removesuffix(name)
            return f'; if its line {source.numbers[line]} is meant, give the reader label_prefix: "{stale}"'
        for line in np.flatnonzero(starts_with(source.names, name + " "))[:1]:
            return f"; if its line {source.numbers[line]} is meant, keep only one number after the name"
    return ""


def used_lines(count: int, chosen: np.ndarray) -> np.ndarray:
    return np.bincount(chosen[chosen >= 0], minlength=count) > 0


def per_sample(catalog: Catalog, per_entry: np.ndarray) -> np.ndarray:
    return per_entry if catalog.starts is None else np.repeat(per_entry, np.diff(catalog.starts), axis=0)
