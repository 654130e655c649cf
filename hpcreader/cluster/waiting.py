"""Waiting without burning a core, as MPI's blocking calls do."""

import time
from collections.abc import Callable

LONGEST_SLEEP = 0.005
SHORTEST_SLEEP = 0.00002


def pause(idle_since: float) -> None:
    """Sleep for a small part of the time already spent waiting."""
    time.sleep(min(LONGEST_SLEEP, max(SHORTEST_SLEEP, (time.monotonic() - idle_since) / 16)))


def wait_until(done: Callable[[], object]) -> None:
    start = time.monotonic()
    while not done():
        pause(start)
