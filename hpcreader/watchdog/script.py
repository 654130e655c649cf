"""What the script's main thread is doing: working, or waiting for other ranks."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from hpcreader.comm.cluster import Cluster
from hpcreader.comm.group import RankGroup
from hpcreader.watchdog.verdict import Doing

_own_call: tuple[RankGroup, Callable[[], bool]] | None = None


@contextmanager
def waiting_for(group: RankGroup, some_are_missing: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Mark one of the reader's own collective calls. It counts as a wait while some ranks have not come to it."""
    global _own_call
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _own_call = group, some_are_missing
    try:
        yield
    finally:
        _own_call = None


def in_own_call() -> bool:
    return _own_call is not None


class Script:
    """It counts a wait only if that is for ranks of this cluster, since another trainer may simply be slow."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._place: object = None
        self._pinned: FrameType | None = None
        self._still_for = 0.0

    def look(self, elapsed: float, moved: bool) -> tuple[Doing, float]:
        """Return what it is doing, and for how many seconds it has been in this one call and has not `moved`."""
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        if call := _own_call:
            group, some_are_missing = call
            waits = {*group.members} <= {*self._cluster.group.members} and some_are_missing()
            doing, place = Doing.WAIT if waits else Doing.WORK, id(call)
        else:
            doing, place = self._doing(frame) if frame else Doing.WORK, id(frame)
        before, self._place = self._place, (doing, place, not call and frame and frame.f_code)
        still = self._place == before and not moved
        # While a frame is kept, the next call cannot get its address. Its arguments are kept too, so this is rare.
        self._pinned = frame if still and doing != Doing.WORK else None
        self._still_for = self._still_for + elapsed if still else 0
        return doing, self._still_for

    def _doing(self, frame: FrameType) -> Doing:
        if self._cluster.peers.is_blocking_call(frame):
            return Doing.WAIT
        module, function = frame.f_globals.get("__name__"), frame.f_code.co_name
        if module == "torch.distributed.distributed_c10d" and not function.startswith(("_", "destroy")):
            return Doing.WAIT if self._torch_has_these_ranks() else Doing.WORK
        if module in ("torch.autograd", "torch.autograd.graph") and self._torch_has_these_ranks():
            return Doing.BACKWARD
        return Doing.WORK

    def _torch_has_these_ranks(self) -> bool:
        try:
            return sys.modules["torch.distributed"].get_world_size() <= self._cluster.size
        except (KeyError, AttributeError, RuntimeError, ValueError):  # it has not been started
            return False
