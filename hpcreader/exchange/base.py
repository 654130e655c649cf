"""Getting a window's samples to the rank that wants them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Protocol

import numpy as np

from hpcreader.core.buffers import BufferPool
from hpcreader.core.fields import Columns, Fields
from hpcreader.core.meter import Meter
from hpcreader.store.bundle import Bundle


class Supply(Protocol):
    """One role's samples, as the node that owns them makes them."""

    role: str
    meter: Meter
    fields: Fields  # those known in advance

    def owners(self, ids: np.ndarray) -> np.ndarray:
        """The node of each sample."""

    def fill(self, epoch: int, ids: np.ndarray, bundle: Bundle, rows: np.ndarray | None) -> None:
        """Put samples that this node owns in these rows (None: all). It may overwrite other rows, unless bulky."""


def filled(supply: Supply, epoch: int, ids: np.ndarray, pool: BufferPool) -> Columns:
    """These samples, which must all be this node's, in memory from `pool`."""
    bundle = Bundle.empty(supply.fields, len(ids), pool)
    supply.fill(epoch, ids, bundle, None)
    return bundle.columns


class Exchange(ABC):
    name: str
    lock_step = False  # all ranks must ask for the same windows, and so none is ever cancelled

    def __init__(self, supplies: Sequence[Supply], other_nodes: int, threaded: bool) -> None:
        self.supplies, self.other_nodes = supplies, other_nodes
        self.threaded = threaded  # otherwise a request does the work, so there is no use in asking ahead

    @abstractmethod
    def request(self, role: int, epoch: int, start: int, ids: np.ndarray, pool: BufferPool) -> Future[Columns]:
        """The samples of the window that begins at position `start`, in memory from `pool`."""

    @abstractmethod
    def finish(self) -> None:
        """This rank will ask for no more. It still answers others."""

    @abstractmethod
    def close(self) -> None:
        """Every rank has finished."""
