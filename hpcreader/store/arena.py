"""The memory and the spill file that all of a job's records of varying size share."""

import threading

import numpy as np

from hpcreader.comm import Cluster
from hpcreader.core.buffers import HUGE_PAGE
from hpcreader.core.columns import address_of, rounded_up
from hpcreader.store.budget import MemoryBudget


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
        self.mapped: list[np.ndarray] = []
        self._shifts = np.zeros(regions, np.int64)

    @property
    def room(self) -> int:
        return self._capacity - self._used

    def append(self, block: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Write as many of the block's records as fit, and give their offsets. `starts` also has the last one's end."""
        with self._lock:
            count = int(np.searchsorted(starts, starts[0] + self.room, side="right")) - 1
            offset, self._used = self._start + self._used, self._used + int(starts[count] - starts[0])
            first = self._reserved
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
        self.mapped = cluster.agree(lambda: [self.file.map_part(k * self._spacing, n) for k, n in enumerate(used)])
        for region, memory in enumerate(self.mapped):
            self._shifts[region] = address_of(memory) - region * self._spacing
            if self._replicated:
                cluster.spread(memory, int(cluster.node_of[region]))

    def addresses(self, offsets: np.ndarray) -> np.ndarray:
        return offsets + self._shifts[offsets // self._spacing]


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
