"""Within a node, each rank keeps an eye on the next one's process."""

import os

import psutil

from hpcreader.comm.cluster import Cluster

GONE_FOR = 3.0  # seconds; a peer that has closed may be gone a moment before this rank has


class Neighbour:
    """This check notices that the next rank is dead or stopped. Making one is collective over the node."""

    def __init__(self, cluster: Cluster, timeout: float) -> None:
        self._timeout, self._unwell_for = timeout, 0.0
        namespace = os.stat("/proc/self/ns/pid").st_ino
        peers = cluster.gather_on_node((cluster.rank, os.getpid(), namespace))
        self._rank, process, its_namespace = peers[(cluster.local_rank + 1) % cluster.local_size]
        self._process = process if len(peers) > 1 and its_namespace == namespace else None
        #: Whether the rank before this one can see what state this one is in.
        self.sees_me = cluster.gather_on_node(self._status() is not None)[cluster.local_rank - 1]

    def __call__(self, elapsed: float) -> str | None:
        status = self._status()
        limit = {psutil.STATUS_STOPPED: self._timeout, psutil.STATUS_ZOMBIE: GONE_FOR}.get(status)  # type: ignore[arg-type]
        self._unwell_for = self._unwell_for + elapsed if limit else 0
        if limit and self._unwell_for > limit:
            state = "stopped by a signal" if status == psutil.STATUS_STOPPED else "dead"
            return f"rank {self._rank} has been {state} for {self._unwell_for:.0f} s"
        return None

    def _status(self) -> str | None:
        if self._process is None:
            return None
        try:
            return psutil.Process(self._process).status()
        except (psutil.Error, OSError):  # it is gone, or `hidepid` hides it, or the descriptors are used up for now
            return None if _exists(self._process) else psutil.STATUS_ZOMBIE


def _exists(process: int) -> bool:
    """psutil's own test looks in /proc."""
    try:
        os.kill(process, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
