"""Byte messages of any size, in pieces that an MPI without large counts can carry."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from hpcreader.cluster.waiting import Pace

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


def until_done(transfers: list[Sending | Receiving]) -> Iterator[bool]:
    """Yields each time that some are still under way."""
    while transfers := [transfer for transfer in transfers if not transfer.done()]:
        yield True


class AllGathering:
    """Every rank's message, to every rank.

    MPI_Allgatherv would need the sizes first, copies the rank's own message, and has 32-bit displacements.
    """

    def __init__(self, comm: "MPI.Intracomm", message: np.ndarray, tag: int, allocate: Allocate) -> None:
        self._rank, self._own = comm.rank, message.view(np.uint8)
        others = [(comm.rank + step) % comm.size for step in range(1, comm.size)]  # so that no rank is everyone's first
        self._sends = [Sending(comm, message, rank, tag) for rank in others]
        self._receives = {rank: Receiving(comm, rank, tag, allocate) for rank in sorted(others)}

    def wait(self) -> list[np.ndarray]:
        pace = Pace()
        for _ in until_done([*self._receives.values(), *self._sends]):
            pace.pause(transferring=True)
        messages = [receive.message() for receive in self._receives.values()]
        messages.insert(self._rank, self._own)
        return messages
