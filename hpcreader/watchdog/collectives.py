"""Counting the script's own collective calls, which is a clock that all ranks share."""

import sys
import threading
import weakref
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from hpcreader.comm.cluster import Cluster
from hpcreader.watchdog.passes import UNKNOWN

#: torch counts these too, though each rank may make its own number of them.
ONE_SIDED = ("send", "recv", "recv_anysource", "monitored_barrier")

_uneven_groups: weakref.WeakSet[Any] = weakref.WeakSet()


class CollectiveClock:
    """It counts the calls of mpi4py, and of torch's default group, since it was made. That includes those of DDP."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._group: weakref.ref[Any] | None = None
        self._distributed: Any = sys.modules.get("torch.distributed")
        if self._distributed and self._distributed.is_available():
            _notice_uneven_use(self._distributed.ProcessGroup)
        self._zero = self._count()

    def __call__(self) -> int:
        """Another thread takes its batches at no fixed place among the script's calls."""
        return self.so_far() if threading.current_thread() is threading.main_thread() else UNKNOWN

    def so_far(self) -> int:
        count = self._count()
        return UNKNOWN if count is None or self._zero is None else count - self._zero

    def _count(self) -> int | None:
        in_torch = self._calls_in_torch()
        return None if in_torch is None else in_torch + self._cluster.peers.collective_calls()

    def _calls_in_torch(self) -> int | None:
        started = self._distributed and self._distributed.is_available() and self._distributed.is_initialized()
        group: Any = self._distributed.group.WORLD if started else None
        if self._group is None:
            if group is None or group.size() not in (self._cluster.size, self._cluster.job_size):
                return 0
            self._group = weakref.ref(group)
        if group is not self._group() or group is None or group in _uneven_groups:
            return None
        try:
            return group._get_sequence_number_for_group()
        except (AttributeError, RuntimeError):  # a backend that keeps no count
            return 0


@cache
def _notice_uneven_use(process_group: type) -> None:
    def noticed(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def one_sided(group: Any, /, *args: Any, **options: Any) -> Any:
            _uneven_groups.add(group)
            return method(group, *args, **options)

        return one_sided

    for name in ONE_SIDED:
        setattr(process_group, name, noticed(getattr(process_group, name)))
