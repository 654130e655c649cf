"""Bringing the ranks' passes together: those of two replicas while they train, and those of all when they close."""

import hashlib
import pickle
import threading
import time
from collections.abc import Callable

import numpy as np

from hpcreader.comm.channel import Channel
from hpcreader.comm.cluster import Cluster
from hpcreader.comm.waiting import wait_until
from hpcreader.watchdog.passes import History, RoleHistory, fault_in_the_end, fault_so_far

REST = 500  # times as long as a comparison took, so that a history of many thousand passes costs no more


class PassWatch:
    """As a check, it compares this rank with its like in the next replica. Making one is collective."""

    def __init__(self, cluster: Cluster, ranks_per_replica: int, roles: Callable[[], tuple[RoleHistory, ...]]) -> None:
        self._cluster, self._ranks_per_replica, self._roles = cluster, ranks_per_replica, roles
        stride = ranks_per_replica if ranks_per_replica < cluster.size else 1
        self._before = (cluster.rank - stride) % cluster.size
        self._channel = cluster.channel() if cluster.size > 1 and cluster.allows_threads else None
        self._mine: History | None = None  # as it was last sent
        self._theirs: History | None = None
        self._rest, self._heard_the_last, self._lock = 0.0, False, threading.Lock()

    def __call__(self, elapsed: float) -> str | None:
        self._rest -= elapsed
        with self._lock:
            if self._channel is None or self._rest > 0:
                return None
            began = time.thread_time()
            mine, changed = self._history(self._cluster.rank, self._roles()), self._listen(self._channel)
            if mine != self._mine and not self._channel.sending_to():
                self._channel.send(self._before, np.frombuffer(pickle.dumps(mine), np.uint8))
                self._mine, changed = mine, True
            fault = fault_so_far(mine, self._theirs) if changed and self._theirs else None
            self._rest = REST * (time.thread_time() - began)
            return fault

    def close(self) -> str | None:
        """Say what is wrong with the passes of the whole job, if anything. It is collective."""
        with self._lock:
            channel, self._channel = self._channel, None
        if channel:
            channel.send(self._before)  # the last is empty
            wait_until(lambda: not self._listen(channel) and self._heard_the_last and not channel.sending_to())
        if self._cluster.size == 1:
            return None
        roles = self._roles()
        digests = self._cluster.gather(hashlib.sha256(repr(roles).encode()).digest())
        firsts = {digest: rank for rank, digest in reversed(list(enumerate(digests)))}
        if len(firsts) == 1:
            return None
        told = self._cluster.gather(roles if self._cluster.rank in firsts.values() else ())
        return fault_in_the_end([self._history(rank, told[firsts[digest]]) for rank, digest in enumerate(digests)])

    def _history(self, rank: int, roles: tuple[RoleHistory, ...]) -> History:
        return History(rank, rank // self._ranks_per_replica, roles)

    def _listen(self, channel: Channel) -> bool:
        """Return whether there was any news."""
        messages = channel.receive()
        for message in messages:
            if len(message.data):
                self._theirs = pickle.loads(message.data.data)
            else:
                self._heard_the_last = True
        return bool(messages)
