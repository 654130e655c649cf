"""What one rank gets in a run of steps."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hpcreader.core.id_sets import places_in
from hpcreader.order.keys import GOLDEN
from hpcreader.order.order import Order
from hpcreader.order.packs import PackedSteps
from hpcreader.order.steps import Steps

AnySteps = Steps | PackedSteps
SAMPLES_AT_ONCE = 2**16  # enough to repay each NumPy call, and few enough to stay in the CPU's cache


@dataclass(frozen=True)
class StepPlan:
    """Step k of the run covers positions edges[k] to edges[k + 1], and this rank's part is ids[cuts[k]:cuts[k + 1]]."""

    epoch: int
    edges: np.ndarray
    cuts: np.ndarray
    numbers: np.ndarray  # of the steps in their epoch
    ids: np.ndarray
    keys: np.ndarray  # of their draws
    valid: np.ndarray | None  # under `last_batch: pad`, False for each repeat
    global_sizes: np.ndarray  # real samples in each step, over all ranks
    digests: np.ndarray  # this rank's term of the order digest, for each step

    def fetches(self, count: int) -> Iterator["Fetch"]:
        """Cut into runs of `count` steps."""
        origins = np.repeat(self.cuts[:-1:count], count)[: len(self.digests)]
        spans = self.cuts[:-1] - origins, self.cuts[1:] - origins
        steps = np.stack([*spans, self.edges[1:], self.numbers, self.global_sizes, self.digests.view(np.int64)], axis=1)
        for k in range(0, len(steps), count):
            mine = slice(self.cuts[k], self.cuts[min(k + count, len(steps))])
            valid = None if self.valid is None else self.valid[mine]
            yield Fetch(
                self.epoch, self.edges.item(k), self.ids[mine], self.keys[mine], valid, steps[k : k + count].tolist()
            )


class Fetch(NamedTuple):
    """The steps that are fetched together, in the form that is quickest to loop over."""

    epoch: int
    start: int  # its first position
    ids: np.ndarray
    keys: np.ndarray
    valid: np.ndarray | None
    #: Each step's first and end index in `ids`, the position after it, its number, global size and digest term.
    steps: list[list[int]]


class Planner:
    """Plans for one rank. The cost follows the rank's own samples, whatever the size of the job or the list.

    `skipped` has the ids, ascending, that are damaged or excluded.
    """

    def __init__(self, order: Order, steps: AnySteps, rank: int, skipped: np.ndarray) -> None:
        self.order, self.steps, self.rank, self.skipped = order, steps, rank, skipped
        self._holes: tuple[int, np.ndarray] | None = None
        self._steps_at_once = max(1, SAMPLES_AT_ONCE * steps.ranks // steps.batch_size)

    def fetches(self, epoch: int, start: int, count: int, gradual: bool = False) -> Iterator[Fetch]:
        """Runs of `count` steps, from that position on through every later epoch. `gradual` ones grow from one."""
        size = 1 if gradual else count
        while True:
            plan = self.plan(epoch, start, size if size < count else count * max(1, self._steps_at_once // count))
            yield from plan.fetches(size)
            size = min(2 * size, count)
            epoch, start = (epoch, int(plan.edges[-1])) if plan.edges[-1] < self.steps.of(epoch).end else (epoch + 1, 0)

    def plan(self, epoch: int, start: int, count: int) -> StepPlan:
        """Up to `count` steps from position `start`."""
        steps = self.steps.of(epoch)
        edges = steps.edges(start, count)
        firsts, lengths = steps.shares(edges, self.rank)
        cuts = np.concatenate([[0], np.cumsum(lengths)])
        positions = np.repeat(firsts - cuts[:-1], lengths)
        positions += np.arange(cuts[-1])
        ids, keys, delivered, valid = self.samples_at(epoch, positions)
        terms = _digest_terms(positions, ids)
        global_sizes = np.diff(np.minimum(edges, self.order.size))
        if len(self.skipped):
            global_sizes -= np.diff(np.searchsorted(self.holes(epoch), edges))
            ids, keys = ids[delivered], keys[delivered]
            terms, cuts = terms[delivered], np.concatenate([[0], np.cumsum(delivered)])[cuts]
        if valid is not None:
            terms *= valid
        digests, filled = np.zeros(len(lengths), np.uint64), np.flatnonzero(np.diff(cuts))
        digests[filled] = np.add.reduceat(terms, cuts[filled])
        return StepPlan(epoch, edges, cuts, steps.numbers(edges[1:]), ids, keys, valid, global_sizes, digests)

    def samples_at(
        self, epoch: int, positions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
        """The id and key at each position; which are delivered; and, under `last_batch: pad`, which are no repeat."""
        order, padded = self.order, self.steps.last_batch == "pad"
        ids, keys = order.keys_at(epoch, positions % order.size if padded else positions)
        sound = ~places_in(self.skipped, ids)[1] if len(self.skipped) else np.ones(len(ids), bool)
        if not padded:
            return ids, keys, sound, None
        if len(self.skipped):  # padding fills the holes too, so that every batch has one shape
            ids, keys = (np.where(sound, *pair) for pair in zip((ids, keys), self.filler(epoch), strict=True))
        return ids, keys, np.ones(len(ids), bool), sound & (positions < order.size)

    def filler(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """The epoch's first sound sample, or the selection's if a short epoch happens to have none."""
        order, holes = self.order, self.holes(epoch)
        if len(holes) < order.size:
            return order.keys_at(epoch, np.setdiff1d(np.arange(len(holes) + 1), holes)[:1])
        ids = np.setdiff1d(order.ids_of(np.arange(min(order.count, len(self.skipped) + 1))), self.skipped)[:1]
        return ids, ids

    def holes(self, epoch: int) -> np.ndarray:
        """The positions of the skipped samples."""
        if self._holes is None or self._holes[0] != epoch:
            self._holes = epoch, self.order.positions_of(epoch, self.skipped)
        return self._holes[1]

    def others_digest(self, epoch: int, start: int, stop: int) -> int:
        """What the other ranks add to the digest of these positions."""
        if self.steps.ranks == 1:
            return 0
        everyone = Planner(self.order, replace(self.steps, ranks=1), 0, self.skipped)
        return everyone._digest(epoch, start, stop) - self._digest(epoch, start, stop)

    def _digest(self, epoch: int, start: int, stop: int) -> int:
        total = 0
        while start < stop:
            plan = self.plan(epoch, start, min(self._steps_at_once, (stop - start) // self.steps.batch_size + 2))
            total += int(plan.digests[plan.edges[1:] <= stop].sum())
            start = int(plan.edges[-1])
        return total


def _digest_terms(positions: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Summed, so that ranks' parts combine however the positions were shared out."""
    terms = positions.view(np.uint64) + np.uint64(1)
    terms *= GOLDEN
    terms += ids.view(np.uint64)
    terms ^= (scratch := terms >> np.uint64(32))
    terms *= np.bitwise_or(terms, np.uint64(1), out=scratch)
    terms ^= np.right_shift(terms, np.uint64(29), out=scratch)
    return terms
