"""The samples that the list commands take in, and the saving of what they make of them."""

import argparse
import os
import sys
from dataclasses import dataclass, replace

import numpy as np

from hpcreader.catalog.lists import read_labels
from hpcreader.catalog.lists.guessing import reader_of_list
from hpcreader.catalog.lists.packed import ranges
from hpcreader.catalog.lists.reading import label_source, read_entries
from hpcreader.catalog.lists.subsets import has_rows, subset
from hpcreader.catalog.lists.writing import Output, write_lists
from hpcreader.catalog.sample_map import as_held
from hpcreader.catalog.windows import stretches
from hpcreader.cli import arguments
from hpcreader.config import load_config
from hpcreader.config.formats import FORMATS, format_of
from hpcreader.config.load import PROTOTEXT_SUFFIXES
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError
from hpcreader.core.listing import Listing
from hpcreader.job.roles import reader_of
from hpcreader.order import select

CONFIG_SUFFIXES = (".yaml", ".yml", ".json", *PROTOTEXT_SUFFIXES)
ROW_NOTE = 'A list cannot say that samples are rows: give its reader "sample: row".'


@dataclass(frozen=True)
class Source:
    reader_name: str
    catalog: Catalog
    inputs: list[str]
    note: str = ""  # what a reader of the new lists needs


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="LIST_OR_CONFIG")
    arguments.add_role(parser)
    arguments.add_overrides(parser)
    parser.add_argument("--reader", choices=list(FORMATS), help="what a list is for (default: judged by its last line)")


def load(args: argparse.Namespace) -> Source:
    if args.source.lower().endswith(CONFIG_SUFFIXES):
        reader = reader_of(load_config(args.source, args.set), args.role)
        if reader.mix:
            raise ConfigError(f"{reader.where}: no one list can stand for a mix: take the list of each of its parts")
        catalog = _index(as_held(reader))
        ids = (
            _rows_of_windows(reader, catalog, args.role)
            if reader.sample == "window"
            else select(reader, catalog)[args.role]
        )
    else:
        if args.set or args.role != "train":
            raise ConfigError(f"--set and --role are for a config, whose name ends in {', '.join(CONFIG_SUFFIXES)}")
        path = os.path.abspath(args.source)
        reader = Reader.model_validate({"name": args.reader or reader_of_list(path), "sample_list": path})
        catalog, ids = _catalog_of_list(reader), None
    inputs = [args.source, reader.sample_list, reader.data_filename, reader.label_filename, catalog.listing.label_file]
    needed = _label_file_needed(reader, catalog.listing)
    note = f'The new list has only names: give its reader "label_filename: {needed}".' if needed else ""
    catalog = subset(replace(catalog, labels=None) if needed else catalog, ids)
    return Source(reader.name, catalog, list(filter(None, inputs)), note)


def _rows_of_windows(reader: Reader, catalog: Catalog, role: str) -> np.ndarray:
    """Every row of the sequences that the role was dealt, since a new list must give it the same windows."""
    if reader.absolute_sample_count:
        raise ConfigError(f"{reader.where}: a list cannot name only some windows: remove absolute_sample_count")
    firsts, stops = stretches(reader, catalog)[role].T
    return ranges(firsts, stops - firsts)


def _label_file_needed(reader: Reader, listing: Listing) -> str | None:
    """Columns, boxes and the labels of shards' samples are not copied. They join a new list by name, where they are."""
    label_file = label_source(reader, listing)
    if listing.columns:
        from_list = listing.columns.list_has_some
        if from_list and label_file not in (None, listing.origin):
            raise ConfigError(
                f"{listing.origin} has columns as well as a label file, so no plain list can stand for it"
            )
        return label_file or (listing.origin if from_list else None)
    if listing.archived:
        return label_file or (None if listing.labels is None else listing.origin)
    if format_of(reader.name).grammar == "annotated" and listing.annotations is None:
        return label_file or (listing.origin if listing.origin.lower().endswith(".json") else None)
    return None


def _catalog_of_list(reader: Reader) -> Catalog:
    """Only an exclusion list needs its data files. In a list of bare paths, each file counts as one sample."""
    listing = read_entries(reader)
    members = listing.members
    if members and members.exclude:
        return _index(reader)
    catalog = Catalog(listing, {}, members.starts, members.names) if members else Catalog(listing, {})
    return catalog if listing.archived else replace(catalog, labels=read_labels(reader, catalog))


def _index(reader: Reader) -> Catalog:
    from hpcreader.catalog.indexing import build_catalog

    return build_catalog(reader)


def save(source: Source, outputs: list[Output], overwrite: bool) -> None:
    written = write_lists(source.reader_name, outputs, source.inputs, overwrite)
    catalogs = {output.path: output.catalog for output in outputs}
    for path in written:
        catalog = catalogs.get(path)
        print(f"{path}: {'labels' if catalog is None else _contents(catalog)}")
    for note in filter(None, [ROW_NOTE * has_rows(source.catalog), source.note]):
        print(note, file=sys.stderr)


def _contents(catalog: Catalog) -> str:
    entries = f"{len(catalog.listing):,} {'entry' if len(catalog.listing) == 1 else 'entries'}"
    return entries if catalog.starts is None else f"{len(catalog):,} samples in {entries}"
