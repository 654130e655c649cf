"""Which rank reads, and which node holds, each record."""

from collections.abc import Iterator

import numpy as np


class Placement:
    """Records, numbered as slots from 0, are dealt to ranks in turn in contiguous extents.

    A node numbers what it holds from 0 too. If `replicated`, every node holds every extent.
    """

    def __init__(self, count: int, extent: int, node_of: np.ndarray, rank: int, replicated: bool = False) -> None:
        self.count, self.extent, self.replicated = count, extent, replicated
        self._rank, self._ranks = rank, len(node_of)
        self._firsts = np.arange(0, count, extent)
        self._nodes = node_of[np.arange(len(self._firsts)) % len(node_of)]
        self.everything_is_local = replicated or not node_of.any()
        held = (self._nodes == node_of[rank]) | replicated
        lengths = np.minimum(extent, count - self._firsts) * held
        self.local_count = int(lengths.sum())
        self._shifts = np.cumsum(lengths) - lengths - self._firsts

    def mine(self) -> list[range]:
        """The slots that this rank reads."""
        return [self._slots(first) for first in self._firsts[self._rank :: self._ranks].tolist()]

    def extents(self) -> Iterator[tuple[range, int]]:
        """Every extent, and the node that reads it."""
        return zip(map(self._slots, self._firsts.tolist()), self._nodes.tolist(), strict=True)

    def readers(self, slots: np.ndarray) -> np.ndarray:
        return slots // self.extent % self._ranks

    def owners(self, slots: np.ndarray) -> np.ndarray:
        return self._nodes[slots // self.extent]

    def local(self, slots: np.ndarray) -> np.ndarray:
        """The node's own numbers for slots that it holds."""
        return slots if self.everything_is_local else slots + self._shifts[slots // self.extent]

    def _slots(self, first: int) -> range:
        return range(first, min(first + self.extent, self.count))
