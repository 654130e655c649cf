"""Getting a window's samples to the rank that wants them. This base serves a job in which all data is on the node."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from hpcreader.core.buffers import BufferPool
from hpcreader.core.errors import ReaderError
from hpcreader.core.fields import Columns, Fields
from hpcreader.core.meter import Meter
from hpcreader.core.workers import Workers
from hpcreader.store import wire
from hpcreader.store.bundle import Bundle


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

    def __init__(self, supplies: Sequence[Supply], threads: int = 1) -> None:
        self.supplies = supplies
        self.workers = Workers(threads, "prefetch")  # `fetch` is called on these
        self._messages = BufferPool()

    def fetch(self, role: int, epoch: int, start: int, ids: np.ndarray, pool: BufferPool) -> Columns:
        """The samples of the window that begins at position `start`, in memory from `pool`."""
        supply = self.supplies[role]
        bundle = Bundle.empty(supply.fields, len(ids), pool)
        supply.fill(epoch, ids, bundle, None)
        return bundle.columns

    def finish(self) -> None:
        """This rank will ask for no more. It still answers others."""
        self.workers.close()

    def close(self) -> None:
        """Every rank has finished."""
        self._messages.clear()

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
    def _own_part(supply: Supply, epoch: int, ids: np.ndarray, rows: np.ndarray | None, pool: BufferPool) -> Bundle:
        bundle = Bundle.empty(supply.fields, len(ids), pool)
        if rows is not None:
            supply.fill(epoch, ids[rows], bundle, rows)
        return bundle


def rows_by_node(owners: np.ndarray) -> dict[int, np.ndarray]:
    """For each node that owns any, the ascending indices of its samples."""
    if not len(owners):
        return {}
    order = np.argsort(owners.astype(np.min_scalar_type(owners.max())), kind="stable")  # narrow types sort by radix
    parts = np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)
    return {int(owners[rows[0]]): rows for rows in parts}
