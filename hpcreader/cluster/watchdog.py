"""Ends the job when the library's own work, or a peer, is stuck. Time in the user's code never counts."""

import faulthandler
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hpcreader.cluster.cluster import Cluster
from hpcreader.cluster.failing import end_job
from hpcreader.cluster.pulse import Pulse
from hpcreader.core.log import log
from hpcreader.core.meter import Running

EXIT_GRACE = 5.0  # seconds for the other ranks to leave too
WARN_AFTER = 60.0  # or a third of the timeout


class Watchdog:
    def __init__(self, cluster: Cluster, timeout: float) -> None:
        self.timeout = timeout
        self.running: Running = {}
        self.pulse = Pulse(cluster)
        self._rank = cluster.rank
        self._left_early: Callable[[], str | None] = lambda: None
        self._left_for = 0.0
        self._backstops = 0
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="hpcreader-watchdog", daemon=True)
        self._thread.start()

    def leaving(self, left_early: Callable[[], str | None]) -> None:
        """This process is exiting. End the job if `left_early` goes on giving a reason."""
        self._left_early = left_early

    @contextmanager
    def backstop(self) -> Iterator[None]:
        """Around calls that may hang with the GIL held, as HDF5's do, which would stop this watchdog too."""
        self._rearm(+1)
        try:
            yield
        finally:
            self._rearm(-1)

    def close(self) -> None:
        self._stopped.set()
        self._thread.join()
        self.pulse.close()

    def _rearm(self, change: int) -> None:
        with self._lock:
            self._backstops += change
            if self._backstops:
                faulthandler.dump_traceback_later(self.timeout + 3, exit=True, file=2)
            elif change:
                faulthandler.cancel_dump_traceback_later()

    def _watch(self) -> None:
        last = time.monotonic()
        while not self._stopped.wait(tick := min(0.5, self.timeout / 10)):
            now = time.monotonic()
            elapsed, last = min(now - last, 4 * tick), now  # time spent suspended is no stall
            self._rearm(0)
            if fault := self._stuck(elapsed) or self.pulse.check(elapsed, self.timeout) or self._overstayed(elapsed):
                log.error("%s\nEnding the job.", fault)
                end_job()

    def _stuck(self, elapsed: float) -> str | None:
        warn_after = min(WARN_AFTER, self.timeout / 3)
        for thread, stage in self.running.copy().items():
            before, stage.age = stage.age, stage.age + elapsed
            if stage.describe and (stage.age > self.timeout + elapsed or before <= warn_after < stage.age):
                what = f'rank {self._rank} has been in stage "{stage.name}" for {stage.age:.0f} s: {stage.describe()}'
                if before > warn_after:
                    stack = "".join(traceback.format_stack(sys._current_frames().get(thread)))
                    return f"stalled: {what}\nThe stuck thread:\n{stack.rstrip()}"
                log.warning("warning: %s; the job ends at %g s (stall_timeout)", what, self.timeout)
        return None

    def _overstayed(self, elapsed: float) -> str | None:
        reason = self._left_early()
        self._left_for = self._left_for + elapsed if reason else 0
        return f"rank {self._rank} {reason}" if self._left_for > EXIT_GRACE else None
