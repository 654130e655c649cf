"""Voxels of each mask on which a patch may be centred, so that placing a patch needs no look at the mask."""

from collections.abc import Callable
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
    """`records` gives the record that has each sample's mask.

    A node keeps the candidates of its own masks, or of all if it may have to cut a patch whose mask is `elsewhere`.
    """

    def __init__(self, store: Store, field: str, records: Callable[[np.ndarray], np.ndarray], elsewhere: bool) -> None:
        self._store, self._field, self._records, self._elsewhere = store, field, records, elsewhere
        self._table: np.ndarray | None = None  # each candidate less UNKNOWN, so that it starts as zeros

    def fill(self, meter: Meter) -> None:
        """Once the store has its places. While that is still filling, masks are looked at on first use. Collective."""
        store, cluster, placement = self._store, self._store.cluster, self._store.placement
        rows = placement.count if self._elsewhere else placement.local_count
        self._table = cluster.node_array((rows, CANDIDATES), np.int64)

        def note(slot: int) -> int:
            ids = store.selection.record_ids(range(slot, slot + 1))
            if ids.item() not in store.files.skipped and not store.files.unneeded(ids).item():
                self._look_up(ids, np.zeros(1, np.int64), meter)
            return 1

        extents = (extent for extent, node in placement.extents() if node == cluster.node or placement.replicated)
        mine = islice(chain.from_iterable(extents), cluster.local_rank, None, cluster.local_size)
        progress = Progress(f'finding the foreground of "{self._field}"', store.selection.count, "records")
        work_together(
            cluster, () if store.filling else (partial(note, k) for k in mine), store.workers.count + 1, progress
        )
        if self._elsewhere and not placement.everything_is_local:
            for extent, node in placement.extents():
                cluster.spread(self._table[extent.start : extent.stop], node)
            cluster.barrier()

    def voxels(self, ids: np.ndarray, draws: np.ndarray, meter: Meter, use_store: bool) -> np.ndarray:
        """One of each sample's, counted through the flattened mask, or NONE if it is all background."""
        records, picks = self._records(ids), _picks(draws)
        if use_store and self._table is not None:
            return self._look_up(records, picks, meter)
        masks, order = np.unique(records, return_inverse=True)
        return np.array([self._candidates(mask, meter, use_store) for mask in masks[:, None]])[order, picks]

    def _look_up(self, records: np.ndarray, picks: np.ndarray, meter: Meter) -> np.ndarray:
        table, placement, slots = self._table, self._store.placement, self._store.selection.slots(records)
        assert table is not None
        rows = slots if self._elsewhere else placement.local(slots)
        for k in np.flatnonzero(table[rows, picks] == 0):
            if not table[rows[k], picks[k]]:  # the rows of a window all ask for one mask
                is_here = placement.everything_is_local or placement.owners(slots[k]) == self._store.cluster.node
                table[rows[k]] = self._candidates(records[k : k + 1], meter, bool(is_here)) - UNKNOWN
        return table[rows, picks] + UNKNOWN

    def _candidates(self, record: np.ndarray, meter: Meter, use_store: bool) -> np.ndarray:
        views = next(filter(None, self._store.find(record, None, None, meter, use_store))).views[self._field]
        return _candidates_in(
            made(ColumnPlan(views), Field(views.dtype, (None,) * len(views.shapes)), BufferPool())[0].ravel()
            if views.strides is not None
            else views.array(0).ravel()
        )


class StaticForeground:
    """Of a mask that is the same in every sample."""

    def __init__(self, mask: np.ndarray) -> None:
        self._candidates = _candidates_in(mask.ravel())

    def fill(self, meter: Meter) -> None:
        pass

    def voxels(self, ids: np.ndarray, draws: np.ndarray, meter: Meter, use_store: bool) -> np.ndarray:
        return self._candidates[_picks(draws)]


def _picks(draws: np.ndarray) -> np.ndarray:
    return (draws * CANDIDATES).astype(np.int64)


def _candidates_in(mask: np.ndarray) -> np.ndarray:
    """Candidate k is of the mask's class number k % classes, and each class's are evenly spaced among its voxels."""
    voxels = np.flatnonzero(mask > 0)
    classes = np.unique(labels := mask[voxels])[:CANDIDATES]
    candidates = np.full(CANDIDATES, NONE)
    for number, label in enumerate(classes):
        members, count = voxels[labels == label], len(candidates[number :: len(classes)])
        candidates[number :: len(classes)] = members[(2 * np.arange(count) + 1) * len(members) // (2 * count)]
    return candidates
