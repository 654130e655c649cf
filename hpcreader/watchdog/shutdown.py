"""Closing one reader exactly once, however the script leaves it."""

import os
import threading
from collections.abc import Callable
from enum import IntEnum

from hpcreader.comm.abort import end_job_on_error
from hpcreader.comm.channel import Gathering
from hpcreader.comm.cluster import Cluster
from hpcreader.comm.waiting import wait_until
from hpcreader.core.errors import ClusterError
from hpcreader.watchdog.departure import Departure, Progress
from hpcreader.watchdog.pass_watch import PassWatch
from hpcreader.watchdog.passes import UNKNOWN
from hpcreader.watchdog.script import waiting_for
from hpcreader.watchdog.watchdog import Watchdog

BRIEFLY = 2.0  # seconds that the garbage collector waits for a reader to close

_unfinished: dict["Shutdown", None] = {}  # in the order of opening
os.register_at_fork(after_in_child=_unfinished.clear)


def unfinished() -> list["Shutdown"]:
    """Return this process's readers that have anything left to free, the newest first."""
    return list(_unfinished)[::-1]


class Manner(IntEnum):
    """How a rank has left a reader."""

    CLOSE = 0
    EXCEPTION = 1
    EXIT = 2


class Shutdown:
    """Making one is collective, and so are both the steps of closing.

    `stop_reading` serves the other ranks until they stop too, and frees the store. `stop_watching` follows at once if
    all the ranks left in the same manner. Otherwise one of them may be about to exit while the others wait for it, so
    the watchdog stays until `finish`.
    """

    def __init__(
        self,
        cluster: Cluster,
        watchdog: Watchdog,
        progress: Callable[[], Progress],
        stop_reading: Callable[[], None],
        stop_watching: Callable[[], None],
        passes: PassWatch,
        calls: Callable[[], int] = lambda: UNKNOWN,
    ) -> None:
        self.group, self.number = cluster.group, next(cluster.group.reader_numbers)
        self._cluster, self._channel = cluster, cluster.channel()
        self._stop_reading: Callable[[], None] | None = stop_reading
        self._stop_watching, self._passes = stop_watching, passes
        self._departure = Departure(cluster, watchdog.heartbeat, watchdog.timeout, progress, calls)
        self._manner = Manner.CLOSE
        self._manners: Gathering | None = None  # each rank's, and whether it has already begun to close
        self._closer: threading.Thread | None = None
        self._failure: str | None = None
        self._process, self._lock, self._announcing = os.getpid(), threading.Lock(), threading.Lock()
        _unfinished[self] = None
        if cluster.size > 1:
            watchdog.checks += [self._departure, passes]

    @property
    def begun(self) -> bool:
        """Whether the script has left the reader."""
        return self._departure.how is not None

    def close(self) -> None:
        if os.getpid() == self._process:
            self._leave("closed the reader", Manner.CLOSE)
            self._departure.in_close = threading.current_thread() is threading.main_thread()
            try:
                with waiting_for(self.group, self._departure.some_are_not_closing):
                    self._close()
            finally:
                self._departure.in_close = False

    def abandon(self, error: BaseException) -> None:
        """Leave by an exception, and so with no call that waits. The script may yet catch it and go on."""
        if self._leave(f"left `with hpcreader.open(...)` by {error!r}", Manner.EXCEPTION):
            self._close_in_background()

    def drop(self) -> None:
        """Leave a reader that is garbage. This may run anywhere, even under a lock that closing needs."""
        if self._leave("dropped the reader without closing it", Manner.CLOSE):
            self._close_in_background()
            if self._closer and self._cluster.size == 1:
                self._closer.join(BRIEFLY)

    def exit(self, how: str, threaded: bool) -> None:
        """Leave because the process is ending. It does not wait, since the others may close another reader first."""
        if self._leave(f"{how} without closing the reader", Manner.EXIT) and threaded and self._cluster.size > 1:
            self._close_in_background()
        self._departure.exited = True

    def close_if_awaited(self) -> None:
        """Where no thread may close the reader, poll this: it closes once all have left and one waits in `close`."""
        if self.begun and self._closer is None and not self._departure.closing:
            manners = self._announce(closing=False)
            if manners.done() and manners.rows[:, 1].any():
                self.close_or_end_job()

    def close_or_end_job(self) -> None:
        """Close where no caller would see a failure."""
        with end_job_on_error():
            try:
                self._close()
            except ClusterError as error:  # which may end the job before the script can say why it left
                raise ClusterError(f"rank {self._cluster.rank} {self._departure.how}, and then: {error}") from None

    def finish(self) -> None:
        """Free all that is left. Every rank must have left the reader, and call this."""
        self.close_or_end_job()
        with self._lock:
            self._stop_watchdog()
        if self._closer:
            self._closer.join()

    def _leave(self, how: str, manner: Manner) -> bool:
        """Return whether the reader was in use until now."""
        if self.begun or os.getpid() != self._process:
            return False
        self._manner, self._departure.how = manner, how
        return True

    def _close_in_background(self) -> None:
        if self._cluster.allows_threads:
            self._closer = threading.Thread(target=self.close_or_end_job, name="hpcreader-close", daemon=True)
            try:
                self._closer.start()
            except RuntimeError:  # some versions of Python start no thread while they exit
                self._closer = None

    def _announce(self, closing: bool) -> Gathering:
        with self._announcing:
            self._manners = self._manners or self._channel.start_gathering(self._manner, closing)
            return self._manners

    def _close(self) -> None:
        with self._lock:
            if self._failure:
                raise ClusterError(self._failure)
            stop_reading, self._stop_reading = self._stop_reading, None
            if stop_reading is None:
                return
            self._departure.closing = True
            try:
                manners = self._announce(closing=True)
                stop_reading()
                wait_until(manners.done)
                fault = self._passes.close()
                if (manners.rows[:, 0] == self._manner).all():
                    self._stop_watchdog()
            except BaseException as error:
                if self._cluster.size > 1:
                    self._failure = f"rank {self._cluster.rank} failed to close ({str(error) or repr(error)})"
                raise
            if fault and Manner.EXCEPTION not in manners.rows[:, 0]:  # which is the cause, and must not be hidden
                misuse = ClusterError(fault)
                misuse.agreed_rank = self._cluster.rank
                raise misuse

    def _stop_watchdog(self) -> None:
        if self in _unfinished:
            self._stop_watching()
            del _unfinished[self]  # last, or the script could finalize MPI under a closing thread
