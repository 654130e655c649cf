"""Byte messages of any size, in pieces that an MPI without large counts can carry."""

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Self

import numpy as np

if TYPE_CHECKING:
    from mpi4py import MPI

LARGEST_PIECE = 2**30

Allocate = Callable[[tuple[int, ...]], np.ndarray]


def pieces(array: np.ndarray) -> list[np.ndarray]:
    """Cut an array into pieces. The last is always shorter than the largest, which is how a receiver knows it."""
    data = array.reshape(-1).view(np.uint8)
    return [data[start : start + LARGEST_PIECE] for start in range(0, len(data) + 1, LARGEST_PIECE)]


class Sending:
    """This sends one message. Keep it until it is `done`."""

    def __init__(self, comm: "MPI.Intracomm", message: np.ndarray, rank: int, tag: int) -> None:
        self._message = message
        self._requests = [comm.Isend(piece, rank, tag) for piece in pieces(message)]

    def done(self) -> bool:
        return self._requests[0].Testall(self._requests)


class Receiving:
    """This receives the next message with this tag from one rank, or from any. Call `done` until it is.

    If its size is known to be `at_most` so much, it arrives straight in its place, which saves MPI a copy.
    """

    def __init__(
        self, comm: "MPI.Intracomm", rank: int | None, tag: int, allocate: Allocate, at_most: int | None = None
    ) -> None:
        from mpi4py import MPI

        self.rank = MPI.ANY_SOURCE if rank is None else rank
        self._comm, self._tag, self._allocate = comm, tag, allocate
        self._status = MPI.Status()
        self._pieces: list[np.ndarray] = []
        self._requests: list[MPI.Request] = []
        if at_most is not None and at_most < LARGEST_PIECE:
            self._pieces.append(allocate((at_most,)))
            self._requests.append(comm.Irecv(self._pieces[0], self.rank, tag))

    @classmethod
    def into(cls, comm: "MPI.Intracomm", rank: int, tag: int, place: np.ndarray) -> Self:
        """Receive straight into a C-contiguous array that is smaller than the largest piece."""
        return cls(comm, rank, tag, lambda _: place.reshape(-1).view(np.uint8), place.nbytes)

    def done(self) -> bool:
        while not self._pieces or len(self._pieces[-1]) == LARGEST_PIECE:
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
        """The message has this many bytes, once it is done."""
        return sum(map(len, self._pieces[:-1])) + self._status.count

    def message(self) -> np.ndarray:
        return self._pieces[0][: self._status.count] if len(self._pieces) == 1 else np.concatenate(self._pieces)


def until_done(transfers: "list[Sending | Receiving | AllGathering]") -> Generator[bool, None, None]:
    """Yield each time that some of the transfers are still under way."""
    while transfers := [transfer for transfer in transfers if not transfer.done()]:
        yield True


class AllGathering:
    """This brings every rank's message to every rank. `at_most` has what is known of each one's size.

    MPI_Allgatherv would need the exact sizes first, copies the rank's own message, and has 32-bit displacements.
    """

    def __init__(self, comm: "MPI.Intracomm", tag: int, allocate: Allocate, at_most: dict[int, int | None]) -> None:
        self._comm, self._tag = comm, tag
        others = [(comm.rank + step) % comm.size for step in range(1, comm.size)]  # so that no rank is everyone's first
        self.receives = {rank: Receiving(comm, rank, tag, allocate, at_most.get(rank)) for rank in others}
        self._pending: list[Sending | Receiving] = []

    def send(self, message: np.ndarray) -> None:
        self._pending = [
            *self.receives.values(),
            *(Sending(self._comm, message, to, self._tag) for to in self.receives),
        ]

    def done(self) -> bool:
        self._pending = [transfer for transfer in self._pending if not transfer.done()]
        return not self._pending

    def heard_any(self) -> bool:
        return any(receive.done() for receive in self.receives.values())
