"""What one rank gets in a run of steps."""

from dataclasses import dataclass, replace

import numpy as np

from hpcreader.order.keys import GOLDEN
from hpcreader.order.order import Order
from hpcreader.order.steps import Steps

# Beside a training loop busy in Python, each NumPy call can cost 5 ms, so plan many samples with each.
SAMPLES_AT_ONCE = 2**15


@dataclass(frozen=True)
class Plan:
    """Step k of the run covers positions edges[k] to edges[k + 1], and this rank's part is ids[cuts[k]:cuts[k + 1]]."""

    epoch: int
    edges: np.ndarray
    cuts: np.ndarray
    ids: np.ndarray
    valid: np.ndarray | None  # under `last_batch: pad`, False for each repeat
    global_sizes: np.ndarray  # real samples in each step, over all ranks
    digests: np.ndarray  # this rank's term of the order digest, for each step

    def part(self, first: int, count: int) -> "Plan":
        steps, bounds = slice(first, first + count), slice(first, first + count + 1)
        cuts = self.cuts[bounds]
        samples = slice(cuts[0], cuts[-1])
        valid = None if self.valid is None else self.valid[samples].copy()
        # Copied, because batches hand these to the user.
        ids = self.ids[samples].copy()
        return Plan(
            self.epoch, self.edges[bounds], cuts - cuts[0], ids, valid, self.global_sizes[steps], self.digests[steps]
        )


class Planner:
    """Plans for one rank. The cost follows the rank's own samples, whatever the size of the job or the list."""

    def __init__(self, order: Order, steps: Steps, rank: int, skipped: np.ndarray) -> None:
        self.order, self.steps, self.rank, self.skipped = order, steps, rank, skipped
        self._steps_at_once = max(1, SAMPLES_AT_ONCE * steps.ranks // steps.batch_size)
        self._latest: Plan | None = None

    def window(self, epoch: int, start: int, count: int) -> Plan:
        """As `plan`, but cut from a longer one that serves the next windows too."""
        latest = self._latest
        if latest is not None and latest.epoch == epoch and self.steps.after(start, count) <= latest.edges[-1]:
            first = int(np.searchsorted(latest.edges, start))
            if latest.edges[first] == start:
                return latest.part(first, count)
        self._latest = latest = self.plan(epoch, start, count * max(1, self._steps_at_once // count))
        return latest.part(0, count)

    def plan(self, epoch: int, start: int, count: int) -> Plan:
        """Up to `count` steps from position `start`."""
        edges = self.steps.edges(start, count)
        firsts, lengths = self.steps.shares(edges, self.rank)
        cuts = np.concatenate([[0], np.cumsum(lengths)])
        positions = np.repeat(firsts - cuts[:-1], lengths) + np.arange(cuts[-1])
        ids, delivered, valid = self.samples_at(epoch, positions)
        terms = _digest_terms(positions, ids)
        global_sizes = np.diff(np.minimum(edges, self.order.size))
        if len(self.skipped):
            global_sizes -= np.diff(np.searchsorted(self.order.positions_of(epoch, self.skipped), edges))
            ids, terms, cuts = ids[delivered], terms[delivered], np.concatenate([[0], np.cumsum(delivered)])[cuts]
        if valid is not None:
            terms *= valid
        # reduceat gives an empty run the next term, not 0.
        digests = np.add.reduceat(np.append(terms, np.uint64(0)), cuts[:-1]) * (np.diff(cuts) > 0)
        return Plan(epoch, edges, cuts, ids, valid, global_sizes, digests)

    def samples_at(self, epoch: int, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The id at each position; whether it is delivered; and, under `last_batch: pad`, whether it is no repeat."""
        if self.steps.last_batch != "pad":
            ids = self.order.ids_at(epoch, positions)
            return ids, ~np.isin(ids, self.skipped), None
        ids, valid = self.order.ids_at(epoch, positions % self.order.size), positions < self.order.size
        if len(self.skipped):  # padding fills the holes too, so that every batch has one shape
            holes, damaged = self.order.positions_of(epoch, self.skipped), np.isin(ids, self.skipped)
            first_sound = np.setdiff1d(np.arange(len(holes) + 1), holes)[:1]
            ids, valid = np.where(damaged, self.order.ids_at(epoch, first_sound), ids), valid & ~damaged
        return ids, np.ones(len(ids), bool), valid

    def others_digest(self, epoch: int, start: int, stop: int) -> int:
        """What the other ranks add to the digest of these positions."""
        if self.steps.ranks == 1:
            return 0
        everyone = Planner(self.order, replace(self.steps, ranks=1), 0, self.skipped)
        return everyone._digest(epoch, start, stop) - self._digest(epoch, start, stop)

    def _digest(self, epoch: int, start: int, stop: int) -> int:
        total = 0
        while start < stop:
            plan = self.plan(epoch, start, self._steps_at_once)
            total += int(plan.digests[plan.edges[1:] <= stop].sum())
            start = int(plan.edges[-1])
        return total


def _digest_terms(positions: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Summed, so that ranks' parts combine however the positions were shared out."""
    terms = (positions.view(np.uint64) + np.uint64(1)) * GOLDEN
    terms += ids.view(np.uint64)
    terms ^= terms >> np.uint64(32)
    terms *= terms | np.uint64(1)
    terms ^= terms >> np.uint64(29)
    return terms
