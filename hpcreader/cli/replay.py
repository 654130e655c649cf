"""hpcreader replay: one step's batch, as a file."""

import argparse
import os
from pathlib import Path

import numpy as np

from hpcreader.catalog.lists.packed import ends_with
from hpcreader.cli import arguments, files
from hpcreader.core.columns import Ragged
from hpcreader.core.errors import ConfigError
from hpcreader.core.listing import Listing
from hpcreader.feed.graphs import Joined, joined
from hpcreader.job.offline import offline_role
from hpcreader.job.replay import Replayed, replay_arrays


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_config(parser, or_record=True)
    arguments.add_dataset(parser)
    arguments.add_role(parser)
    parser.add_argument("--epoch", type=int, required=True, metavar="E")
    parser.add_argument("--step", type=int, required=True, metavar="S")
    arguments.add_ranks(parser)
    parser.add_argument("--raw", action="store_true", help="before the transforms")
    parser.add_argument("--out", type=Path, required=True, metavar="F", help="a .npz of arrays, or a .png sheet")


def main(args: argparse.Namespace) -> None:
    suffix = args.out.suffix.lower()
    if suffix not in (".npz", ".png"):
        raise ConfigError(f"--out {args.out} should end in .npz or .png")
    offline = offline_role(args.config, args.set, args.role, args.ranks, arguments.dataset(args))
    if any(_is_listed(args.out, corpus.catalog.listing) for corpus in offline.mixture.corpora):
        raise ConfigError(f"--out {args.out} is one of the data files in {offline.mixture.origin}")
    replayed = replay_arrays(offline, args.epoch, args.step, args.rank, args.raw)
    if suffix == ".png" and not len(replayed.plan.ids):
        raise ConfigError(f"this batch of step {args.step} has no samples to draw")
    try:
        if suffix == ".npz":
            _write_arrays(args.out, replayed)
        else:
            from hpcreader.cli.sheet import write_sheet

            captions = _captions(replayed, offline.mixture.names(replayed.plan.ids))
            write_sheet(args.out, replayed.columns, replayed.fields, captions)
    except OSError as error:
        raise ConfigError(f"cannot write {args.out}: {error.strerror}") from None
    print(f"{args.out}: {len(replayed.plan.ids)} samples of epoch {args.epoch}, step {args.step}")


def _is_listed(path: Path, listing: Listing) -> bool:
    """Through links too, but with no look at the files that have another name."""
    names = {path.name, path.resolve().name} if path.exists() else set()
    namesakes = (listing.path(int(e)) for name in names for e in np.flatnonzero(ends_with(listing.entries, name)))
    return any(os.path.exists(other) and path.samefile(other) for other in namesakes)


def _captions(replayed: Replayed, names: list[str]) -> list[str]:
    ids, labels = replayed.plan.ids, replayed.columns.get("label")
    if isinstance(labels, np.ndarray) and labels.size == len(ids):
        names = [f"label {label}, {name}" for label, name in zip(labels.ravel(), names, strict=True)]
    return [f"id {sample}, {name}" for sample, name in zip(ids, names, strict=True)]


def _write_arrays(path: Path, replayed: Replayed) -> None:
    """A field whose shape varies is an array a sample, `name/0` and so on, so that nothing needs pickling."""
    arrays = {"ids": replayed.plan.ids} | ({} if replayed.plan.valid is None else {"valid": replayed.plan.valid})
    for name, column in joined(replayed.columns, replayed.fields).items():
        name = f"field/{name}" if name in arrays else name
        if isinstance(column, Joined):
            arrays[f"offsets/{name}"], column = column.starts, column.rows
        arrays |= {f"{name}/{k}": x for k, x in enumerate(column)} if isinstance(column, Ragged) else {name: column}
    files.write_arrays(path, arrays)
