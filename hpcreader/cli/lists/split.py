"""Divide a list at random, by fractions or among trainers. Each part keeps the list's order."""

import argparse
from fractions import Fraction
from itertools import accumulate

import numpy as np

from hpcreader.catalog.lists.matching import first_equal
from hpcreader.catalog.lists.names import full_paths, plain_names
from hpcreader.catalog.lists.subsets import has_rows, of_entries, subset
from hpcreader.catalog.lists.writing import Output
from hpcreader.cli.lists.source import add_source, load, save
from hpcreader.config.formats import format_of
from hpcreader.config.paths import trainer_path
from hpcreader.core.errors import ConfigError
from hpcreader.core.listing import Listing
from hpcreader.core.meter import Meter
from hpcreader.order import Permutation, derive_key


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    parts = parser.add_mutually_exclusive_group(required=True)
    parts.add_argument("--fractions", nargs="+", metavar="F", help="one for each --out; they add up to 1")
    parts.add_argument("--trainers", type=int, metavar="N", help="equal parts: d/a.txt gives d/t0_a.txt and so on")
    parser.add_argument("--out", nargs="+", required=True, metavar="LIST")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--by", choices=["sample", "file"], help="default: file for video and for rows, else sample")


def main(args: argparse.Namespace) -> None:
    source = load(args)
    catalog, listing = source.catalog, source.catalog.listing
    by = args.by or ("file" if has_rows(catalog) else format_of(source.reader_name).defaults.get("split_by", "sample"))
    by_entry = by == "file" or (catalog.starts is None and listing.first_frames is None)
    if by_entry:
        files = _linked_files(listing) if args.fractions else first_equal(plain_names(listing.entries, listing))
        units = np.unique(files, return_inverse=True)[1]
    else:
        units = np.arange(len(catalog))
    count = int(units.max()) + 1
    paths, ends = _parts(args, count)
    for path, size in zip(paths, np.diff(ends, prepend=0), strict=True):
        if not size:
            raise ConfigError(f"{path} would get none of the {count:,} {by}s of {args.source}")
    places = Permutation(count, derive_key(args.seed, "list split"))(np.arange(count))
    parts = np.searchsorted(ends, places, side="right")[units]
    shares = np.split(np.argsort(parts, kind="stable"), np.cumsum(np.bincount(parts))[:-1])
    part_of = of_entries if by_entry else subset
    save(source, [Output(path, part_of(catalog, ids)) for path, ids in zip(paths, shares, strict=True)], args.force)


def _linked_files(listing: Listing) -> np.ndarray:
    """Parts may be trained on and held out, so all the names of one file go to the same one."""
    from hpcreader.catalog.same_files import same_files
    from hpcreader.comm import Cluster

    return same_files(lambda: full_paths(listing, np.arange(len(listing))), Cluster(), Meter())


def _parts(args: argparse.Namespace, count: int) -> tuple[list[str], list[int]]:
    """Each part's path, and where it ends among the shuffled samples or files."""
    if args.fractions is None:
        if len(args.out) != 1 or not 1 <= args.trainers <= count:
            raise ConfigError(f"--trainers takes a number from 1 to {count:,} for this list, and one --out")
        paths = [trainer_path(args.out[0], trainer) for trainer in range(args.trainers)]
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
