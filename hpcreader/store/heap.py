"""A node's records of varying size, each in memory, in spill, or not held."""

import threading

import numpy as np

from hpcreader.comm import Cluster
from hpcreader.comm.node_file import ALIGNMENT
from hpcreader.core.buffers import HUGE_PAGE, fresh_bytes
from hpcreader.core.errors import ClusterError
from hpcreader.core.fields import Sample
from hpcreader.core.meter import Meter
from hpcreader.store import wire
from hpcreader.store.budget import MemoryBudget
from hpcreader.store.placement import Placement

NOT_HELD, MEMORY, SPILL = range(3)
PLACE, FORM, OFFSET, SIZE = range(4)  # the columns of the index


class Arena:
    """A sparse file in which each rank appends to a region of its own. Making one is collective."""

    def __init__(self, cluster: Cluster, size: int, folder: str | None = None, replicated: bool = False) -> None:
        regions, region = (cluster.size, cluster.rank) if replicated else (cluster.local_size, cluster.local_rank)
        self.region_size = size // regions // ALIGNMENT * ALIGNMENT
        self.file = cluster.node_file(self.region_size * regions, folder)
        self.start = self.region_size * region
        self.used = self._reserved = 0
        self._in_memory = folder is None
        self._lock = threading.Lock()

    @property
    def room(self) -> int:
        return self.region_size - self.used

    def append(self, record: np.ndarray) -> int | None:
        """Where the record went, if there was room."""
        with self._lock:
            if len(record) > self.room:
                return None
            offset, self.used = self.start + self.used, self.used + len(record)
            first = self._reserved
            if self._in_memory and self.used > HUGE_PAGE and self.used + HUGE_PAGE > first:
                self._reserved = min(self.used + 3 * HUGE_PAGE, self.region_size)  # ahead of need, to get huge pages
            claimed = self._reserved - first
        self.file.reserve(self.start + first, claimed)
        self.file.write(offset, record)
        return offset


class Arenas:
    """All that is left of the space, for every heap of the job to draw on."""

    def __init__(self, cluster: Cluster, space: MemoryBudget, replicated: bool) -> None:
        self.space = space
        self.memory = Arena(
            cluster, min(cluster.gather(space.memory)) if replicated else space.memory, None, replicated
        )
        self.spill = Arena(cluster, 0 if replicated else space.disk, space.spill_dir)
        self.mapped = self.memory.file.map()

    def replicate(self, cluster: Cluster) -> None:
        for rank, (start, used) in enumerate(cluster.gather((self.memory.start, self.memory.used))):
            cluster.spread(self.mapped[start : start + used], int(cluster.node_of[rank]))


class Heap:
    """Each record has a `form`, a number that means something only to the caller. Making one is collective."""

    def __init__(self, placement: Placement, cluster: Cluster, arenas: Arenas) -> None:
        self._placement, self.arenas = placement, arenas
        self._index = cluster.node_array((placement.local_count, 4), np.int64)

    def put(self, slot: int, sample: Sample, form: int = 0) -> bool:
        """Whether there was room for it."""
        record = wire.pack(sample, fresh_bytes)
        for place, arena in ((MEMORY, self.arenas.memory), (SPILL, self.arenas.spill)):
            try:
                offset = arena.append(record)
            except OSError as error:
                if place == SPILL:
                    self.arenas.space.warn_disk_full(error.strerror)
                continue
            if offset is not None:
                self._index[self._placement.local(np.array(slot))] = place, form, offset, len(record)
                return True
        return False

    def find(self, slots: np.ndarray) -> list[list[int]]:
        return self._index[self._placement.local(slots)].tolist()

    def get(self, found: list[int], meter: Meter) -> tuple[Sample, int] | None:
        """A record that `find` found, read-only, and its form; None if it is not held."""
        place, form, offset, size = found
        if place == NOT_HELD:
            return None
        if place == MEMORY:
            record = self.arenas.mapped[offset : offset + size]
        else:
            record, folder = fresh_bytes(size), self.arenas.space.spill_dir
            with meter.stage("spill", lambda: f"reading the spill file under {folder}"):
                try:
                    self.arenas.spill.file.read(offset, record.data)
                except OSError as error:
                    raise ClusterError(f"cannot read the spill file under {folder}: {error}") from None
        record.flags.writeable = False
        return wire.unpack(record), form

    def usage(self, place: int, form: int | None = None) -> tuple[int, int]:
        """The number of this node's records in that place, and their bytes."""
        chosen = self._index[:, PLACE] == place
        if form is not None:
            chosen &= self._index[:, FORM] == form
        return int(chosen.sum()), int(self._index[chosen, SIZE].sum())

    def replicate(self, cluster: Cluster) -> None:
        for extent, node in self._placement.extents():
            cluster.spread(self._index[extent.start : extent.stop], node)
