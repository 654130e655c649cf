"""Runs of steps, fetched ahead of the loop and on into the next epoch."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Self

from hpcreader.core.errors import ReaderError
from hpcreader.core.workers import Workers
from hpcreader.exchange.base import Exchange, Request, rows_by_node
from hpcreader.exchange.supply import Supply
from hpcreader.feed.delivery import Delivered, Delivery
from hpcreader.feed.user_steps import UserSteps
from hpcreader.kernels.buffer import BatchBuffer, Part
from hpcreader.order import Fetch, Planner

FETCH_BYTES = 4_800_000  # few Python calls a sample, yet small enough to stay in the CPU's cache
WIDEST_FETCH = 8  # times that
HUGE_STEP = 2**28  # bytes, from which a second step in hand would cost more memory than it is worth


@dataclass(frozen=True)
class PrefetchDepth:
    """How much is fetched at once, and how far ahead. It is the same on every rank."""

    steps_a_fetch: int
    fetches_ahead: int

    @classmethod
    def of(cls, step_size: int, wide: bool, exchange: Exchange) -> Self:
        """A fetch grows with the other nodes, so that a larger job sends no more messages.

        It is `wide` where the cache does not matter: planning and waking threads, or launching kernels, cost more then.
        """
        size = FETCH_BYTES * (WIDEST_FETCH if wide else min(max(1, exchange.other_nodes), WIDEST_FETCH))
        return cls(max(1, size // step_size), (1 if step_size >= HUGE_STEP else 2) * exchange.threaded)


class Prefetcher:
    """What it asks of the exchange depends only on what the loop has taken, never on timing.

    The loop's own thread plans: beside a loop that is busy in Python, each NumPy call of another thread costs 5 ms.
    """

    def __init__(
        self,
        role: int,
        planner: Planner,
        supply: Supply,
        exchange: Exchange,
        user_steps: UserSteps,
        delivery: Delivery,
        depth: PrefetchDepth,
    ) -> None:
        self.planner, self.supply, self.delivery, self.meter = planner, supply, delivery, supply.meter
        self._role, self._exchange, self._depth = role, exchange, depth
        self._user_steps = user_steps if user_steps.any else None
        self._worker = Workers(1, "prefetch")
        self._upcoming: Iterator[Fetch] = iter(())
        self._expected: tuple[int, int] | None = None
        self._queue: deque[tuple[Fetch, Future | None, Future]] = deque()

    def take(self, epoch: int, start: int) -> tuple[Fetch, Delivered]:
        """The fetch that begins at this position, and its columns."""
        if self._expected != (epoch, start):
            self.stop()
            self._upcoming = self.planner.fetches(epoch, start, self._depth.steps_a_fetch)
        self._expected = None  # an interrupt below leaves the queue in doubt
        with self.meter.stage("wait"):  # with no threads, requesting does the work
            while len(self._queue) <= self._depth.fetches_ahead:
                self._request_next()
            fetch, _, ready = self._queue.popleft()
            stop = fetch.steps[-1][2]
            self._expected = (epoch, stop) if stop < self.planner.steps.end else (epoch + 1, 0)
            return fetch, self.delivery.hand_over(ready.result())

    def stop(self) -> None:
        """Drop what was fetched ahead."""
        while self._queue:
            _, remote, ready = self._queue.pop()
            if ready.cancel() and remote and not self._exchange.lock_step:
                remote.cancel()

    def close(self) -> None:
        self._worker.close()
        self.delivery.close()

    def _request_next(self) -> None:
        with self.meter.stage("plan"):
            fetch = next(self._upcoming)
            ids, store, rows, remote = fetch.ids, self.supply.store, None, None
            buffer = (self._user_steps or self.delivery).buffer(len(ids))
            if self._exchange.other_nodes:
                rows_of = {} if store.placement.everything_is_local else rows_by_node(store.owners(ids))
                rows = rows_of.pop(store.cluster.node, ids[:0]) if rows_of else None
                ids = ids if rows is None else ids[rows]
        if self._exchange.other_nodes:
            remote = self._exchange.request(Request(self._role, fetch.epoch, fetch.start, fetch.ids, rows_of, buffer))
        with self.meter.stage("plan"):
            parts = self.supply.parts(fetch.epoch, ids, rows) if len(ids) else iter(())
            try:
                if in_memory := next(parts, None):
                    buffer.add(in_memory)
            except ReaderError:  # the other thread meets it again, so that it is raised at its own step
                parts = self.supply.parts(fetch.epoch, ids, rows)
        self._queue.append((fetch, remote, self._worker.submit(self._make, fetch, buffer, parts, remote)))

    def _make(self, fetch: Fetch, buffer: BatchBuffer, parts: Iterator[Part | None], remote: Future | None) -> Any:
        self.supply.fill(buffer, parts)
        for part in remote.result() if remote else ():
            buffer.add(part)
        if self._user_steps:
            sent, buffer = buffer, self.delivery.buffer(len(fetch.ids))
            if len(fetch.ids):
                buffer.add(self._user_steps.run(fetch.epoch, fetch.ids, sent))
        with self.meter.stage(self.delivery.stage or self.supply.stage):
            return self.delivery.finish(buffer)
