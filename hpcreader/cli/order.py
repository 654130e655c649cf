"""hpcreader order: what was in this step, and where was this sample?"""

import argparse
import csv
import sys
from collections.abc import Iterator

import numpy as np

from hpcreader.cli import arguments
from hpcreader.core.errors import ConfigError
from hpcreader.core.log import log
from hpcreader.job.offline import OfflineRole, offline_role
from hpcreader.lists import find_samples

ROWS_AT_ONCE = 2**16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_config(parser, or_record=True)
    arguments.add_role(parser)
    parser.add_argument("--epoch", type=int, required=True, metavar="E")
    parser.add_argument("--step", type=int, metavar="S", help="only this step")
    parser.add_argument("--name", metavar="N", help="only this sample, or this file's samples")
    arguments.add_ranks(parser)


def main(args: argparse.Namespace) -> None:
    offline = offline_role(args.config, args.set, args.role, args.ranks)
    offline.check_step(args.epoch, args.step or 0)
    planner, catalog, per_replica = offline.planner(args.rank), offline.catalog, offline.config.ranks_per_replica
    runs = _positions(offline, args) if args.name is None else _positions_of_name(offline, args)
    if offline.skipped is None and offline.reader.max_bad_samples:
        log.warning("the job may have skipped some of these samples: its run record knows which")

    table = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
    table.writerow(["epoch", "step", "rank", "id", "name", "label"])
    for positions in runs:
        steps, replicas = offline.steps.place(positions)
        ids, delivered, _ = planner.samples_at(args.epoch, positions)
        if args.step is not None:
            delivered &= steps == args.step
        if args.rank is not None:
            delivered &= replicas == planner.rank
        ids, steps = ids[delivered], steps[delivered]
        ranks = replicas[delivered] * per_replica + (args.rank or 0) % per_replica
        labels = [""] * len(ids) if catalog.labels is None else catalog.labels[ids].tolist()
        epochs = [args.epoch] * len(ids)
        table.writerows(
            zip(epochs, steps.tolist(), ranks.tolist(), ids.tolist(), catalog.names(ids), labels, strict=True)
        )


def _positions(offline: OfflineRole, args: argparse.Namespace) -> Iterator[np.ndarray]:
    steps = offline.steps
    start = (args.step or 0) * steps.batch_size
    stop = steps.end if args.step is None else steps.after(start, 1)
    return (np.arange(first, min(first + ROWS_AT_ONCE, stop)) for first in range(start, stop, ROWS_AT_ONCE))


def _positions_of_name(offline: OfflineRole, args: argparse.Namespace) -> Iterator[np.ndarray]:
    ids, steps = find_samples(offline.catalog, args.name), offline.steps
    if not len(ids):
        example = offline.catalog.names(np.zeros(1, np.int64))[0]
        raise ConfigError(f'{offline.catalog.listing.origin} has no sample "{args.name}": its first is "{example}"')
    positions = offline.order.positions_of(args.epoch, ids)
    if not len(positions):
        raise ConfigError(f'"{args.name}" is in the list, but the subset or split leaves it out of role "{args.role}"')
    repeats = np.arange(0, steps.end, steps.samples)  # more than one only under `last_batch: pad`
    positions = (repeats[:, None] + positions).ravel()
    if positions.min() >= steps.end:
        log.warning(f'"{args.name}" fell in the last batch of epoch {args.epoch}, which is dropped')
    return iter([positions[positions < steps.end]])
