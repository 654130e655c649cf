"""List the data files in folders, or the groups in HDF5 files."""

import argparse
import fnmatch
import os
import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hpcreader.catalog.lists.guessing import reader_of_files, reader_of_samples
from hpcreader.catalog.lists.scanning import class_labels, find_files, pair_masks, refuse_other_numbering
from hpcreader.catalog.lists.subsets import subset
from hpcreader.catalog.lists.writing import Output
from hpcreader.cli.lists.source import ROW_NOTE, Source, save
from hpcreader.config.formats import format_of
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.listing import Listing
from hpcreader.core.strings import Strings

Files = tuple[str, list[str]]  # a prefix, and the names below it


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="PATH", help="folders, files or quoted globs")
    parser.add_argument("--out", required=True, metavar="LIST")
    parser.add_argument("--prefix", metavar="FOLDER", help="what names are relative to (default: their common folder)")
    parser.add_argument("--labels", metavar="FILE", help="also write this label file, taking classes from the folders")
    parser.add_argument(
        "--classes", metavar="PATH", help="number classes as this folder's subfolders, or as this file's lines"
    )
    parser.add_argument("--masks", metavar="PATH", help="a folder or a quoted glob: pair each file with its namesake")
    parser.add_argument("--sample", choices=["row", "file", "group"], help="what one sample of an array file is")
    parser.add_argument(
        "--groups", metavar="GLOB", help='the HDF5 groups that are samples, as "RUN_ID/*" (default: "*")'
    )


def main(args: argparse.Namespace) -> None:
    prefix, names = find_files(args.sources, args.prefix)
    kinds = reader_of_files(prefix, names)
    if len(kinds) > 1:
        examples = " and ".join(f'"{name}"' for name in kinds.values())
        suffix = os.path.splitext(next(name for kind, name in kinds.items() if kind))[1]
        raise ConfigError(f'one reader cannot read {examples}: choose with a glob, such as "{prefix}/**/*{suffix}"')
    sample = args.sample or ("group" if args.groups else None)
    reader_name = next(iter(kinds)) or reader_of_samples(sample)
    sample = sample or format_of(reader_name).defaults.get("sample")
    if format_of(reader_name).holds_arrays != bool(sample):
        raise ConfigError(
            "--sample (row, file or group) is needed for files of arrays, such as HDF5, and only for them"
        )
    if args.groups and sample != "group":
        raise ConfigError("--groups is for --sample group")
    if sample == "group" and format_of(reader_name).folder_marks:
        raise ConfigError(
            'only HDF5 files can have their groups listed: give --sample file, and the reader "sample: group"'
        )
    if args.masks and (args.labels or sample == "group" or format_of(reader_name).grammar != "named"):
        raise ConfigError(
            "--masks is for images and whole arrays, and writes one CSV: for labels in it, give --classes"
        )
    mask_prefix, masks = find_files([args.masks], None) if args.masks else ("", [])
    if masks:  # which may lie among the images
        paths = {os.path.join(mask_prefix, mask) for mask in masks}
        names = [name for name in names if os.path.join(prefix, name) not in paths]
        if not names:
            raise ConfigError("all the files are among the --masks: choose those with a glob, such as '**/*_mask.png'")

    labelled = args.labels or args.classes
    labels = class_labels(names, args.classes or prefix, format_of(reader_name).suffixes) if labelled else None
    if args.labels and not args.classes:
        refuse_other_numbering(prefix)
    if masks:
        return _save_pairs(args, reader_name, (prefix, names), (mask_prefix, pair_masks(names, masks)), labels)
    if sample == "row" and not labelled and prefix != os.path.dirname(os.path.abspath(args.out)):
        names = [os.path.join(prefix, name) for name in names]  # a header would say that a sample is a file
    listing = Listing(prefix, prefix, Strings.of(names), np.zeros(len(names), np.uint32), rooted=sample != "row")
    catalog = Catalog(listing, {}, labels=labels)
    if sample == "group":
        catalog = _with_groups(catalog, args.groups or "*")
    inputs = [*args.sources, *filter(None, [args.classes])]
    if os.path.exists(args.out) or os.path.exists(args.labels or ""):
        inputs += map(listing.resolve, names)
    save(Source(reader_name, catalog, inputs), [Output(args.out, catalog, args.labels)], args.force)
    if sample == "row":
        print(ROW_NOTE, file=sys.stderr)


def _save_pairs(
    args: argparse.Namespace, reader_name: str, images: Files, masks: Files, labels: np.ndarray | None
) -> None:
    folder = os.path.dirname(os.path.abspath(args.out))
    paths = [[os.path.join(prefix, name) for name in names] for prefix, names in (images, masks)]
    entries, paired = (Strings.of(path.removeprefix(os.path.join(folder, "")) for path in each) for each in paths)
    catalog = Catalog(Listing(folder, folder, entries, np.zeros(len(entries), np.uint32)), {}, labels=labels)
    inputs = [*paths[0], *paths[1], *filter(None, [args.classes])]
    fields = "data: {column: image}, mask: {column: mask, kind: mask}" + ", label: {column: label}" * (
        labels is not None
    )
    note = f"Give its reader fields: {{{fields}}}"
    save(Source(reader_name, catalog, inputs, note), [Output(args.out, catalog, masks=paired)], args.force)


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
    return subset(catalog, None)
