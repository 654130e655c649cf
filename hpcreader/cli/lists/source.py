"""The samples that the list commands take in, and the saving of what they make of them."""

import argparse
import os
import sys
from dataclasses import dataclass, replace

import numpy as np

from hpcreader.catalog.lists import read_labels, read_listing
from hpcreader.catalog.lists.guessing import reader_of_list
from hpcreader.catalog.lists.subsets import has_rows, subset
from hpcreader.catalog.lists.writing import Output, write_lists
from hpcreader.cli import arguments
from hpcreader.config import load_config
from hpcreader.config.formats import FORMATS
from hpcreader.config.load import PROTOTEXT_SUFFIXES
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError
from hpcreader.job.roles import reader_of
from hpcreader.order import select

CONFIG_SUFFIXES = (".yaml", ".yml", ".json", *PROTOTEXT_SUFFIXES)
ROW_NOTE = 'A list cannot say that samples are rows: give its reader "sample: row".'


@dataclass(frozen=True)
class Source:
    reader_name: str
    catalog: Catalog
    inputs: list[str]


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="LIST_OR_CONFIG")
    arguments.add_role(parser)
    arguments.add_overrides(parser)
    parser.add_argument("--reader", choices=list(FORMATS), help="what a list is for (default: judged by its last line)")


def load(args: argparse.Namespace) -> Source:
    if args.source.lower().endswith(CONFIG_SUFFIXES):
        reader = reader_of(load_config(args.source, args.set), args.role)
        catalog = _index(reader)
        ids = select(reader, catalog)[args.role]
    else:
        if args.set or args.role != "train":
            raise ConfigError(f"--set and --role are for a config, whose name ends in {', '.join(CONFIG_SUFFIXES)}")
        path = os.path.abspath(args.source)
        reader = Reader.model_validate({"name": args.reader or reader_of_list(path), "sample_list": path})
        catalog, ids = _catalog_of_list(reader), None
    inputs = [args.source, reader.sample_list, reader.data_filename, reader.label_filename, catalog.listing.label_file]
    catalog = subset(catalog, np.arange(len(catalog)) if ids is None else ids)
    return Source(reader.name, catalog, list(filter(None, inputs)))


def _catalog_of_list(reader: Reader) -> Catalog:
    """Only an exclusion list needs its data files. In a list of bare paths, each file counts as one sample."""
    listing = read_listing(reader)
    members = listing.members
    if members and members.exclude:
        return _index(reader)
    catalog = Catalog(listing, {}, members.starts, members.names) if members else Catalog(listing, {})
    return replace(catalog, labels=read_labels(reader, catalog))


def _index(reader: Reader) -> Catalog:
    from hpcreader.catalog.indexing import build_catalog

    return build_catalog(reader)


def save(source: Source, outputs: list[Output], overwrite: bool) -> None:
    written = write_lists(source.reader_name, outputs, source.inputs, overwrite)
    catalogs = {output.path: output.catalog for output in outputs}
    for path in written:
        catalog = catalogs.get(path)
        print(f"{path}: {'labels' if catalog is None else _contents(catalog)}")
    if has_rows(source.catalog):
        print(ROW_NOTE, file=sys.stderr)


def _contents(catalog: Catalog) -> str:
    entries = f"{len(catalog.listing):,} {'entry' if len(catalog.listing) == 1 else 'entries'}"
    return entries if catalog.starts is None else f"{len(catalog):,} samples in {entries}"
