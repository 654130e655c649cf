"""A rank's worker processes, which all its readers and roles share."""

import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Pipe
from typing import Any

from hpcreader.comm.node_file import create
from hpcreader.core.buffers import BufferPool
from hpcreader.core.workers import Workers
from hpcreader.processes.protocol import Order, Reply
from hpcreader.processes.shared import Parcel, collect, live_blocks
from hpcreader.processes.surroundings import worker_environment

MEANT_FOR_THE_RANK = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}


class Process:
    def __init__(self) -> None:
        (self.connection, theirs), (self._outbox, _) = Pipe(), create(0, None, by_name=False, reserve=False)
        passed = theirs.fileno(), self._outbox.descriptor
        command = [sys.executable, "-P", "-m", f"{__package__}.worker", *map(str, (os.getpid(), *passed))]
        environment = worker_environment() | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        with theirs:  # Popen uses vfork, which is safe under MPI
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, pass_fds=passed)

    def send(self, order: Order) -> None:
        with suppress(OSError):  # its death shows in the reply
            self.connection.send(order)

    def reply(self, pool: BufferPool) -> Reply | None:
        """None if it has died."""
        try:
            return collect(self._outbox, self.connection.recv(), pool)
        except (EOFError, ConnectionError):
            return None

    def fate(self) -> str:
        """Of one that has died."""
        status = self._process.wait()
        hint = ", perhaps for lack of memory" * (status == -signal.SIGKILL)
        return f"exited with status {status}" if status >= 0 else f"died of {signal.Signals(-status).name}{hint}"

    def kill(self) -> None:
        self._process.kill()


class Pool:
    """It lasts from its first user's `join` to its last one's `leave`. Jobs take idle workers, in the order of asking.

    One thread starts all the workers and lasts as long, since the kernel kills a worker when that thread ends.
    """

    _current: "Pool | None" = None
    _joining = threading.RLock()

    def __init__(self) -> None:
        self._keeper, self._users, self._process = Workers(1, "processes"), 0, os.getpid()
        self._all: list[Process] = []
        self._idle: list[Process] = []
        self._waiting: deque[object] = deque()
        self._changed = threading.Condition()
        self.loading = False  # during which a job does better to run in the rank

    @classmethod
    def join(cls) -> "Pool":
        with cls._joining:
            if cls._current is None or cls._current._process != os.getpid():
                cls._current = cls()
            cls._current._users += 1
            return cls._current

    def leave(self) -> None:
        with self._joining:
            self._users -= 1
            if self._users or self._process != os.getpid():
                return
            Pool._current = None
        self.discard(list(self._all))
        with suppress(RuntimeError):  # on that thread itself, which then ends unawaited
            self._keeper.close()

    def __len__(self) -> int:
        return len(self._all)

    def __contains__(self, process: Process) -> bool:
        return process in self._all

    def in_background(self, work: Callable[[], Any]) -> Future:
        return self._keeper.submit(work)

    def load(self, program: Parcel, count: int) -> str:
        """In the background: have that many workers, all with the program. Returns why not, if not."""
        signal.pthread_sigmask(signal.SIG_BLOCK, MEANT_FOR_THE_RANK)  # which they inherit
        self.loading = True
        try:
            mine = self._all_once_idle()
            try:
                while len(mine) < count and (new := self._start()):
                    mine.append(new)
            except BaseException:
                self.give_back(mine)
                raise
            for each in mine:
                each.send(Order(program, None, live_blocks()))
            faults = []
            for each in mine:
                reply = each.reply(BufferPool())
                faults.append(reply.why if reply else f"a worker {each.fate()} as it loaded it")
                (self.give_back if reply else self.discard)([each])
            return next(filter(None, faults), "")
        finally:
            self.loading = False

    def take(self, most: int) -> list[Process]:
        """At least one, unless there are none left. Those who wait behind get as many."""
        with self._changed:
            self._waiting.append(turn := object())
            try:
                self._changed.wait_for(lambda: self._waiting[0] is turn and (self._idle or not self._all))
                count = min(most, -(-len(self._idle) // len(self._waiting)))
                return [self._idle.pop() for _ in range(count)]
            finally:
                self._waiting.remove(turn)
                self._changed.notify_all()

    def give_back(self, processes: list[Process]) -> None:
        with self._changed:
            self._idle += [each for each in processes if each in self._all]
            self._changed.notify_all()

    def discard(self, processes: list[Process]) -> None:
        with self._changed:
            self._all, self._idle = ([e for e in some if e not in processes] for some in (self._all, self._idle))
            self._changed.notify_all()
        for each in processes:
            each.kill()
        for each in processes:
            each.fate()

    def _all_once_idle(self) -> list[Process]:
        with self._changed:
            self._changed.wait_for(lambda: len(self._idle) == len(self._all) and not self._waiting)
            mine, self._idle = self._idle, []
            return mine

    def _start(self) -> Process | None:
        with self._joining:
            if not self._users:
                return None
            self._all.append(process := Process())
            return process
