"""Each rank keeps an eye on one other: is it alive, and is it still reading?"""

import os
from typing import TYPE_CHECKING

import numpy as np
import psutil

from hpcreader.cluster.cluster import Cluster
from hpcreader.cluster.waiting import wait_until

if TYPE_CHECKING:
    from mpi4py import MPI

GONE_FOR = 3.0  # seconds; a peer that has closed may be gone a moment before this rank has
LAST_BEAT = -1


class Pulse:
    """Within a node ranks look at the next one's process. Between nodes, first ranks pass heartbeats round a ring."""

    def __init__(self, cluster: Cluster) -> None:
        self._local_rank = cluster.local_rank
        self._reading = cluster.node_array((cluster.local_size,), np.int64)  # a bit a role
        self._reading_elsewhere = 0
        self._unwell_for = self._silent_for = 0.0

        namespace = os.stat("/proc/self/ns/pid").st_ino
        peers = cluster.gather_on_node((cluster.rank, os.getpid(), namespace))
        self._neighbour_rank, process, its_namespace = peers[(cluster.local_rank + 1) % cluster.local_size]
        self._neighbour = psutil.Process(process) if len(peers) > 1 and its_namespace == namespace else None

        self._ring: MPI.Intracomm | None = None
        self._beats: list[MPI.Request] = []
        if cluster.nodes > 1 and cluster.threads_may_call_mpi:
            ring = cluster.split(min(cluster.local_rank, 1))
            self._ring = ring if cluster.local_rank == 0 else None
            self._before, self._next = (cluster.node - 1) % cluster.nodes, (cluster.node + 1) % cluster.nodes
            self._rank_before = int(np.flatnonzero(cluster.node_of == self._before)[0])
        self._ring_ended = False

    def set_reading(self, roles: int) -> None:
        self._reading[self._local_rank] = roles

    def others_reading(self) -> int:
        """The roles that are in mid-pass on other ranks within sight."""
        return int(np.bitwise_or.reduce(np.delete(self._reading, self._local_rank))) | self._reading_elsewhere

    def check(self, elapsed: float, timeout: float) -> str | None:
        """Call regularly. What is wrong with a peer, if anything."""
        if self._neighbour is not None:
            try:
                status = self._neighbour.status()
            except psutil.NoSuchProcess:
                status = psutil.STATUS_ZOMBIE
            limit = {psutil.STATUS_STOPPED: timeout, psutil.STATUS_ZOMBIE: GONE_FOR}.get(status)
            self._unwell_for = self._unwell_for + elapsed if limit else 0
            if limit and self._unwell_for > limit:
                state = "stopped by a signal" if status == psutil.STATUS_STOPPED else "dead"
                return f"rank {self._neighbour_rank} has been {state} for {self._unwell_for:.0f} s"
        if self._ring is not None:
            self._beat(int(np.bitwise_or.reduce(self._reading)))
            self._silent_for = 0 if self._listen() else self._silent_for + elapsed
            if self._silent_for > timeout:
                return (
                    f"rank {self._rank_before} has been silent for {self._silent_for:.0f} s (stall_timeout): it is "
                    "stopped or dead, its node is cut off, or one call has held its GIL for all that time"
                )
        return None

    def close(self) -> None:
        """Leave no heartbeat in flight."""
        if self._ring is not None:
            self._beat(LAST_BEAT)
            wait_until(lambda: self._listen() and self._ring_ended and all(beat.Test() for beat in self._beats))

    def _beat(self, value: int) -> None:
        assert self._ring
        self._beats = [beat for beat in self._beats if not beat.Test()]
        self._beats.append(self._ring.Isend(np.array([value]), self._next))

    def _listen(self) -> bool:
        assert self._ring
        heard, value = self._ring_ended, np.zeros(1, np.int64)
        # A probe that finds nothing may be the very call that brings a message in.
        while message := self._ring.Improbe(self._before) or self._ring.Improbe(self._before):
            message.Recv(value)
            heard, self._ring_ended, self._reading_elsewhere = True, value[0] == LAST_BEAT, max(0, int(value[0]))
        return heard
