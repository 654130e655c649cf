"""Labels, joined to samples by name."""

import os
from dataclasses import dataclass

import numpy as np

from hpcreader.catalog.lists.entries import parse_entries
from hpcreader.catalog.lists.faults import Faults, quoted
from hpcreader.catalog.lists.matching import first_equal
from hpcreader.catalog.lists.names import clip_names, plain_names, sample_names
from hpcreader.catalog.lists.packed import concatenate, ends_with, release_scratch, starts_with, take
from hpcreader.catalog.lists.reading import config_error, label_source
from hpcreader.catalog.lists.text import read_lines
from hpcreader.config.formats import format_of
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ListError, check_spelling
from hpcreader.core.strings import Strings


@dataclass(frozen=True)
class LabelLines:
    path: str
    names: Strings
    labels: np.ndarray
    numbers: np.ndarray

    def where(self, line: int) -> str:
        return f"{self.path}:{self.numbers[line]}"


def read_labels(reader: Reader, catalog: Catalog) -> np.ndarray | None:
    """Each sample's label, or None if nothing gives labels. One `ListError` reports all the faults."""
    listing = catalog.listing
    path = label_source(reader, listing)
    if path is None and listing.labels is None:
        return None
    if listing.annotations is not None:
        raise config_error(reader, f"the {reader.name} reader takes its labels from the annotations, not from {path}")
    faults = Faults()
    if path in (None, listing.origin):
        if listing.labels is None:
            raise ListError(f"{path}: is named as the label file, but its lines have no labels")
        source = LabelLines(listing.origin, listing.entries, listing.labels, listing.lines)
        chosen = _per_sample(catalog, np.arange(len(listing)))
    else:
        check_spelling(str(path), ListError)
        if path == listing.label_file and not os.path.exists(str(path)):
            raise ListError(
                f"{listing.origin}: its label line names {path}, which does not exist: "
                "correct or remove that line, or give the reader a label_filename"
            )
        source = _read_label_file(reader, str(path), faults)
        chosen = _join(reader, catalog, source, faults)
    if reader.num_labels:
        _check_range(source, chosen, reader.num_labels, faults)
    faults.raise_if_any()
    labels = source.labels[chosen]
    del source
    release_scratch()
    return labels


def _read_label_file(reader: Reader, path: str, faults: Faults) -> LabelLines:
    lines = read_lines(path)
    if not len(lines):
        raise ListError(f"{path}: the label file is empty")
    entries = parse_entries(format_of(reader.name), lines, faults)
    entries.require_labels(lines, faults)
    if not entries.labelled.any():
        faults.raise_if_any()
    names = entries.names if entries.first_frames is None else clip_names(entries.names, entries.first_frames)
    if entries.labelled.all():
        return LabelLines(path, names, entries.labels, lines.numbers)
    good = np.flatnonzero(entries.labelled)
    return LabelLines(path, take(names, good), entries.labels[good], lines.numbers[good])


def _join(reader: Reader, catalog: Catalog, source: LabelLines, faults: Faults) -> np.ndarray:
    """The line that labels each sample, by its own name or its entry's; -1 if there is none."""
    listing, count = catalog.listing, len(source.names)
    keys = plain_names(source.names, listing, reader.label_prefix)
    entries = plain_names(listing.entries, listing)
    has_parts = catalog.starts is not None or catalog.groups is not None or listing.first_frames is not None
    samples = [sample_names(catalog, entries)] if has_parts and ord(":") in keys.text else []
    first = first_equal(concatenate(keys, entries, *samples))
    first[first >= count] = -1
    earliest, by_entry, by_sample = np.split(first, [count, count + len(entries)])
    by_entry = _per_sample(catalog, by_entry)

    def conflict(line: int, other: int) -> str:
        return (
            f"{source.where(line)}: {quoted(source.names[line])} has the label {source.labels[line]}, "
            f"but line {source.numbers[other]} gives it {source.labels[other]}"
        )

    differs = source.labels != source.labels[earliest]
    if differs.any():
        used = _used(count, by_entry) | _used(count, by_sample)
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


def _check_range(source: LabelLines, chosen: np.ndarray, num_labels: int, faults: Faults) -> None:
    outside = (source.labels < 0) | (source.labels >= num_labels)
    if outside.any():
        faults.add_each(
            outside & _used(len(outside), chosen),
            lambda i: (
                f"{source.where(i)}: {quoted(source.names[i])} has the label {source.labels[i]}, "
                f"but num_labels allows 0 to {num_labels - 1}"
            ),
        )


def _used(count: int, chosen: np.ndarray) -> np.ndarray:
    return np.bincount(chosen[chosen >= 0], minlength=count) > 0


def _per_sample(catalog: Catalog, per_entry: np.ndarray) -> np.ndarray:
    return per_entry if catalog.starts is None else np.repeat(per_entry, np.diff(catalog.starts))
