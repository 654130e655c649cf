"""Getting a window's samples to the rank that wants them. This base serves a job in which all data is on the node."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Protocol

import numpy as np

from hpcreader.core.buffers import BufferPool
from hpcreader.core.errors import ReaderError
from hpcreader.core.fields import Columns, Fields
from hpcreader.core.meter import Meter
from hpcreader.core.workers import Workers
from hpcreader.store import wire
from hpcreader.store.bundle import Bundle

WINDOWS_AHEAD = 2
FEW_NODES = 4


class Supply(Protocol):
    """One role's samples, as the node that owns them makes them."""

    role: str
    meter: Meter
    fields: Fields  # those known in advance

    def owners(self, ids: np.ndarray) -> np.ndarray:
        """The node of each sample."""

    def fill(self, epoch: int, ids: np.ndarray, bundle: Bundle, rows: np.ndarray | None) -> None:
        """Put samples that this node owns in these rows (None: all). It may overwrite the other rows."""


class Exchange:
    name = "local"
    lock_step = False  # all ranks must ask for the same windows, and so none is ever cancelled

    def __init__(self, supplies: Sequence[Supply], threaded: bool = True) -> None:
        self.supplies = supplies
        self.windows_ahead = WINDOWS_AHEAD if threaded else 0
        self._worker = Workers(int(threaded), "prefetch")
        self._messages = BufferPool()

    def request(self, role: int, epoch: int, start: int, ids: np.ndarray, pool: BufferPool) -> Future[Columns]:
        """The samples of the window that begins at position `start`, in memory from `pool`."""
        return self._worker.submit(self._fetch, role, epoch, start, ids, pool)

    def finish(self) -> None:
        """This rank will ask for no more. It still answers others."""
        self._worker.close()

    def close(self) -> None:
        """Every rank has finished."""
        self._messages.clear()

    def _fetch(self, role: int, epoch: int, start: int, ids: np.ndarray, pool: BufferPool) -> Columns:
        supply = self.supplies[role]
        bundle = Bundle.empty(supply.fields, len(ids), pool)
        supply.fill(epoch, ids, bundle, None)
        return bundle.columns

    def _answer(self, supply: Supply, epoch: int, ids: np.ndarray) -> np.ndarray:
        """These samples as a message; or the fault, for those who asked to raise."""
        try:
            if supply.fields and all(field.fixed for field in supply.fields.values()):
                message = wire.blank(supply.fields, len(ids), self._messages.empty)
                supply.fill(epoch, ids, Bundle(len(ids), wire.unpack(message), self._messages), None)
                return message
            bundle = Bundle.empty(supply.fields, len(ids), self._messages)
            supply.fill(epoch, ids, bundle, None)
            return wire.pack(bundle.columns, self._messages.empty)
        except ReaderError as error:
            return wire.pack_error(error, self._messages.empty)

    @staticmethod
    def _counted(supply: Supply, message: np.ndarray) -> np.ndarray:
        supply.meter.counts["messages"] += 1
        supply.meter.counts["bytes_received"] += len(message)
        return message

    @staticmethod
    def _own_part(supply: Supply, epoch: int, ids: np.ndarray, rows: np.ndarray | None, pool: BufferPool) -> Bundle:
        bundle = Bundle.empty(supply.fields, len(ids), pool)
        if rows is not None:
            supply.fill(epoch, ids[rows], bundle, rows)
        return bundle


def rows_by_node(owners: np.ndarray) -> dict[int, np.ndarray]:
    """For each node that owns any, the ascending indices of its samples."""
    if not len(owners):
        return {}
    last = int(owners.max())
    if last < FEW_NODES:  # a pass for each is quicker than a sort
        return {node: rows for node in range(last + 1) if len(rows := (owners == node).nonzero()[0])}
    order = np.argsort(owners.astype(np.min_scalar_type(last)), kind="stable")  # narrow types sort by radix
    parts = np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)
    return {int(owners[rows[0]]): rows for rows in parts}
