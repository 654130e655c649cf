"""hpcreader order: what was in this step, and where was this sample?"""

import argparse
import sys
from collections.abc import Iterator

import numpy as np

from hpcreader.catalog.lists.names import sample_names
from hpcreader.catalog.lists.packed import join, matches, take, terminated
from hpcreader.catalog.mixture import Mixture
from hpcreader.cli import arguments
from hpcreader.core.errors import ConfigError
from hpcreader.core.id_sets import places_in
from hpcreader.core.log import log
from hpcreader.core.strings import Strings
from hpcreader.job.offline import OfflineRole, offline_role
from hpcreader.order import AnySteps

ROWS_AT_ONCE = 2**16
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_config(parser, or_record=True)
    arguments.add_dataset(parser)
    arguments.add_role(parser)
    parser.add_argument("--epoch", type=int, required=True, metavar="E")
    parser.add_argument("--step", type=int, metavar="S", help="only this step")
    parser.add_argument("--name", metavar="N", help="only this sample, or this file's samples")
    arguments.add_ranks(parser)


def main(args: argparse.Namespace) -> None:
    offline = offline_role(args.config, args.set, args.role, args.ranks, arguments.dataset(args))
    offline.check_step(args.epoch, args.step or 0)
    planner, mixture, per_replica = offline.planner(args.rank), offline.mixture, offline.config.ranks_per_replica
    wanted, epoch_steps = None if args.name is None else _find(mixture, args.name), offline.steps.of(args.epoch)
    runs = (
        _positions(epoch_steps, args.step)
        if wanted is None
        else [_positions_of(offline, args.epoch, args.name, wanted)]
    )
    if offline.may_have_other_holes:
        log.warning("the job may have skipped some of these samples: its run record knows which")

    catalog, names = mixture.corpora[0].catalog, None
    if wanted is None and args.step is None and len(mixture) == len(catalog) <= 4 * offline.order.size:
        names = sample_names(catalog, catalog.listing.entries)  # all at once is quicker
    sys.stdout.buffer.write(b"epoch\tstep\trank\tid\tname\tlabel\n")
    for positions in runs:
        steps, replicas = epoch_steps.place(positions)
        ids, _, shown, _ = planner.samples_at(args.epoch, positions)
        if wanted is not None:
            shown &= np.isin(ids, wanted)
        if args.step is not None:
            shown &= steps == args.step
        if args.rank is not None:
            shown &= replicas == planner.rank
        ids, steps = ids[shown], steps[shown]
        ranks = replicas[shown] * per_replica + (args.rank or 0) % per_replica
        cells, labels = (
            _cells(Strings.of(mixture.names(ids)) if names is None else take(names, ids)),
            mixture.labels(ids),
        )
        columns = steps, ranks, ids, cells, _repeated("", len(ids)) if labels is None else labels
        sys.stdout.buffer.write(terminated(join("\t", _repeated(str(args.epoch), len(ids)), *columns)))


def _positions(steps: AnySteps, step: int | None) -> Iterator[np.ndarray]:
    start = steps.start_of(step or 0)
    stop = steps.end if step is None else steps.after(start, 1)
    return (np.arange(first, min(first + ROWS_AT_ONCE, stop)) for first in range(start, stop, ROWS_AT_ONCE))


def _find(mixture: Mixture, name: str) -> np.ndarray:
    if not len(ids := mixture.find([name])[0]):
        example = mixture.names(np.zeros(1, np.int64))[0]
        raise ConfigError(f'{mixture.origin} has no sample "{name}": its first is "{example}"')
    return ids


def _positions_of(offline: OfflineRole, epoch: int, name: str, ids: np.ndarray) -> np.ndarray:
    """Ascending, every position at which one of these samples may have been delivered."""
    order, steps, skipped = offline.order, offline.steps.of(epoch), offline.holes
    positions = order.positions_of(epoch, ids)
    if not places_in(order.selected, ids)[1].any():
        cause = "window" if offline.mixture.reader.parts[0].sample == "window" else "subset"
        raise ConfigError(f'"{name}" is in the list, but the {cause} or split leaves it out of role "{order.role}"')
    if np.isin(ids, skipped).all():
        log.warning(f'"{name}" was damaged or excluded, and the job skipped it')
    elif not len(positions):
        log.warning(f'"{name}" does not come in epoch {epoch}')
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
