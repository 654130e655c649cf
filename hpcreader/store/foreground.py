"""Voxels of each mask on which a patch may be centred, so that placing a patch needs no look at the mask."""

from functools import partial
from itertools import chain, islice

import numpy as np

from hpcreader.comm.shared_work import Progress, work_together
from hpcreader.core.buffers import BufferPool
from hpcreader.core.fields import Field
from hpcreader.core.meter import Meter
from hpcreader.kernels.buffer import made
from hpcreader.kernels.plan import ColumnPlan
from hpcreader.store.store import Store

CANDIDATES = 240  # for each mask, which up to six classes share equally
NONE, UNKNOWN = -1, -2


class Foreground:
    """Candidate k is of the mask's class number k % classes, and each class's are evenly spaced among its voxels."""

    def __init__(self, store: Store, field: str) -> None:
        self._store, self._field = store, field
        self._table: np.ndarray | None = None  # each candidate less UNKNOWN, so that it starts as zeros

    def fill(self, meter: Meter) -> None:
        """Once the store has its places. While that is still filling, masks are looked at on first use. Collective."""
        store, cluster, placement = self._store, self._store.cluster, self._store.placement
        self._table = cluster.node_array((placement.local_count, CANDIDATES), np.int64)

        def note(slot: int) -> int:
            ids = store.selection.record_ids(range(slot, slot + 1))
            if ids.item() not in store.files.skipped and not store.files.unneeded(ids).item():
                self.voxels(ids, np.zeros(1), meter, use_store=True)
            return 1

        extents = (extent for extent, node in placement.extents() if node == cluster.node or placement.replicated)
        mine = islice(chain.from_iterable(extents), cluster.local_rank, None, cluster.local_size)
        progress = Progress(f'finding the foreground of "{self._field}"', store.selection.count, "records")
        work_together(
            cluster, () if store.filling else (partial(note, k) for k in mine), store.workers.count + 1, progress
        )

    def voxels(self, ids: np.ndarray, draws: np.ndarray, meter: Meter, use_store: bool) -> np.ndarray:
        """One of each sample's, counted through the flattened mask, or NONE if it is all background."""
        picks = (draws * CANDIDATES).astype(np.int64)
        if not use_store or self._table is None:
            return np.array([self._candidates(ids[k : k + 1], meter, use_store)[pick] for k, pick in enumerate(picks)])
        rows = self._store.placement.local(self._store.selection.slots(ids))
        for k in np.flatnonzero(self._table[rows, picks] == 0):
            self._table[rows[k]] = self._candidates(ids[k : k + 1], meter, use_store) - UNKNOWN
        return self._table[rows, picks] + UNKNOWN

    def _candidates(self, ids: np.ndarray, meter: Meter, use_store: bool) -> np.ndarray:
        views = next(filter(None, self._store.find(ids, None, None, meter, use_store))).views[self._field]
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
