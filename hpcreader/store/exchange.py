"""Getting a window's samples to the rank that wants them. This base serves a job in which all data is on the node."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Protocol

import numpy as np

from hpcreader.core.buffers import BufferPool
from hpcreader.core.fields import Columns, Fields
from hpcreader.core.meter import Meter
from hpcreader.core.workers import Workers
from hpcreader.store.bundle import Bundle

WINDOWS_AHEAD = 2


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

    def request(self, role: int, epoch: int, start: int, ids: np.ndarray, pool: BufferPool) -> Future[Columns]:
        """The samples of the window that begins at position `start`, in memory from `pool`."""
        return self._worker.submit(self._fetch, role, epoch, start, ids, pool)

    def finish(self) -> None:
        """This rank will ask for no more. It still answers others."""
        self._worker.close()

    def close(self) -> None:
        """Every rank has finished."""

    def _fetch(self, role: int, epoch: int, start: int, ids: np.ndarray, pool: BufferPool) -> Columns:
        supply = self.supplies[role]
        bundle = Bundle.empty(supply.fields, len(ids), pool)
        supply.fill(epoch, ids, bundle, None)
        return bundle.columns
