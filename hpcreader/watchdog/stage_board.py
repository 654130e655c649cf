"""The stages that are running, posted where the sentinel can read them without the GIL."""

import faulthandler
import itertools
import os
import subprocess
import sys
import threading
import weakref
from typing import Any

from hpcreader.comm.node_file import cause_of, create
from hpcreader.core.errors import ClusterError
from hpcreader.core.meter import Stage
from hpcreader.watchdog import sentinel
from hpcreader.watchdog.sentinel import PRINT_STACKS, SLOT, SLOTS


class StageBoard(dict[int, Stage]):
    """It serves as a meter's `running`, and starts the sentinel with these arguments."""

    def __init__(self, rank: int, tick: float, warn_after: float, timeout: float, unseen: bool) -> None:
        file, _ = create(SLOT * SLOTS, None, by_name=False, reserve=False)
        self._memory = file.map().data
        self._beats = self._memory[:8].cast("Q")
        self._slots, self._thread = itertools.count(), threading.local()
        faulthandler.register(PRINT_STACKS, file=2)
        arguments = map(str, (os.getpid(), rank, tick, warn_after, timeout, int(unseen)))
        command = [sys.executable, "-I", "-S", sentinel.__file__, *arguments]
        try:
            process = subprocess.Popen(command, stdin=file.descriptor)  # by vfork, which is safe under MPI
        except OSError as error:
            raise ClusterError(f"cannot start the watchdog's process: {cause_of(error)}") from None
        self.close = weakref.finalize(self, _stop, process, os.getpid())  # also if another rank could not make one
        self.close.atexit = False

    def __setitem__(self, thread: int, stage: Stage) -> None:
        dict.__setitem__(self, thread, stage)
        try:
            at, who = self._thread.slot
        except AttributeError:
            at, who = SLOT * (1 + next(self._slots) % (SLOTS - 1)), f"{threading.get_native_id()} {thread}"
            self._thread.slot = at, who
        assert stage.describe
        note = f"{who} {stage.name} {stage.brief or stage.describe()}\0".encode(errors="replace")[:SLOT]
        self._memory[at : at + len(note)] = note

    def pop(self, thread: int, default: Any = None) -> Any:
        self._memory[self._thread.slot[0]] = 0
        return dict.pop(self, thread, default)

    def beat(self) -> None:
        """The watchdog is running, so the sentinel has nothing to do."""
        self._beats[0] += 1


def _stop(process: subprocess.Popen, parent: int) -> None:
    if os.getpid() == parent:
        process.kill()
        process.wait()
