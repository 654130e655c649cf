"""Labels, joined to samples by name."""

import os

import numpy as np

from hpcreader.catalog.lists.columns import ColumnReader, Values
from hpcreader.catalog.lists.entries import parse_entries
from hpcreader.catalog.lists.faults import Faults, quoted
from hpcreader.catalog.lists.joining import LabelLines, join_by_name, per_sample, used_lines
from hpcreader.catalog.lists.names import clip_names
from hpcreader.catalog.lists.packed import release_scratch, take
from hpcreader.catalog.lists.reading import label_source
from hpcreader.catalog.lists.text import read_lines
from hpcreader.config.formats import format_of
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ListError, check_spelling
from hpcreader.core.listing import Listing


def read_labels(reader: Reader, catalog: Catalog) -> np.ndarray | None:
    """Each sample's label, or None if nothing gives labels. One `ListError` reports all the faults."""
    listing = catalog.listing
    path = label_source(reader, listing)
    if not gives_labels(reader, listing):
        return _of_shards(reader, catalog)
    faults = Faults()
    if path in (None, listing.origin):
        if listing.labels is None:
            raise ListError(f"{path}: is named as the label file, but its lines have no labels")
        source = LabelLines(listing.origin, listing.entries, listing.labels, listing.lines)
        chosen = per_sample(catalog, np.arange(len(listing)))
    else:
        check_spelling(str(path), ListError)
        if path == listing.label_file and not os.path.exists(str(path)):
            raise ListError(
                f"{listing.origin}: its label line names {path}, which does not exist: "
                "correct or remove that line, or give the reader a label_filename"
            )
        source = _read_label_file(reader, str(path), faults)
        chosen = join_by_name(reader, catalog, source, faults)
    if reader.num_labels:
        _check_range(source, chosen, reader.num_labels, faults)
    faults.raise_if_any()
    labels = source.labels[chosen]
    del source
    release_scratch()
    return labels


def gives_labels(reader: Reader, listing: Listing) -> bool:
    """Whether the list or its label file has `name label` lines, and not boxes or columns for fields."""
    path, columns = label_source(reader, listing), listing.columns
    if format_of(reader.name).grammar == "annotated" or (columns and path in (columns.joined, listing.origin)):
        return False
    return path is not None or listing.labels is not None


def _of_shards(reader: Reader, catalog: Catalog) -> np.ndarray | None:
    labels, count = catalog.listing.shards.labels if catalog.listing.shards else None, reader.num_labels
    if labels is None or not count:
        return labels

    def describe(sample: int) -> str:
        [entry], [name] = catalog.locate(ids := np.array([sample]))[0], catalog.names(ids)
        return (
            f"{catalog.listing.where(entry)}: {quoted(name)} has the label {labels[sample]}, "
            f"but num_labels allows 0 to {count - 1}"
        )

    faults = Faults()
    faults.add_each((labels < 0) | (labels >= count), describe)
    faults.raise_if_any()
    return labels


def read_values(reader: Reader, catalog: Catalog) -> Values:
    """The fields whose columns hold numbers or classes, with a row for each sample."""
    columns, faults = catalog.listing.columns, Faults()
    if columns is None:
        return {}, {}
    names = [name for name in columns.valued if name in (reader.fields or {})]  # a reader may want only some
    values = {name: per_sample(catalog, each) for name, each in columns.values.items() if name in names}
    classes = {name: words for name, words in columns.classes.items() if name in names}
    if joined := [name for name in names if name not in values]:
        table = ColumnReader(reader, catalog.listing.prefix, None, columns.joined)
        more_values, more_classes = table.of_samples(catalog, joined, columns.name_column, faults)
        faults.raise_if_any()
        values, classes = values | more_values, classes | more_classes
        del table
        release_scratch()
    return {name: values[name] for name in names}, classes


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


def _check_range(source: LabelLines, chosen: np.ndarray, num_labels: int, faults: Faults) -> None:
    outside = (source.labels < 0) | (source.labels >= num_labels)
    if outside.any():
        faults.add_each(
            outside & used_lines(len(outside), chosen),
            lambda i: (
                f"{source.where(i)}: {quoted(source.names[i])} has the label {source.labels[i]}, "
                f"but num_labels allows 0 to {num_labels - 1}"
            ),
        )
