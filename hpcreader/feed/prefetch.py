"""Windows of steps, fetched ahead of the consumer and on into the next epoch."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from hpcreader.core.fields import Columns
from hpcreader.core.workers import Workers
from hpcreader.feed.delivery import Delivery
from hpcreader.order import Plan, Planner
from hpcreader.store.exchange import Exchange

WINDOWS_AHEAD = 2

Window = tuple[Plan, dict[str, Any]]


class Prefetcher:
    """What it asks of the exchange depends only on what the consumer has taken, never on timing."""

    def __init__(
        self,
        role: int,
        planner: Planner,
        exchange: Exchange,
        delivery: Delivery,
        complete: Callable[[Columns], Columns],
        window_steps: int,
    ) -> None:
        self.planner, self.delivery, self.meter = planner, delivery, exchange.supplies[role].meter
        self._role, self._exchange, self._complete, self._window_steps = role, exchange, complete, window_steps
        self._ahead = WINDOWS_AHEAD if exchange.workers.count else 0
        self._preparer = Workers(int(delivery.has_work), "deliver")
        self._queue: deque[tuple[tuple[int, int], Future[Window], Future[Window]]] = deque()

    def take(self, epoch: int, start: int) -> Window:
        """The window that begins at this position."""
        if self._queue and self._queue[0][0] != (epoch, start):
            self._discard()
        with self.meter.stage("wait"):  # with no threads, submitting does the work
            while len(self._queue) <= self._ahead:
                self._submit(self._following(*self._queue[-1][0]) if self._queue else (epoch, start))
            *_, ready = self._queue.popleft()
            plan, window = ready.result()
        self.delivery.hand_over(window)
        return plan, window

    def stop(self) -> None:
        self._discard()

    def close(self) -> None:
        self._preparer.close()
        self.delivery.pool.clear()

    def _following(self, epoch: int, start: int) -> tuple[int, int]:
        stop = self.planner.steps.after(start, self._window_steps)
        return (epoch, stop) if stop < self.planner.steps.end else (epoch + 1, 0)

    def _submit(self, place: tuple[int, int]) -> None:
        fetched = self._exchange.workers.submit(self._fetch, *place)
        ready = self._preparer.submit(self._prepare, fetched) if self.delivery.has_work else fetched
        self._queue.append((place, fetched, ready))

    def _discard(self) -> None:
        while self._queue:
            _, fetched, ready = self._queue.pop()
            if ready is not fetched:
                ready.cancel()
            if not self._exchange.lock_step:
                fetched.cancel()

    def _fetch(self, epoch: int, start: int) -> Window:
        with self.meter.stage("plan"):
            plan = self.planner.window(epoch, start, self._window_steps)
        return plan, self._complete(self._exchange.fetch(self._role, epoch, start, plan.ids, self.delivery.pool))

    def _prepare(self, fetched: Future[Window]) -> Window:
        plan, columns = fetched.result()
        with self.meter.stage(self.delivery.stage):
            return plan, self.delivery.prepare(columns)
