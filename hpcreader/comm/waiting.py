"""Waiting without burning a core, as MPI's blocking calls do."""

import os
import time
from collections.abc import Callable, Generator
from typing import Generic, TypeVar

T = TypeVar("T")

SPIN = 0.0005  # seconds without news before the first sleep
LONGEST_SLEEP = 0.005
BUSY_POLL = 0.00002  # CPU seconds; a poll that takes longer has moved some bytes


class Pace:
    """Polls follow each other at once while there is news, and ever more slowly when there is none."""

    def __init__(self, sleep: Callable[[float], None] = time.sleep) -> None:
        self._sleep = sleep
        self.news()

    def news(self) -> None:
        self._quiet_since, self._polled = time.monotonic(), time.thread_time()

    def pause(self, transferring: bool = False) -> None:
        """Over TCP a message moves only while both ends poll, and MPI does not say that it is moving."""
        if transferring and time.thread_time() - self._polled > BUSY_POLL:
            return self.news()
        quiet = time.monotonic() - self._quiet_since
        if quiet < SPIN:
            os.sched_yield()
        else:
            self._sleep(min(LONGEST_SLEEP, quiet / 16))
        self._polled = time.thread_time()


def wait_until(done: Callable[[], object]) -> None:
    pace = Pace()
    while not done():
        pace.pause()


class Stepping(Generic[T]):
    """Work that yields whenever it has to wait. Each call of `done` takes it a step further, until it has a result."""

    result: T

    def __init__(self, work: Generator[object, None, T]) -> None:
        self._work, self.finished = work, False

    def done(self) -> bool:
        try:
            if not self.finished:
                next(self._work)
        except StopIteration as stop:
            self.result, self.finished = stop.value, True
        return self.finished

    def wait(self) -> T:
        wait_until(self.done)
        return self.result
