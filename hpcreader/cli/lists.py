"""Make, split and write sample lists."""

import argparse
import fnmatch
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate

import numpy as np

from hpcreader.config import load_config
from hpcreader.config.formats import FORMATS, holds_arrays
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError, DataError, unknown
from hpcreader.core.listing import Listing
from hpcreader.core.strings import Strings, as_text
from hpcreader.lists import read_labels, read_listing
from hpcreader.lists.guessing import reader_of_file, reader_of_list
from hpcreader.lists.matching import first_equal
from hpcreader.lists.names import plain_names
from hpcreader.lists.scanning import class_labels, find_files
from hpcreader.lists.writing import Output, has_rows, subset, write_lists
from hpcreader.order import Permutation, derive_key, select

CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".prototext", ".prototxt", ".pbtxt")
ROW_NOTE = 'A list cannot say that samples are rows: give its reader "sample: row".'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="{make,split,write}")

    def command(name: str, action: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=action.__doc__, description=action.__doc__)
        sub.add_argument("--force", action="store_true", help="replace output files that exist (never an input)")
        sub.set_defaults(list_action=action)
        return sub

    make, split, write = command("make", _make), command("split", _split), command("write", _write)
    make.add_argument("sources", nargs="+", metavar="PATH", help="folders, files or quoted globs")
    make.add_argument("--out", required=True, metavar="LIST")
    make.add_argument("--prefix", metavar="FOLDER", help="what names are relative to (default: their common folder)")
    make.add_argument("--labels", metavar="FILE", help="also write this label file, taking classes from the folders")
    make.add_argument(
        "--classes", metavar="PATH", help="number classes as this folder's subfolders, or as this file's lines"
    )
    make.add_argument("--sample", choices=["row", "file", "group"], help="what one sample of an array file is")
    make.add_argument("--groups", metavar="GLOB", help='the HDF5 groups that are samples, as "RUN_ID/*" (default: "*")')

    for sub in split, write:
        sub.add_argument("source", metavar="LIST_OR_CONFIG")
        sub.add_argument("--role", default="train", help="of a config (default: train)")
        sub.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override the config")
        sub.add_argument(
            "--reader",
            choices=list(FORMATS),
            help="what a list is for (default: judged by its last line)",
        )
    parts = split.add_mutually_exclusive_group(required=True)
    parts.add_argument("--fractions", nargs="+", metavar="F", help="one for each --out; they add up to 1")
    parts.add_argument("--trainers", type=int, metavar="N", help="equal parts: d/a.txt gives d/t0_a.txt and so on")
    split.add_argument("--out", nargs="+", required=True, metavar="LIST")
    split.add_argument("--seed", type=int, default=0)
    split.add_argument("--by", choices=["sample", "file"], help="default: file for video and for rows, else sample")
    write.add_argument("--out", required=True, metavar="LIST")
    write.add_argument("--labels", metavar="FILE", help="where labels go (default: LIST_labels.txt, beside the list)")


def main(args: argparse.Namespace) -> None:
    args.list_action(args)


@dataclass(frozen=True)
class Source:
    reader_name: str
    catalog: Catalog
    inputs: list[str]


def _make(args: argparse.Namespace) -> None:
    """List the data files in folders, or the groups in HDF5 files."""
    prefix, names = find_files(args.sources, args.prefix)
    kinds = {reader_of_file(name): name for name in names}
    if len(kinds) > 1:
        examples = " and ".join(f'"{name}"' for name in kinds.values())
        raise ConfigError(f'one reader cannot read {examples}: choose with a glob, such as "{prefix}/**/*.jpg"')
    sample = args.sample or ("group" if args.groups else None)
    reader_name = next(iter(kinds)) or ("hdf5" if sample else "image")
    if holds_arrays(reader_name) != bool(sample):
        raise ConfigError("--sample (row, file or group) is needed for HDF5 and NumPy files, and only for them")
    if args.groups and sample != "group":
        raise ConfigError("--groups is for --sample group")

    labelled = args.labels or args.classes
    labels = class_labels(names, args.classes or prefix) if labelled else None
    if sample == "row" and not labelled and prefix != os.path.dirname(os.path.abspath(args.out)):
        names = [os.path.join(as_text(prefix), name) for name in names]  # a header would say that a sample is a file
    listing = Listing(prefix, prefix, Strings.of(names), np.zeros(len(names), np.uint32), rooted=sample != "row")
    catalog = Catalog(listing, {}, labels=labels)
    if sample == "group":
        catalog = _with_groups(catalog, as_text(args.groups or "*"))
    inputs = [*args.sources, *filter(None, [args.classes])]
    if os.path.exists(args.out) or os.path.exists(args.labels or ""):
        inputs += map(listing.resolve, names)
    _save(Source(reader_name, catalog, inputs), [Output(args.out, catalog, args.labels)], args.force)
    if sample == "row":
        print(ROW_NOTE, file=sys.stderr)


def _with_groups(catalog: Catalog, pattern: str) -> Catalog:
    import h5py

    def find(group: h5py.Group, parts: list[str]) -> Iterator[str]:
        for name in group:
            if fnmatch.fnmatchcase(name, parts[0]) and isinstance(child := group[name], h5py.Group):
                yield from (f"{name}/{below}" for below in find(child, parts[1:])) if parts[1:] else [name]

    groups: list[str] = []
    starts = [0]
    for path in map(catalog.listing.path, range(len(catalog.listing))):
        try:
            with h5py.File(path, "r", locking=False) as file:
                groups += find(file, pattern.strip("/").split("/"))
                if len(groups) == starts[-1] and len(file):
                    raise DataError(f'{path}: no group matches "{pattern}" (it has: {", ".join(list(file)[:8])})')
        except (OSError, KeyError) as error:
            raise DataError(f"{path}: cannot be read as HDF5: {error}") from error
        starts.append(len(groups))
    if not groups:
        raise DataError(f"{catalog.listing.prefix}: all the files are empty")
    labels = None if catalog.labels is None else np.repeat(catalog.labels, np.diff(starts))
    catalog = replace(catalog, starts=np.array(starts), groups=Strings.of(groups), labels=labels)
    return subset(catalog, np.arange(len(catalog)))


def _split(args: argparse.Namespace) -> None:
    """Divide a list at random, by fractions or among trainers. Each part keeps the list's order."""
    source = _load(args)
    catalog, listing = source.catalog, source.catalog.listing
    by = args.by or ("file" if has_rows(catalog) or source.reader_name == "video" else "sample")
    units = np.arange(len(catalog))
    if by == "file":
        files = first_equal(plain_names(listing.entries, listing))
        units = np.unique(files[catalog.locate(units)[0]], return_inverse=True)[1]
    count = int(units.max()) + 1
    paths, ends = _parts(args, count)
    for path, size in zip(paths, np.diff(ends, prepend=0), strict=True):
        if not size:
            raise ConfigError(f"{path} would get none of the {count:,} {by}s of {args.source}")
    places = Permutation(count, derive_key(args.seed, "list split"))(np.arange(count))
    parts = np.searchsorted(ends, places, side="right")[units]
    shares = np.split(np.argsort(parts, kind="stable"), np.cumsum(np.bincount(parts))[:-1])
    _save(source, [Output(path, subset(catalog, ids)) for path, ids in zip(paths, shares, strict=True)], args.force)


def _parts(args: argparse.Namespace, count: int) -> tuple[list[str], list[int]]:
    """Each part's path, and where it ends among the shuffled samples or files."""
    if args.fractions is None:
        if len(args.out) != 1 or not 1 <= args.trainers <= count:
            raise ConfigError(f"--trainers takes a number from 1 to {count:,} for this list, and one --out")
        folder, name = os.path.split(args.out[0])
        paths = [os.path.join(folder, f"t{trainer}_{name}") for trainer in range(args.trainers)]
        fractions = [Fraction(1, args.trainers)] * args.trainers
    else:
        paths = args.out
        try:
            fractions = [Fraction(text if "/" in text else str(float(text))) for text in args.fractions]
        except (ValueError, ZeroDivisionError):
            fractions = []
        if len(fractions) != len(paths) or min(fractions) <= 0 or sum(fractions) != 1:
            raise ConfigError("--fractions takes a number for each --out, such as 0.9 0.1 or 2/3 1/3, adding up to 1")
    return paths, [round(end * count) for end in accumulate(fractions)]


def _write(args: argparse.Namespace) -> None:
    """Write out a list, or a config's role, as it is loaded: the same samples, names and labels in the same order."""
    source = _load(args)
    _save(source, [Output(args.out, source.catalog, args.labels)], args.force)


def _load(args: argparse.Namespace) -> Source:
    if args.source.lower().endswith(CONFIG_SUFFIXES):
        reader = _reader_of_role(load_config(args.source, args.set).reader, args.role)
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


def _reader_of_role(readers: tuple[Reader, ...], role: str) -> Reader:
    roles = {reader.role: reader for reader in readers}
    for reader in readers:
        splits = {"validate": reader.validation_fraction, "tournament": reader.tournament_fraction}
        roles |= {name: reader for name, fraction in splits.items() if fraction}
    if role not in roles:
        raise ConfigError(unknown("role", role, roles))
    return roles[role]


def _catalog_of_list(reader: Reader) -> Catalog:
    """Only an exclusion list needs its data files. In a list of bare paths, each file counts as one sample."""
    listing = read_listing(reader)
    members = listing.members
    if members and members.exclude:
        return _index(reader)
    catalog = Catalog(listing, {}, members.starts, members.names) if members else Catalog(listing, {})
    return replace(catalog, labels=read_labels(reader, catalog))


def _index(reader: Reader) -> Catalog:
    from hpcreader.job.catalogs import build_catalog

    return build_catalog(reader)


def _save(source: Source, outputs: list[Output], overwrite: bool) -> None:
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
