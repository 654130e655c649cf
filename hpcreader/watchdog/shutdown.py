"""Closing exactly once, however the script ends, without leaving other ranks waiting for ever."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from functools import cache

from hpcreader.comm.abort import end_job_on_error
from hpcreader.comm.cluster import Cluster
from hpcreader.core.errors import ClusterError
from hpcreader.watchdog.departure import Departure
from hpcreader.watchdog.watchdog import Watchdog

_unclosed: dict["Shutdown", None] = {}  # in the order of opening


class Shutdown:
    """`shut_down` is collective. `progress` gives the epochs done of each role, with a fraction in mid-pass."""

    def __init__(
        self, cluster: Cluster, watchdog: Watchdog, shut_down: Callable[[], None], progress: Callable[[], list[float]]
    ) -> None:
        self.begun = False
        self._cluster = cluster
        self._shut_down: Callable[[], None] | None = shut_down
        self._departure = Departure(cluster.rank, watchdog.heartbeat, progress)
        self._cause: str | None = None
        self._process, self._lock = os.getpid(), threading.Lock()
        atexit.register(self._at_exit)
        if cluster.size > 1:
            watchdog.checks.append(self._departure)
            _close_at_finalize()
            _unclosed[self] = None

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        self.begun = True
        with self._lock:
            shut_down, self._shut_down = self._shut_down, None
            if shut_down is None:
                return
            try:
                shut_down()
            except BaseException as error:
                self._cause = f"failed to close ({str(error) or repr(error)})"
                self._shut_down = self._fail_again if self._cluster.size > 1 else None
                raise
            _unclosed.pop(self, None)
            atexit.unregister(self._at_exit)  # last, or the script could finalize MPI under a closing thread

    def abandon(self, error: BaseException) -> None:
        """Leave with an exception, and so with no blocking call. The script may yet catch it and go on."""
        self.begun = True
        self._cause = f"left `with hpcreader.open(...)` by {error!r}"
        self._departure.failed = isinstance(error, SystemExit) and bool(error.code)
        if self._cluster.threads_may_call_mpi and os.getpid() == self._process:
            threading.Thread(target=self._close_unseen, name="hpcreader-close", daemon=True).start()

    def _close_unseen(self) -> None:
        why = self._cause or self._departure.how
        with end_job_on_error():
            try:
                self.close()
            except ClusterError as error:  # which may end the job before the script can say why it left
                raise ClusterError(f"rank {self._cluster.rank} {why}, and then: {error}") from None

    def _at_exit(self) -> None:
        if uncaught := getattr(sys, "last_value", None):  # and the script has replaced our excepthook
            self._cause, self._departure.failed = f"failed with {uncaught!r}", True
        self._leave("exited")

    def _leave(self, how: str) -> None:
        self._departure.how = self._cause or f"{how} without closing the reader"
        self._close_unseen()

    def _fail_again(self) -> None:
        raise ClusterError(f"rank {self._cluster.rank} {self._cause}")


@cache
def _close_at_finalize() -> None:
    """MPI deletes COMM_SELF's attributes as it starts to finalize, which a script may ask for at any time.

    The attribute is never deleted otherwise: a closing thread would then need the GIL while it held MPI's own lock.
    """
    from mpi4py import MPI

    def close_all(*_: object) -> None:
        for ending in reversed(list(_unclosed)):
            ending._leave("called MPI.Finalize")

    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=close_all), True)
