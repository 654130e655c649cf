"""What the two exchanges between nodes share: packing, unpacking and accounting."""

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future
from typing import TypeVar

import numpy as np

from hpcreader.core.buffers import BufferPool
from hpcreader.core.errors import ReaderError
from hpcreader.core.fields import Columns
from hpcreader.store import wire
from hpcreader.store.bundle import Bundle
from hpcreader.store.errands import Errand, Errands
from hpcreader.store.exchange import WINDOWS_AHEAD, Exchange, Supply

T = TypeVar("T")

WINDOW_TAGS = range(2, 2**15, 2)  # each with the one after it; MPI promises no more
FEW_NODES = 4


class RemoteExchange(Exchange, ABC):
    def __init__(self, supplies: Sequence[Supply], threaded: bool) -> None:
        super().__init__(supplies, threaded=False)
        self.windows_ahead = WINDOWS_AHEAD if threaded else 0
        self._messages = BufferPool()
        self._tags = itertools.cycle(WINDOW_TAGS)
        self._errands = Errands(threaded, self._look_out)  # last, since its thread starts at once

    def request(self, role: int, epoch: int, start: int, ids: np.ndarray, pool: BufferPool) -> Future[Columns]:
        return self._errands.submit(self._exchange(role, epoch, start, ids, pool))

    def finish(self) -> None:
        self._errands.finish()

    def close(self) -> None:
        self._errands.close()
        self._messages.clear()

    @abstractmethod
    def _exchange(self, role: int, epoch: int, start: int, ids: np.ndarray, pool: BufferPool) -> Errand[Columns]:
        """Get one window."""

    def _look_out(self) -> Errand[None] | None:
        """Work that another rank has asked for."""
        return None

    def _timed(self, supply: Supply, waiting: Errand[T]) -> Errand[T]:
        """The thread runs other errands meanwhile, whose time is their own."""

        def unaccounted() -> float:
            meters = (each.meter.seconds.copy() for each in self.supplies)
            return time.perf_counter() - sum(sum(seconds.values()) - seconds["wait"] for seconds in meters)

        began = unaccounted()
        result = yield from waiting
        supply.meter.seconds["exchange"] += max(0, unaccounted() - began)
        return result

    def _answer(self, supply: Supply, epoch: int, ids: np.ndarray) -> np.ndarray:
        """These samples as a message; or the fault, for those who asked to raise."""
        try:
            if wire.laid_out_in_advance(supply.fields):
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
