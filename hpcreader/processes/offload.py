"""Whether one piece of the user's code runs in workers, and keeping what they make the same as the rank's."""

import logging
import pickle
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from hpcreader.comm import launchers
from hpcreader.comm.resources import free_memory
from hpcreader.core.buffers import BufferPool
from hpcreader.core.fields import Sample
from hpcreader.core.log import counted, log, size_text
from hpcreader.processes.job import Job
from hpcreader.processes.own_code import OwnCode
from hpcreader.processes.pool import Pool
from hpcreader.processes.protocol import Attempt, Program
from hpcreader.processes.results import Results
from hpcreader.processes.shared import Parcel, cut, new_block, size_of
from hpcreader.processes.surroundings import Surroundings

JUDGE_AFTER = 0.25  # seconds of work
CHEAP = 80e-6  # seconds a sample
CHECK_EVERY = 128  # rows, of which the rank makes one too
WASTED_JOBS, WASTED_ROWS = 3, 64  # on end, after which the workers are given up
MEMORY_SHARE = 0.25  # of what is free
WORKER_BYTES, TORCH_BYTES, UNPICKLED = 2**25, 2**28, 4  # the last: bytes of objects for each byte of a pickle
DIFFERS = "a worker's result differs from the rank's, as when the script changes a setting of an installed package"


class Sent(NamedTuple):
    parcel: Parcel
    block: np.ndarray
    own: OwnCode
    version: Any  # of all that the program depends on


class Offload:
    """The rank makes the samples until the workers are `ready`, and says with `note` what that costs.

    `module` is that of the user's code, and `still` keeps the rank from changing the program while it is sent.
    """

    def __init__(
        self, what: str, program: Program, count: int, module: str = "", still: AbstractContextManager | None = None
    ) -> None:
        self._what, self._program, self._count, self._module = what, program, count, module
        self._still = still or nullcontext()
        self._pool: Pool | None = None
        self._started: Future | None = None
        self._sent: Sent | None = None
        self._rows, self._work, self._unchecked, self._wasted = 0, 0.0, 0, list[int]()
        self._cost, self._given_up = 0.0, count < 2

    @property
    def ready(self) -> bool:
        pool, started = self._pool, self._started
        return bool(pool is not None and started and started.done() and not pool.loading and not self._given_up)

    @property
    def possible(self) -> bool:
        return not self._given_up

    def note(self, rows: int, seconds: float, would_help: bool = True) -> None:
        """The rank spent so long on these rows. Enough such work, on end, starts the workers."""
        if self._given_up:
            return self.close()
        self._rows, self._work = (self._rows + rows, self._work + seconds) if would_help else (0, 0)
        if self._work > JUDGE_AFTER:
            self._cost, self._rows, self._work = self._work / self._rows, 0, 0
            if self._cost > CHEAP and self._pool is None:
                self._pool = pool = Pool.join()
                self._if_dropped = weakref.finalize(self, pool.in_background, pool.leave)
                self._if_dropped.atexit = False
                self._started = pool.in_background(lambda: self._start(pool))

    def run(
        self, job: Any, rows: range, results: Results, memory: BufferPool, here: Callable[[int], Sample], watch: Attempt
    ) -> list[int]:
        """Put these rows in `results`, but for those that it returns. `here` makes one in the rank."""
        began, pool = time.thread_time(), self._pool
        if pool is None or not (sent := self._current()):
            return list(rows)
        upkeep, own = time.thread_time() - began, dict[int, Sample]()
        self._unchecked += len(rows)

        def check() -> None:
            if self._unchecked >= CHECK_EVERY:
                own[rows[0]] = deepcopy(dict(here(rows[0])))

        work = Job(self._what, pool, memory, watch)
        work.run(sent.parcel, job, rows, results, self._count, check)
        left = work.left
        for row, sample in own.items():
            if row not in left and results.has(row, sample):
                self._unchecked = 0
            elif row not in left:
                left = list(rows)
                if self._current() is sent:  # and so the script did not change a variable just then
                    self._give_up(DIFFERS, logging.WARNING)
            results.put(row, sample)
        if 2 * upkeep > self._cost * len(rows):
            self._waste(len(rows), "it refers to too much data to look for changes in")
        elif 2 * len(left) > len(rows):
            self._waste(len(rows), work.why or "its variables keep changing")
        else:
            self._wasted = []
        return sorted(set(left) - own.keys())

    def close(self) -> None:
        """Let go of the workers. More work may start them again."""
        pool, self._pool, self._started = self._pool, None, None
        if pool is not None and self._if_dropped.detach():
            pool.leave()
        self._sent, self._rows, self._work = None, 0, 0

    def _start(self, pool: Pool) -> None:
        try:
            sent, room = self._send(), _room()
            code = bytes(cut(sent.block.data, sent.parcel.sizes)[1])
            each = WORKER_BYTES + TORCH_BYTES * (b"torch" in code) + UNPICKLED * len(code)
            if (fit := len(pool) + room // each) < 2:
                fault = f"two workers would need {size_text(2 * each)}, and {size_text(room)} can be spared"
            else:
                fault = pool.load(sent.parcel, min(self._count, fit))
        except Exception as error:  # pickling runs the user's code
            fault = _unsendable(error)
        if self._pool is pool and fault:
            self._give_up(fault)
        elif self._pool is pool:
            self._say(f"it runs in {counted(min(self._count, len(pool)), 'worker')}")

    def _current(self) -> Sent | None:
        """The program as it is now."""
        sent = self._sent
        try:
            return sent if sent is None or self._version(sent.own) == sent.version else self._send()
        except Exception as error:
            self._give_up(_unsendable(error))
            return None

    def _version(self, own: OwnCode) -> Any:
        return (own.digest(self._program), Surroundings.of_rank()) if self._program.shares_variables else None

    def _send(self) -> Sent:
        own = OwnCode(self._module, _room())
        with self._still:
            version, pieces = self._version(own), own.pack(self._program)
            pieces.insert(0, pickle.dumps((Surroundings.of_rank(), own)))
            block = new_block(size_of(pieces))
            self._sent, self._unchecked = Sent(Parcel.of(pieces, block), block, own, version), CHECK_EVERY
            return self._sent

    def _waste(self, rows: int, why: str) -> None:
        self._wasted.append(rows)
        if len(self._wasted) >= WASTED_JOBS and sum(self._wasted) >= WASTED_ROWS:
            self._give_up(why)

    def _give_up(self, why: str, level: int = logging.INFO) -> None:
        """The next `note` lets go of the workers."""
        if not self._given_up:
            self._given_up = True
            self._say(f"it runs in the rank's own process, and so mostly on one core, since {why}", level)

    def _say(self, words: str, level: int = logging.INFO) -> None:
        if level > logging.INFO or not launchers.rank():
            log.log(level, f"{self._what}: {words}")


def _room() -> int:
    return int(MEMORY_SHARE * free_memory() / (launchers.local_size() or 1))


def _unsendable(error: Exception) -> str:
    return f"it cannot be sent to a worker ({error})"
