"""Windows of steps, fetched ahead of the consumer and on into the next epoch."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Self

from hpcreader.core.fields import Columns
from hpcreader.core.workers import Workers
from hpcreader.exchange.base import Exchange
from hpcreader.feed.delivery import Delivery
from hpcreader.order import Planner, Window

FETCH_BYTES = 4_800_000  # few Python calls a sample, yet small enough to stay in the CPU's cache
WIDEST_WINDOW = 8  # times that. It grows with the other nodes, so that a larger job sends no more messages
HUGE_STEP = 2**28  # bytes, from which a second step in hand would cost more memory than it is worth


@dataclass(frozen=True)
class PrefetchDepth:
    """How much is fetched at once, and how far ahead. It is the same on every rank."""

    window_steps: int
    windows_ahead: int

    @classmethod
    def of(cls, step_size: int, one_step_each: bool, exchange: Exchange) -> Self:
        window = FETCH_BYTES * min(max(1, exchange.other_nodes), WIDEST_WINDOW)
        ahead = 1 if step_size >= HUGE_STEP else 2
        return cls(1 if one_step_each else max(1, window // step_size), ahead * exchange.threaded)


class Prefetcher:
    """What it asks of the exchange depends only on what the consumer has taken, never on timing.

    The consumer's own thread plans: beside a loop that is busy in Python, each NumPy call of another costs 5 ms.
    """

    def __init__(
        self,
        role: int,
        planner: Planner,
        exchange: Exchange,
        delivery: Delivery,
        complete: Callable[[Columns], Columns] | None,
        reach: PrefetchDepth,
    ) -> None:
        self.planner, self.delivery, self.meter = planner, delivery, exchange.supplies[role].meter
        self._role, self._exchange, self._complete, self._reach = role, exchange, complete, reach
        self._preparer = Workers(int(delivery.has_work or complete is not None), "deliver")
        self._upcoming: Iterator[Window] = iter(())
        self._expected: tuple[int, int] | None = None
        self._queue: deque[tuple[Window, Future[Columns], Future[dict[str, Any]]]] = deque()

    def take(self, epoch: int, start: int) -> tuple[Window, dict[str, Any]]:
        """The window that begins at this position, and its columns."""
        if self._expected != (epoch, start):
            self.stop()
            self._upcoming = self.planner.windows(epoch, start, self._reach.window_steps)
        self._expected = None  # an interrupt below leaves the queue in doubt
        with self.meter.stage("wait"):  # with no threads, requesting does the work
            while len(self._queue) <= self._reach.windows_ahead:
                self._request_next()
            window, _, ready = self._queue.popleft()
            stop = window.steps[-1][2]
            self._expected = (epoch, stop) if stop < self.planner.steps.end else (epoch + 1, 0)
            columns = ready.result()
        self.delivery.hand_over(columns)
        return window, columns

    def stop(self) -> None:
        """Drop what was fetched ahead."""
        while self._queue:
            _, fetched, ready = self._queue.pop()
            if ready is not fetched:
                ready.cancel()
            if not self._exchange.lock_step:
                fetched.cancel()

    def close(self) -> None:
        self._preparer.close()
        self.delivery.pool.clear()

    def _request_next(self) -> None:
        with self.meter.stage("plan"):
            window = next(self._upcoming)
        fetched = self._exchange.request(self._role, window.epoch, window.start, window.ids, self.delivery.pool)
        ready = self._preparer.submit(self._prepare, fetched) if self._preparer.count else fetched
        self._queue.append((window, fetched, ready))

    def _prepare(self, fetched: Future[Columns]) -> dict[str, Any]:
        columns = fetched.result()
        with self.meter.stage(self.delivery.stage):
            return self.delivery.prepare(self._complete(columns) if self._complete else columns)
