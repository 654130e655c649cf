"""Byte messages of any size, in pieces that an MPI without large counts can carry."""

import numpy as np
from mpi4py import MPI

from hpcreader.comm import messages
from hpcreader.comm.transport import Allocate


class Requests:
    """It keeps the memory that they use."""

    def __init__(self, requests: list[MPI.Request], memory: object) -> None:
        self._requests, self._memory = requests, memory

    def done(self) -> bool:
        return MPI.Request.Testall(self._requests)


class ReceivingPieces:
    """If the message's size is known to be `at_most` so much, it arrives straight in its place."""

    def __init__(
        self, comm: MPI.Intracomm, rank: int | None, tag: int, allocate: Allocate, at_most: int | None
    ) -> None:
        self.rank = MPI.ANY_SOURCE if rank is None else rank
        self._comm, self._tag, self._allocate = comm, tag, allocate
        self._status = MPI.Status()
        self._pieces: list[np.ndarray] = []
        self._requests: list[MPI.Request] = []
        if at_most is not None and at_most < messages.LARGEST_PIECE:
            self._pieces.append(allocate((at_most,)))
            self._requests.append(comm.Irecv(self._pieces[0], self.rank, tag))

    def done(self) -> bool:
        while not self._pieces or len(self._pieces[-1]) == messages.LARGEST_PIECE:
            matched = self._comm.Improbe(self.rank, self._tag, self._status)
            if matched is None:
                return False
            self.rank = self._status.source
            self._pieces.append(self._allocate((self._status.count,)))
            self._requests.append(matched.Irecv(self._pieces[-1]))
        while self._requests:
            if not self._requests[0].Test(self._status):
                return False
            del self._requests[0]
        return True

    @property
    def size(self) -> int:
        return sum(map(len, self._pieces[:-1])) + self._status.count

    def message(self) -> np.ndarray:
        return self._pieces[0][: self._status.count] if len(self._pieces) == 1 else np.concatenate(self._pieces)
