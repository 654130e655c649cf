"""A worker process. Its arguments are its rank's process id, and the descriptors of its connection and its outbox."""

import ctypes
import faulthandler
import fcntl
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from hpcreader.comm.node_file import NodeFile
from hpcreader.processes.protocol import AT, TAKEN, Order, Program, Reply
from hpcreader.processes.shared import Parcel, forget_blocks, post, unpack

PR_SET_PDEATHSIG = 1
TURNS = 4  # a worker takes this fraction of its share of the rows that remain, so that all end together


class Refusal:
    """An import hook."""

    def __init__(self) -> None:
        self.packages: set[str] = set()

    def find_spec(self, name: str, *_: Any) -> None:
        if name == "mpi4py.MPI":
            raise ImportError("a worker may not start MPI")
        if name in self.packages:
            raise ImportError(f"{name} is not imported again in a worker: import it at the top of the file")


class Loaded:
    def __init__(self, parcel: Parcel, refusal: Refusal) -> None:
        setting, *pieces = parcel.private_pieces()
        self.surroundings, self.own = unpack([setting])
        self.surroundings.adopt()
        refusal.packages = self.own.packages
        self.program: Program = unpack(pieces)
        self._digest = self._variables()

    def variables_changed(self) -> bool:
        try:
            return self._variables() != self._digest
        except Exception:  # it now holds something that cannot be pickled
            return True

    def _variables(self) -> int:
        return self.own.digest(self.program) if self.program.shares_variables else 0


class Worker:
    def __init__(self) -> None:
        self._loaded: dict[int, Loaded] = {}
        self._latest: Loaded | None = None
        self._refusal = Refusal()
        sys.meta_path.insert(0, self._refusal)
        self._output = sys.stdout = sys.stderr = io.TextIOWrapper(io.BytesIO(), "utf-8", "replace", write_through=True)
        self._written = self._output.buffer
        logging.basicConfig(stream=self._output)

    def carry_out(self, order: Order) -> Reply:
        """A fault leaves the rows to the rank, which meets it again if it is the code's own."""
        forget_blocks(order.live)
        self._loaded = {inode: each for inode, each in self._loaded.items() if inode in order.live}
        try:
            loaded = self._load(order.program)
        except BaseException as error:
            return Reply([], f"a worker cannot load it ({error!r})", {})
        return self._run(loaded, order, order.job) if order.job else Reply([], "", {})

    def _load(self, parcel: Parcel) -> Loaded:
        if parcel.inode not in self._loaded:
            self._latest = self._loaded[parcel.inode] = Loaded(parcel, self._refusal)
        if (loaded := self._loaded[parcel.inode]) is not self._latest:
            loaded.surroundings.adopt()
            self._latest, self._refusal.packages = loaded, loaded.own.packages
        return loaded

    def _run(self, loaded: Loaded, order: Order, parcel: Parcel) -> Reply:
        numbers, *pieces = parcel.pieces()
        board, (rows, job, results), program = np.frombuffer(numbers, np.int64), unpack(pieces), loaded.program
        before, had_torch, mine, left = program.state(job), "torch" in sys.modules, [], {}
        for row in _taken(rows, board, parcel.file):
            board[AT + order.place] = row
            mine.append(row)
            try:
                self._forget_output()
                results.put(row, program.sample(job, row))
                if self._written.tell():
                    left[row] = "it prints, logs or warns"
            except BaseException as error:
                left[row] = f"it fails in a worker ({error})"
        if loaded.variables_changed():
            del self._loaded[order.program.inode]
            return Reply(mine, "it changes variables that the script may read", {})
        if ("torch" in sys.modules) != had_torch or program.state(job) != before:
            return Reply(mine, "it draws from a generator", {})
        return Reply(list(left), next(iter(left.values()), ""), results.ragged)

    def _forget_output(self) -> None:
        if self._written.tell():
            self._written.seek(0)


def _taken(rows: range, board: np.ndarray, file: NodeFile) -> Iterator[int]:
    while True:
        fcntl.lockf(file.descriptor, fcntl.LOCK_EX)
        first = board.item(TAKEN)
        board[TAKEN] = stop = min(len(rows), first + max(1, (len(rows) - first) // (TURNS * (len(board) - AT))))
        fcntl.lockf(file.descriptor, fcntl.LOCK_UN)
        if first == stop:
            return
        yield from rows[first:stop]


def main(rank: int, connection: Connection, outbox: NodeFile) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() == rank:
        faulthandler.enable(2)
        worker = Worker()
        try:
            with suppress(EOFError, ConnectionError):
                while True:
                    connection.send(post(outbox, worker.carry_out(connection.recv())))
        finally:
            sys.stderr = sys.__stderr__


if __name__ == "__main__":
    main(int(sys.argv[1]), Connection(int(sys.argv[2])), NodeFile(int(sys.argv[3])))
