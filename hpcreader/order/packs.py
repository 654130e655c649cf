"""Steps by cost: an epoch's order is packed greedily, and a step's packs are dealt to the ranks."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from hpcreader.core.buffers import spans
from hpcreader.kernels import cpu, tables
from hpcreader.order.order import Order
from hpcreader.order.steps import Steps

PACKED_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class Packing:
    """All that decides an epoch's packs. The number of ranks does not."""

    order: Order
    costs: np.ndarray  # by id, none above the budget
    budget: int
    packs_per_step: int
    last_batch: str | None

    @lru_cache(maxsize=4)  # noqa: B019
    def starts(self, epoch: int) -> np.ndarray:
        """The position at which each pack begins, and then the epoch's end."""
        found, state = [], np.array([self.budget + 1, self.budget])
        for span in spans(self.order.size, PACKED_AT_ONCE):
            costs = self.costs[self.order.ids_at(epoch, np.arange(span.start, span.stop))].astype(np.int64)
            packing = tables.Pass(("pack",), np.array([[len(costs)]]), (costs, state))
            cpu.run([cpu.Chain([packing], costs.nbytes)])
            found.append(np.flatnonzero(costs) + span.start)
        starts = np.concatenate([*found, [self.order.size]])
        if self.last_batch == "drop":
            return starts[: len(starts) - (len(starts) - 1) % self.packs_per_step]
        return starts if self.last_batch == "short" else self._filled_up(starts)

    def _filled_up(self, starts: np.ndarray) -> np.ndarray:
        """Halve the fullest of the last step's packs until it has them all, so that no rank is left with nothing."""
        per_step = self.packs_per_step
        first = (len(starts) - 2) // per_step * per_step
        tail = starts[first:].tolist()
        while (len(tail) - 1) % per_step:
            counts = np.diff(tail)
            if counts.max() > 1:
                k = int(counts.argmax())
                tail.insert(k + 1, (tail[k] + tail[k + 1]) // 2)
            elif first:  # the step before must help
                first, tail = first - per_step, starts[first - per_step : first].tolist() + tail
            else:
                break
        return np.concatenate([starts[:first], tail])


@dataclass(frozen=True)
class PackedSteps:
    """One epoch's. It answers as `Steps` does."""

    packing: Packing
    ranks: int
    epoch: int = 0

    def of(self, epoch: int) -> "PackedSteps":
        return self if epoch == self.epoch else replace(self, epoch=epoch)

    def for_one_rank(self) -> "PackedSteps":
        per_step = -(-self.packing.packs_per_step // self.ranks)
        return PackedSteps(replace(self.packing, packs_per_step=per_step, last_batch="short"), 1)

    def __len__(self) -> int:
        return len(self._edges) - 1

    @property
    def samples(self) -> int:
        return self.packing.order.size

    @property
    def last_batch(self) -> str | None:
        return self.packing.last_batch

    @property
    def end(self) -> int:
        return self._edges.item(-1)

    @property
    def batch_size(self) -> int:
        """On average."""
        return max(1, self.end // max(1, len(self)))

    def start_of(self, step: int) -> int:
        return self._edges.item(step)

    def numbers(self, stops: np.ndarray) -> np.ndarray:
        return self._edges.searchsorted(stops) - 1

    def after(self, start: int, count: int) -> int:
        """As with `Steps`, a start inside a step that leaves some rank no pack joins the next step."""
        step = int(self._edges.searchsorted(start, side="right")) - 1
        if start > self._edges[step] and self._packs(np.array([start, self._edges[step + 1]]))[1] < self.ranks:
            step += 1
        return self._edges.item(min(step + count, len(self)))

    def edges(self, start: int, count: int) -> np.ndarray:
        following = int(self._edges.searchsorted(self.after(start, 1)))
        return np.concatenate([[start], self._edges[following : following + count]])

    def shares(self, edges: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
        starts, (first_packs, counts) = self.packing.starts(self.epoch), self._packs(edges)
        each, extra = np.divmod(counts, self.ranks)
        firsts, stops = (
            np.maximum(starts[first_packs + r * each + np.minimum(r, extra)], edges[:-1]) for r in (rank, rank + 1)
        )
        return firsts, stops - firsts

    def units_left(self, position: int) -> int:
        """Of what the ranks share out, from that position to the epoch's end."""
        return self._packs(np.array([position, self.end]))[1].item() if position < self.end else 0

    def place(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts = self.packing.starts(self.epoch)
        return Steps(len(starts) - 1, self.packing.packs_per_step, self.ranks).place(
            starts.searchsorted(positions, side="right") - 1
        )

    def _packs(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first pack of each of these steps, and how many it has."""
        packs = self.packing.starts(self.epoch).searchsorted(edges, side="right") - 1
        return packs[:-1], np.diff(packs)

    @cached_property
    def _edges(self) -> np.ndarray:
        starts = self.packing.starts(self.epoch)
        return np.append(starts[: -1 : self.packing.packs_per_step], starts[-1])
