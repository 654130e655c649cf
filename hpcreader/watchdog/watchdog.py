"""The watchdog ends the job when the library's own work, or a peer, is stuck. Time in the user's code never counts."""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable

from hpcreader.comm.abort import end_job, end_job_on_error
from hpcreader.comm.cluster import Cluster
from hpcreader.core.log import log
from hpcreader.watchdog.heartbeat import Heartbeat
from hpcreader.watchdog.neighbour import Neighbour
from hpcreader.watchdog.sentinel import count_wakeups
from hpcreader.watchdog.stage_board import StageBoard

TICK = 0.5  # seconds, or a tenth of the timeout
WARN_AFTER = 60.0  # seconds, or a third of the timeout

#: Given the seconds since it was last called, says why the job must end, if it must.
Check = Callable[[float], str | None]


class Watchdog:
    """Its thread runs each of the `checks` at every tick. Making one is collective."""

    def __init__(self, cluster: Cluster, timeout: float) -> None:
        self._rank, self.timeout = cluster.rank, timeout
        self._tick, self._warn_after = min(TICK, timeout / 10), min(WARN_AFTER, timeout / 3)
        self._quiet_for = 0.0  # many threads get stuck at once, and one warning will do
        self.heartbeat, neighbour = Heartbeat(cluster, timeout, self._tick), Neighbour(cluster, timeout)
        unseen = cluster.size > 1 and not (self.heartbeat.beats and cluster.peers.can_kill) and not neighbour.sees_me
        self.running = cluster.agree(lambda: StageBoard(self._rank, self._tick, self._warn_after, timeout, unseen))
        self.checks: list[Check] = [self._stuck, neighbour, self.heartbeat]
        if cluster.size > 1:
            self.checks.append(lambda _: cluster.peers.listen())
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="hpcreader-watchdog", daemon=True)
        self._thread.start()

    def watch_loop(self, thread: threading.Thread, turns: Callable[[], int]) -> None:
        """Outside stages, which have their own limit, this thread must keep taking turns, or queuing for the GIL."""
        last, still_for = None, 0.0

        def check(elapsed: float) -> str | None:
            nonlocal last, still_for
            if not thread.is_alive():
                return None
            try:
                before, last = last, (turns(), count_wakeups(os.getpid(), thread.native_id or 0))
            except OSError:  # the thread has just ended, or the script has used up the descriptors for a moment
                return None
            still_for = still_for + elapsed if last == before and not self.running else 0
            what = f"rank {self._rank}'s thread {thread.name} has stood still for {still_for:.0f} s (stall_timeout)"
            return _stalled(what, thread.ident or 0) if still_for > self.timeout else None

        self.checks.append(check)

    def close(self) -> None:
        self._stopped.set()
        self._thread.join()
        self.checks.clear()
        self.running.close()
        self.heartbeat.close()

    def _watch(self) -> None:
        last = time.monotonic()
        with end_job_on_error():
            while not self._stopped.wait(self._tick):
                now = time.monotonic()
                elapsed, last = min(now - last, 4 * self._tick), now  # time spent suspended is no stall
                self.running.beat()
                for check in self.checks:
                    if fault := check(elapsed):
                        log.error("%s\nEnding the job.", fault)
                        end_job()

    def _stuck(self, elapsed: float) -> str | None:
        self._quiet_for -= elapsed
        for thread, stage in self.running.copy().items():
            age, stage.age = stage.age, stage.age + elapsed  # from when it was first seen, so never too high
            if stage.describe and (age > self.timeout or (age > self._warn_after and self._quiet_for <= 0)):
                what = f'rank {self._rank} has been in stage "{stage.name}" for {age:.0f} s: {stage.describe()}'
                if age > self.timeout:
                    return _stalled(what, thread)
                self._quiet_for = self.timeout
                log.warning("warning: %s; the job ends at %g s (stall_timeout)", what, self.timeout)
        return None


def _stalled(what: str, thread: int) -> str:
    stack = "".join(traceback.format_stack(sys._current_frames().get(thread)))
    return f"stalled: {what}\nThe stuck thread:\n{stack.rstrip()}"
