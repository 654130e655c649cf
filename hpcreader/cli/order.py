"""hpcreader order: what was in this step, and where was this sample?"""

import argparse
import sys
from collections.abc import Iterator

import numpy as np

from hpcreader.catalog.lists import find_samples
from hpcreader.catalog.lists.names import sample_names
from hpcreader.catalog.lists.packed import join, matches, take, terminated
from hpcreader.cli import arguments
from hpcreader.core.errors import ConfigError
from hpcreader.core.log import log
from hpcreader.core.strings import Strings
from hpcreader.job.offline import OfflineRole, offline_role

ROWS_AT_ONCE = 2**16
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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
    wanted = None if args.name is None else _find(offline, args.name)
    runs = _positions(offline, args.step) if wanted is None else [_positions_of(offline, args.epoch, args.name, wanted)]
    if offline.skipped is None and offline.reader.max_bad_samples:
        log.warning("the job may have skipped some of these samples: its run record knows which")

    names = sample_names(catalog, catalog.listing.entries) if wanted is None and args.step is None else None
    sys.stdout.buffer.write(b"epoch\tstep\trank\tid\tname\tlabel\n")
    for positions in runs:
        steps, replicas = offline.steps.place(positions)
        ids, shown, _ = planner.samples_at(args.epoch, positions)
        if wanted is not None:
            shown &= np.isin(ids, wanted)
        if args.step is not None:
            shown &= steps == args.step
        if args.rank is not None:
            shown &= replicas == planner.rank
        ids, steps = ids[shown], steps[shown]
        ranks = replicas[shown] * per_replica + (args.rank or 0) % per_replica
        cells = _cells(Strings.of(catalog.names(ids)) if names is None else take(names, ids))
        labels = _repeated("", len(ids)) if catalog.labels is None else catalog.labels[ids]
        rows = join("\t", _repeated(str(args.epoch), len(ids)), steps, ranks, ids, cells, labels)
        sys.stdout.buffer.write(terminated(rows))


def _positions(offline: OfflineRole, step: int | None) -> Iterator[np.ndarray]:
    start = (step or 0) * offline.steps.batch_size
    stop = offline.steps.end if step is None else offline.steps.after(start, 1)
    return (np.arange(first, min(first + ROWS_AT_ONCE, stop)) for first in range(start, stop, ROWS_AT_ONCE))


def _find(offline: OfflineRole, name: str) -> np.ndarray:
    for spelling in name, name.removeprefix("./"):
        if len(ids := find_samples(offline.catalog, spelling)):
            return ids
    example = offline.catalog.names(np.zeros(1, np.int64))[0]
    raise ConfigError(f'{offline.catalog.listing.origin} has no sample "{name}": its first is "{example}"')


def _positions_of(offline: OfflineRole, epoch: int, name: str, ids: np.ndarray) -> np.ndarray:
    """Ascending, every position at which one of these samples may have been delivered."""
    order, steps, skipped = offline.order, offline.steps, offline.planner(None).skipped
    positions = order.positions_of(epoch, ids)
    if not len(positions):
        raise ConfigError(f'"{name}" is in the list, but the subset or split leaves it out of role "{order.role}"')
    if np.isin(ids, skipped).all():
        log.warning(f'"{name}" was damaged, and the job skipped it')
    elif positions[0] >= steps.end:
        log.warning(f'"{name}" fell in the last batch of epoch {epoch}, which is dropped')
    # `last_batch: pad` repeats samples in the holes, and past the end.
    positions = np.union1d(positions, order.positions_of(epoch, skipped))
    positions = (np.arange(0, steps.end, steps.samples)[:, None] + positions).ravel()
    return positions[positions < steps.end]


def _repeated(text: str, count: int) -> Strings:
    return take(Strings.of([text]), np.zeros(count, np.int64))


def _cells(names: Strings) -> Strings:
    if not matches(names, r'^[=+\-@]|["\t\r\n]').any():
        return names
    return Strings.of(_cell(names[row]) for row in range(len(names)))


def _cell(name: str) -> str:
    """One cell of text, for a CSV reader and for a spreadsheet. With "./" in front it still names the same file."""
    name = f"./{name}" if name.startswith(FORMULA_STARTS) else name
    return '"{}"'.format(name.replace('"', '""')) if any(mark in name for mark in '"\t\r\n') else name
