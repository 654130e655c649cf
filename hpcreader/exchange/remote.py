"""What the two exchanges between nodes share: a thread, the replies and the accounts."""

import itertools
import time
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import TypeVar

import numpy as np

from hpcreader.comm import Cluster
from hpcreader.comm.messages import Receiving
from hpcreader.core.buffers import BufferPool
from hpcreader.core.fields import Columns
from hpcreader.exchange.base import Exchange, Supply
from hpcreader.exchange.progress_loop import ProgressLoop, Transfer
from hpcreader.exchange.reply import Replies
from hpcreader.watchdog.watchdog import Watchdog

T = TypeVar("T")

WINDOW_TAGS = range(1, 2**15 - 2, 3)  # each with the two after it; MPI promises no more
FEW_NODES = 4


class RemoteExchange(Exchange):
    def __init__(self, supplies: Sequence[Supply], cluster: Cluster, watchdog: Watchdog, threaded: bool) -> None:
        super().__init__(supplies, cluster.nodes - 1, threaded)
        self._messages = BufferPool()
        self._replies = [Replies(supply, self._messages) for supply in supplies]
        self._tags = itertools.cycle(WINDOW_TAGS)  # taken on the consumer's thread, and so in its order
        self._loop = ProgressLoop(watchdog if threaded else None, self._look_out)  # last: its thread starts at once

    def request(self, role: int, epoch: int, start: int, ids: np.ndarray, pool: BufferPool) -> Future[Columns]:
        return self._loop.submit(self._fetch(next(self._tags), role, epoch, start, ids, pool))

    def finish(self) -> None:
        self._loop.finish()

    def close(self) -> None:
        self._loop.close()
        self._messages.clear()

    @abstractmethod
    def _fetch(
        self, tag: int, role: int, epoch: int, start: int, ids: np.ndarray, pool: BufferPool
    ) -> Transfer[Columns]:
        """Get one window."""

    def _look_out(self) -> Transfer[None] | None:
        """Work that another rank has asked for."""
        return None

    def _timed(self, supply: Supply, waiting: Transfer[T]) -> Transfer[T]:
        """The thread runs other transfers meanwhile, whose time is their own."""

        def unaccounted() -> float:
            meters = (each.meter.seconds.copy() for each in self.supplies)
            return time.perf_counter() - sum(sum(seconds.values()) - seconds["wait"] for seconds in meters)

        began = unaccounted()
        result = yield from waiting
        supply.meter.seconds["exchange"] += max(0, unaccounted() - began)
        return result

    @staticmethod
    def _count(supply: Supply, received: Iterable[Receiving]) -> None:
        for receiving in received:
            supply.meter.counts["messages"] += 1
            supply.meter.counts["bytes_received"] += receiving.size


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
