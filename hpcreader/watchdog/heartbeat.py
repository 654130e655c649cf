"""Each rank keeps an eye on one other, to see that it is alive, and tells those nearby what it is doing."""

import os
from typing import TYPE_CHECKING

import numpy as np
import psutil

from hpcreader.comm.cluster import Cluster
from hpcreader.comm.messages import arrived
from hpcreader.comm.waiting import wait_until

if TYPE_CHECKING:
    from mpi4py import MPI

GONE_FOR = 3.0  # seconds; a peer that has closed may be gone a moment before this rank has
NEWS = 16  # numbers that a rank may tell


class Heartbeat:
    """Within a node ranks look at the next one's process. Between nodes, first ranks pass heartbeats round a ring."""

    def __init__(self, cluster: Cluster, timeout: float) -> None:
        self._timeout, self._local_rank = timeout, cluster.local_rank
        self._news = cluster.node_array((cluster.local_size, NEWS), np.float64)
        self._news_from_before = np.zeros((0, NEWS))
        self._unwell_for = self._silent_for = 0.0

        namespace = os.stat("/proc/self/ns/pid").st_ino
        peers = cluster.gather_on_node((cluster.rank, os.getpid(), namespace))
        after, before = (peers[(cluster.local_rank + step) % cluster.local_size] for step in (1, -1))
        self._neighbour_rank = after[0]
        self._neighbour = psutil.Process(after[1]) if len(peers) > 1 and after[2] == namespace else None

        self._ring: MPI.Intracomm | None = None
        self._beats: list[MPI.Request] = []
        if cluster.nodes > 1 and cluster.threads_may_call_mpi:
            ring = cluster.split(min(cluster.local_rank, 1))
            self._ring = ring if cluster.local_rank == 0 else None
            node_before, self._next = (cluster.node - 1) % cluster.nodes, (cluster.node + 1) % cluster.nodes
            self._rank_before = int(np.flatnonzero(cluster.node_of == node_before)[0])
        self._ring_ended = False
        #: No peer would notice if this rank were stopped.
        self.unseen = cluster.size > 1 and self._ring is None and (len(peers) == 1 or before[2] != namespace)

    def tell(self, news: list[float]) -> None:
        self._news[self._local_rank, : len(news)] = news[:NEWS]

    def news(self) -> np.ndarray:
        """A row from each other rank of this node and, for a node's first rank, from each of the node before."""
        return np.concatenate([np.delete(self._news, self._local_rank, 0), self._news_from_before])

    def check(self, elapsed: float) -> str | None:
        """Call regularly. What is wrong with a peer, if anything."""
        status = self._neighbour_status()
        limit = {psutil.STATUS_STOPPED: self._timeout, psutil.STATUS_ZOMBIE: GONE_FOR}.get(status)  # type: ignore[arg-type]
        self._unwell_for = self._unwell_for + elapsed if limit else 0
        if limit and self._unwell_for > limit:
            state = "stopped by a signal" if status == psutil.STATUS_STOPPED else "dead"
            return f"rank {self._neighbour_rank} has been {state} for {self._unwell_for:.0f} s"
        if self._ring is not None:
            self._beat(self._news.copy())
            self._silent_for = 0 if self._listen() else self._silent_for + elapsed
            if self._silent_for > self._timeout:
                return (
                    f"rank {self._rank_before} has been silent for {self._silent_for:.0f} s (stall_timeout): it is "
                    "stopped or dead, its node is cut off, or one call has held its GIL for all that time"
                )
        return None

    def close(self) -> None:
        """Leave no heartbeat in flight. The last is empty."""
        if self._ring is not None:
            self._beat(self._news[:0])
            wait_until(lambda: self._listen() and self._ring_ended and all(beat.Test() for beat in self._beats))

    def _neighbour_status(self) -> str | None:
        try:
            return self._neighbour.status() if self._neighbour else None
        except psutil.NoSuchProcess:
            return psutil.STATUS_ZOMBIE
        except OSError:  # the script may have used up the descriptors for a moment
            return None

    def _beat(self, news: np.ndarray) -> None:
        assert self._ring
        self._beats = [beat for beat in self._beats if not beat.Test()]
        self._beats.append(self._ring.Isend(news, self._next))

    def _listen(self) -> bool:
        assert self._ring
        heard = self._ring_ended
        for message, status in arrived(self._ring):
            news = np.empty((status.count // self._news[0].nbytes, NEWS))
            message.Recv(news)
            heard, self._ring_ended, self._news_from_before = True, not len(news), news
        return heard
