"""What data sets whose records vary in size have in common."""

import threading
from typing import Any

import numpy as np

from hpcreader.core.fields import Sample
from hpcreader.core.meter import Meter
from hpcreader.job.datasets.base import Dataset
from hpcreader.store.heap import MEMORY, SPILL, Arenas, Heap

EXTENTS_A_RANK = 8  # at least, so that runs of large records are shared out
LONGEST_EXTENT = 2048


class HeapedDataset(Dataset):
    """Preload reads every record, held or not, so that shapes and damage are known before the first batch."""

    heap: Heap | None = None

    def longest_extent(self) -> int:
        return min(LONGEST_EXTENT, max(1, self.count // (EXTENTS_A_RANK * self.rank.cluster.size)))

    def allocate(self, arenas: Arenas) -> None:
        self.heap = Heap(self.placement, self.rank.cluster, arenas)
        self._seen, self._seen_bytes, self._seen_lock = 0, 0, threading.Lock()

    def saw(self, sample: Sample) -> None:
        with self._seen_lock:
            self._seen += 1
            self._seen_bytes += size_of(sample)

    def hold(self, slot: int, record_id: int, record: Sample, form: int = 0) -> None:
        assert self.heap
        if not self.heap.put(slot, record, form):
            self.note_files(np.array([record_id]))

    def settle(self) -> None:
        assert self.heap
        seen, size = self.rank.cluster.total(self._seen, self._seen_bytes)
        self.sample_size = int(size / max(1, seen))
        if self.placement.replicated:
            self.heap.replicate(self.rank.cluster)

    def find(self, ids: np.ndarray) -> list[list[int]]:
        return self.heap.find(self.slots(ids)) if self.heap else [[]] * len(ids)

    def held(self, found: list[int], meter: Meter) -> tuple[Sample, int] | None:
        return self.heap.get(found, meter) if self.heap else None

    def usage(self) -> dict[str, Any]:
        assert self.heap
        (in_memory, memory), (spilled, spill) = self.heap.usage(MEMORY), self.heap.usage(SPILL)
        return {"in_memory": in_memory, "spilled": spilled, "memory": memory, "spill": spill}


def size_of(sample: Sample) -> int:
    return sum(array.nbytes for array in sample.values())
