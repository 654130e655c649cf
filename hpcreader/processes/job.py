"""Some rows, from when workers are given them until all have replied."""

from collections.abc import Callable
from functools import partial
from multiprocessing.connection import wait
from typing import Any, NoReturn

import numpy as np

from hpcreader.core.buffers import BufferPool
from hpcreader.core.errors import DataError
from hpcreader.processes.pool import Pool, Process
from hpcreader.processes.protocol import AT, TAKEN, Attempt, Order
from hpcreader.processes.results import Results
from hpcreader.processes.shared import Parcel, live_blocks, pack, shared_bytes, size_of

LOOK_EVERY = 0.05  # seconds, at which sample a worker is


class Job:
    """`left` has the rows that the workers did not make, and `why` a reason."""

    def __init__(self, what: str, pool: Pool, memory: BufferPool, attempt: Attempt) -> None:
        self._what, self._pool, self._memory, self._attempt = what, pool, memory, attempt
        self._busy: dict[Any, tuple[int, Process]] = {}  # by connection, with its place
        self.left: list[int] = []
        self.why = ""

    def run(self, program: Parcel, job: Any, rows: range, results: Results, most: int, meanwhile: Callable) -> None:
        """The rank's own thread calls `meanwhile` as the workers work."""
        self._rows, self._results = rows, results
        pieces = pack((rows, job, results.without_ragged_rows()))
        block = shared_bytes(self._memory, size_of([bytes(8 * (AT + most)), *pieces]))
        processes = self._attempt(rows[0], partial(self._pool.take, min(most, len(rows))))
        self._busy = {each.connection: (place, each) for place, each in enumerate(processes)}
        try:
            parcel = Parcel.of([np.array([0, *[rows[0]] * len(processes)], np.int64).tobytes(), *pieces], block)
            self._board, live = np.ndarray(AT + len(processes), np.int64, block), live_blocks()
            for place, each in self._busy.values():
                each.send(Order(program, parcel, live, place))
            try:
                meanwhile()
            except Exception:  # the code's own, for which no worker need die
                self._wait()
                raise
            self._wait()
        finally:
            self._pool.discard([each for _, each in self._busy.values()])
        self.left += rows[self._board.item(TAKEN) :]

    def _wait(self) -> None:
        """One worker is watched at a time. One that is stuck is sure to be the last."""
        while self._busy:
            place, process = next(iter(self._busy.values()))
            row = self._board.item(AT + place)
            for dead_place, dead in self._attempt(row, partial(self._wait_while_at, place, process, row)):
                if dead not in self._pool:  # which has been closed
                    self.left = list(self._rows)
                    return
                self._attempt(self._board.item(AT + dead_place), partial(self._report, dead))

    def _wait_while_at(self, place: int, process: Process, row: int) -> list[tuple[int, Process]]:
        """Returns any worker that has died."""
        while process.connection in self._busy and self._board[AT + place] == row:
            for connection in wait(self._busy, LOOK_EVERY):
                sender = self._busy[connection][1]
                if (reply := sender.reply(self._memory)) is None:
                    return [self._busy[connection]]
                del self._busy[connection]
                self._pool.give_back([sender])
                self.left, self.why = self.left + reply.left, self.why or reply.why
                for name, arrays in reply.ragged.items():
                    self._results.ragged[name] |= arrays
        return []

    def _report(self, dead: Process) -> NoReturn:
        raise DataError(f"{self._what}: its worker process {dead.fate()}")
