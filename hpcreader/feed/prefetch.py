"""Runs of steps, fetched ahead of the loop and on into the next epoch."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Self

from hpcreader.exchange.base import Exchange
from hpcreader.feed.delivery import Delivered
from hpcreader.feed.fetcher import Fetcher, Underway
from hpcreader.order import Fetch, Planner

FETCH_BYTES = 4_800_000  # few Python calls a sample, yet small enough to stay in the CPU's cache
WIDEST_FETCH = 8  # times that
PLANNED_AT_ONCE = 1024  # samples, which repay a millisecond's planning
HUGE_STEP = 2**28  # bytes, from which a second step in hand would cost more memory than it is worth


@dataclass(frozen=True)
class PrefetchDepth:
    """How much is fetched at once, and how far ahead. It is the same on every rank."""

    steps_a_fetch: int
    fetches_ahead: int
    gradual: bool = False  # the first fetches are small, so that the first batch comes soon

    @classmethod
    def of(
        cls, sample_size: int, batch: int, supplies: int, exchange: Exchange, wide: bool, planned: bool, gradual: bool
    ) -> Self:
        """A fetch grows with the supplies and the other nodes, so that a larger mix or job costs no more calls.

        It is `wide` where the cache does not matter, since waking threads or launching kernels costs more. It is wider
        still where transforms are `planned` over samples that are ready, since that planning is all the Python left.
        """
        usual = FETCH_BYTES * (WIDEST_FETCH if wide else min(supplies * max(1, exchange.other_nodes), WIDEST_FETCH))
        size = max(usual, min(PLANNED_AT_ONCE * sample_size, int(4.1 * usual)) * planned)
        steps = max(1, size // (sample_size * batch))
        ahead = 1 if sample_size * batch >= HUGE_STEP or (size > usual and steps > 1) else 2
        return cls(steps, ahead * exchange.threaded, gradual or size > usual)


class Prefetcher:
    """What it asks of the exchange depends only on what the loop has taken, never on timing."""

    def __init__(self, fetcher: Fetcher, planner: Planner, depth: PrefetchDepth) -> None:
        self.fetcher, self.planner, self._depth, self._meter = fetcher, planner, depth, fetcher.supply.meter
        self._upcoming: Iterator[Fetch] = iter(())
        self._expected: tuple[int, int] | None = None
        self._queue: deque[Underway] = deque()

    def take(self, epoch: int, start: int, pass_start: int) -> tuple[Fetch, Delivered]:
        """The fetch that has the step at this position, and its columns.

        A pass's first step may prove to be only a look by this rank. In lock step it therefore comes by itself, and the
        next fetch may have it again.
        """
        if self.fetcher.exchange.lock_step and self.fetcher.exchange.serves_any:
            if start == pass_start:
                with self._meter.stage("wait"):
                    fetch = next(self.planner.plan(epoch, start, 1).fetches(1))
                    return self._awaited(self.fetcher.start(fetch, together=False))
            if start == self.planner.steps.of(epoch).after(pass_start, 1) and self._expected == (epoch, pass_start):
                start = pass_start  # which is under way already
        if self._expected != (epoch, start):
            self.stop()
            self._upcoming = self.planner.fetches(epoch, start, self._depth.steps_a_fetch, self._depth.gradual)
        self._expected = None  # an interrupt below leaves the queue in doubt
        with self._meter.stage("wait"):
            self._top_up(self._queue, self._upcoming, together=True)
            underway = self._queue.popleft()
            stop = underway.fetch.steps[-1][2]
            self._expected = (epoch, stop) if stop < self.planner.steps.of(epoch).end else (epoch + 1, 0)
            return self._awaited(underway)

    def alone(self, planner: Planner, epoch: int) -> Iterator[tuple[Fetch, Delivered]]:
        """All of another planner's epoch, beside whatever pass is under way."""
        queue: deque[Underway] = deque()
        upcoming = takewhile(lambda fetch: fetch.epoch == epoch, planner.fetches(epoch, 0, self._depth.steps_a_fetch))
        try:
            while self._top_up(queue, upcoming, together=False):
                with self._meter.stage("wait"):
                    taken = self._awaited(queue.popleft())
                yield taken
        finally:
            for underway in queue:
                underway.cancel()

    def stop(self) -> None:
        """Drop what was fetched ahead."""
        while self._queue:
            self._queue.pop().cancel()

    def close(self) -> None:
        self.fetcher.close()

    def _top_up(self, queue: deque[Underway], upcoming: Iterator[Fetch], together: bool) -> int:
        while len(queue) <= self._depth.fetches_ahead:
            with self._meter.stage("plan"):
                fetch = next(upcoming, None)
            if fetch is None:
                break
            queue.append(self.fetcher.start(fetch, together))
        return len(queue)

    def _awaited(self, underway: Underway) -> tuple[Fetch, Delivered]:
        return underway.fetch, self.fetcher.hand_over(underway)
