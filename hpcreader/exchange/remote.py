"""What the two exchanges between nodes share: a thread, the replies and the accounts."""

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import TypeVar

from hpcreader.comm import Cluster
from hpcreader.comm.messages import Receiving
from hpcreader.core.buffers import BufferPool
from hpcreader.exchange.base import Exchange, Request
from hpcreader.exchange.progress_loop import ProgressLoop, Transfer
from hpcreader.exchange.reply import Replies
from hpcreader.exchange.supply import Supply
from hpcreader.kernels.buffer import Part
from hpcreader.watchdog.watchdog import Watchdog

T = TypeVar("T")

FETCH_TAGS = range(1, 2**15 - 2, 3)  # each with the two after it; MPI promises no more


class RemoteExchange(Exchange, ABC):
    def __init__(self, supplies: Sequence[Supply], cluster: Cluster, watchdog: Watchdog, threaded: bool) -> None:
        self.supplies, self.other_nodes, self.threaded = supplies, cluster.nodes - 1, threaded
        self._messages = BufferPool()
        self._replies = [Replies(supply, self._messages) for supply in supplies]
        self._tags = itertools.cycle(FETCH_TAGS)  # taken on the consumer's thread, and so in its order
        self._loop = ProgressLoop(watchdog if threaded else None, self._look_out)  # last: its thread starts at once

    def request(self, request: Request) -> Future[list[Part]]:
        return self._loop.submit(self._fetch(next(self._tags), request))

    def finish(self) -> None:
        self._loop.finish()

    def close(self) -> None:
        self._loop.close()
        self._messages.clear()

    @abstractmethod
    def _fetch(self, tag: int, request: Request) -> Transfer[list[Part]]:
        """Get the samples."""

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
