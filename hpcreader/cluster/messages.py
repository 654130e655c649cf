"""Byte messages of any size, in pieces that an MPI without large counts can carry."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from hpcreader.cluster.node_file import aligned_offsets
from hpcreader.cluster.waiting import wait_until

if TYPE_CHECKING:
    from mpi4py import MPI

LARGEST_PIECE = 2**30

Allocate = Callable[[tuple[int, ...]], np.ndarray]


def pieces(array: np.ndarray) -> list[np.ndarray]:
    """The last piece is always shorter than the largest, which is how a receiver knows it."""
    data = array.reshape(-1).view(np.uint8)
    return [data[start : start + LARGEST_PIECE] for start in range(0, len(data) + 1, LARGEST_PIECE)]


class Sending:
    """A message on its way. Keep it until it is `done`."""

    def __init__(self, comm: "MPI.Intracomm", message: np.ndarray, rank: int, tag: int) -> None:
        self._message = message
        self._requests = [comm.Isend(piece, rank, tag) for piece in pieces(message)]

    def done(self) -> bool:
        return self._requests[0].Testall(self._requests)


class Receiving:
    """The next message with this tag from one rank, or from any. Call `done` until it is."""

    def __init__(self, comm: "MPI.Intracomm", rank: int | None, tag: int, allocate: Allocate) -> None:
        from mpi4py import MPI

        self.rank = MPI.ANY_SOURCE if rank is None else rank
        self._comm, self._tag, self._allocate = comm, tag, allocate
        self._status = MPI.Status()
        self._pieces: list[np.ndarray] = []
        self._requests: list[MPI.Request] = []

    @property
    def begun(self) -> bool:
        return bool(self._pieces)

    def done(self) -> bool:
        while not self._pieces or len(self._pieces[-1]) == LARGEST_PIECE:
            matched = self._comm.Improbe(self.rank, self._tag, self._status)
            if matched is None:
                return False
            self.rank = self._status.source
            self._pieces.append(self._allocate((self._status.count,)))
            self._requests.append(matched.Irecv(self._pieces[-1]))
        return self._requests[0].Testall(self._requests)

    def message(self) -> np.ndarray:
        return self._pieces[0] if len(self._pieces) == 1 else np.concatenate(self._pieces)


def all_gather(comm: "MPI.Intracomm", message: np.ndarray, sizes: list[int], allocate: Allocate) -> list[np.ndarray]:
    """Every rank's message, given all their sizes in bytes."""
    offsets = aligned_offsets(sizes)
    whole = allocate((offsets[-1],))
    messages = [whole[offset : offset + size] for offset, size in zip(offsets, sizes, strict=False)]
    data = message.view(np.uint8)
    if len(whole) <= LARGEST_PIECE:
        wait_until(comm.Iallgatherv(data, (whole, (sizes, offsets[:-1]))).Test)
        return messages
    # Displacements are as narrow as counts.
    messages[comm.rank][:] = data
    for rank, theirs in enumerate(messages):
        for piece in pieces(theirs):
            wait_until(comm.Ibcast(piece, rank).Test)
    return messages
