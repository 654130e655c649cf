"""Voxels of each mask on which a patch may be centred, so that placing a patch needs no look at the mask."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hpcreader.comm.shared_work import Progress, Task, work_together
from hpcreader.core.buffers import BufferPool
from hpcreader.core.fields import Field
from hpcreader.core.meter import Meter
from hpcreader.kernels.buffer import made
from hpcreader.kernels.plan import ColumnPlan
from hpcreader.store.store import Store

CANDIDATES = 240  # for each mask, which up to six classes share equally
NONE = -1


class Foreground:
    """Candidate k is of the mask's class number k % classes, and each class's are evenly spaced among its voxels."""

    def __init__(self, store: Store, field: str) -> None:
        self._store, self._field = store, field
        self._table: np.ndarray | None = None

    def fill(self, meter: Meter) -> None:
        """After the preload. Collective."""
        store, cluster = self._store, self._store.cluster
        table = cluster.node_array((store.placement.local_count, CANDIDATES), np.int64)

        def note(slot: int) -> int:
            ids = store.selection.record_ids(range(slot, slot + 1))
            if ids.item() not in store.files.skipped:
                table[store.placement.local(np.array(slot))] = self._candidates(ids, meter, own=True)
            return 1

        def tasks() -> Iterator[Task]:
            held = (
                slot
                for extent, node in store.placement.extents()
                if node == cluster.node or store.placement.replicated
                for slot in extent
            )
            return (partial(note, slot) for k, slot in enumerate(held) if k % cluster.local_size == cluster.local_rank)

        work_together(
            cluster,
            tasks(),
            store.workers.count + 1,
            Progress(f'finding the foreground of "{self._field}"', store.selection.count, "records"),
        )
        cluster.barrier()
        self._table = table

    def voxels(self, ids: np.ndarray, draws: np.ndarray, meter: Meter, own: bool) -> np.ndarray:
        """One of each sample's, counted through the flattened mask, or NONE if it is all background."""
        picks = (draws * CANDIDATES).astype(np.int64)
        if own and self._table is not None:
            return self._table[self._store.placement.local(self._store.selection.slots(ids)), picks]
        return np.array([self._candidates(ids[k : k + 1], meter, own)[pick] for k, pick in enumerate(picks)])

    def _candidates(self, ids: np.ndarray, meter: Meter, own: bool) -> np.ndarray:
        views = next(filter(None, self._store.find(ids, None, None, meter, own))).views[self._field]
        mask = (
            made(ColumnPlan(views), Field(views.dtype, (None,) * len(views.shapes)), BufferPool())[0].ravel()
            if views.strides is not None
            else views.array(0).ravel()
        )
        voxels = np.flatnonzero(mask > 0)
        classes = np.unique(labels := mask[voxels])[:CANDIDATES]
        candidates = np.full(CANDIDATES, NONE)
        for number, label in enumerate(classes):
            members, count = voxels[labels == label], len(candidates[number :: len(classes)])
            candidates[number :: len(classes)] = members[(2 * np.arange(count) + 1) * len(members) // (2 * count)]
        return candidates
