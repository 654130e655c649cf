"""Telling a rank that is slow to reply from one that never will."""

import threading
from collections.abc import Callable

import numpy as np

from hpcreader.comm.cluster import Cluster
from hpcreader.comm.waiting import wait_until

CALL = np.zeros(1, np.uint8)  # the answer is empty


class RollCall:
    """This check calls the `awaited` ranks, whose own watchdogs answer. Making one is collective."""

    def __init__(self, cluster: Cluster, awaited: Callable[[], set[int]], timeout: float) -> None:
        self._channel, self._rank, self._awaited, self._timeout = cluster.channel(), cluster.rank, awaited, timeout
        self._unanswered: dict[int, float] = {}  # seconds, by rank
        self._lock = threading.Lock()

    def __call__(self, elapsed: float) -> str | None:
        for message in self._channel.receive():
            if len(message.data):
                self._channel.send(message.sender)
            else:
                del self._unanswered[message.sender]
        with self._lock:
            return self._call_awaited(elapsed)

    def close(self) -> None:
        """Leave no call in flight. Nothing may be awaited any more."""
        with self._lock:
            self._awaited = set
        wait_until(lambda: not self._unanswered)

    def _call_awaited(self, elapsed: float) -> str | None:
        for rank in self._awaited():
            if rank not in self._unanswered:
                self._unanswered[rank] = 0
                self._channel.send(rank, CALL)
            elif (silent_for := self._unanswered[rank] + elapsed) <= self._timeout:
                self._unanswered[rank] = silent_for
            else:
                return (
                    f"rank {rank} has been silent for {silent_for:.0f} s (stall_timeout), while rank {self._rank} "
                    "waits for its samples: it is stopped or dead, its node is cut off, or one call has held its GIL "
                    "for all that time"
                )
        return None
