"""The memory and the spill file that all of a job's records of varying size share."""

import threading
from functools import partial
from typing import NamedTuple

import numpy as np

from hpcreader.comm import Cluster
from hpcreader.core.buffers import HUGE_PAGE
from hpcreader.core.columns import address_of, rounded_up
from hpcreader.store.budget import MemoryBudget


class Mapping(NamedTuple):
    blocks: list[np.ndarray]  # one a region
    shifts: np.ndarray  # from an offset in each region to its address


class Arena:
    """A sparse file in which each rank appends to a region of its own. Making one is collective."""

    def __init__(self, cluster: Cluster, size: int, folder: str | None = None, replicated: bool = False) -> None:
        regions, region = (cluster.size, cluster.rank) if replicated else (cluster.local_size, cluster.local_rank)
        self._cluster, self._replicated, self._in_memory = cluster, replicated, folder is None
        self._capacity, self._spacing = size // regions, rounded_up(size // regions + 1, HUGE_PAGE)
        self.file = cluster.node_file(self._spacing * regions if size else 0, folder)
        self._start = self._spacing * region
        self._used = self._reserved = 0
        self._lock = threading.Lock()
        self._filled = cluster.node_array((regions,), np.int64)  # what each region has used
        self._region, self.growing = region, False
        self._mapping = Mapping([np.empty(0, np.uint8)] * regions, np.zeros(regions, np.int64))

    @property
    def room(self) -> int:
        return self._capacity - self._used

    def append(self, block: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Write as many of the block's records as fit, and give their offsets. `starts` also has the last one's end."""
        with self._lock:
            count = int(np.searchsorted(starts, starts[0] + self.room, side="right")) - 1
            offset, self._used = self._start + self._used, self._used + int(starts[count] - starts[0])
            first, self._filled[self._region] = self._reserved, self._used
            if self._in_memory and self._used > HUGE_PAGE and self._used + HUGE_PAGE > first:
                self._reserved = min(self._used + 3 * HUGE_PAGE, self._capacity)  # ahead of need, to get huge pages
            claimed = self._reserved - first
        self.file.reserve(self._start + first, claimed)
        self.file.write(offset, block[starts[0] : starts[count]])
        return starts[:count] + (offset - starts[0])

    def map_filled(self) -> None:
        """Map what each rank has written, and no more. A replicated arena also gets the other nodes'. Collective."""
        cluster = self._cluster
        used = (cluster.gather if self._replicated else cluster.gather_on_node)(self._used)
        cluster.agree(partial(self._map, used))
        for region, memory in enumerate(self._mapping.blocks) if self._replicated else ():
            cluster.spread(memory, int(cluster.node_of[region]))

    def stop_growing(self) -> None:
        """All the node's ranks have written their last. It is not collective."""
        with self._lock:
            if self.growing:
                self._map(self._filled.tolist())
                self.growing = False

    @property
    def blocks(self) -> list[np.ndarray]:
        return self._mapping.blocks

    def addresses(self, offsets: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """And the memory that they lie in."""
        if self.growing:
            with self._lock:
                if (self._filled > list(map(len, self.blocks))).any():
                    self._map(np.minimum(2 * self._filled, self._capacity).tolist())
        blocks, shifts = self._mapping
        return offsets + shifts[offsets // self._spacing], blocks

    def _map(self, sizes: list[int]) -> None:
        blocks = [self.file.map_part(k * self._spacing, size) for k, size in enumerate(sizes)]
        self._mapping = Mapping(
            blocks, np.array([address_of(each) - k * self._spacing for k, each in enumerate(blocks)])
        )


class Arenas:
    """All that is left of the budget."""

    def __init__(self, cluster: Cluster, budget: MemoryBudget, replicated: bool) -> None:
        self.budget = budget
        self.memory = Arena(
            cluster, min(cluster.gather(budget.memory)) if replicated else budget.memory, None, replicated
        )
        self.spill = Arena(cluster, 0 if replicated else budget.disk, budget.spill_dir)
        #: Bytes of this rank's memory that records still to be read will need, in their most compact form.
        self.promised = 0
