"""Small messages among some ranks, in calls that never wait. This is all that the watchdog needs of a transport."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from mpi4py import MPI

EMPTY = np.empty(0, np.uint8)


@dataclass(frozen=True)
class Message:
    sender: int
    tag: int
    data: np.ndarray  # bytes


class Gathering:
    """Every rank's numbers, on their way to every rank. Once it is `done`, `rows` has a row for each rank."""

    def __init__(self, comm: "MPI.Intracomm | None", numbers: tuple[int, ...]) -> None:
        self._mine = np.array(numbers, np.int64)
        self.rows = np.tile(self._mine, (comm.size if comm else 1, 1))
        self._request = comm.Iallgather(self._mine, self.rows) if comm else None

    def done(self) -> bool:
        return not self._request or self._request.Test()


class Channel:
    """It owns its communicator, and has one rank if there is none. Only one thread at a time may use it."""

    def __init__(self, comm: "MPI.Intracomm | None") -> None:
        self._comm = comm
        self._sends: list[tuple[int, MPI.Request]] = []
        self._receives: list[tuple[Message, MPI.Request]] = []

    def send(self, rank: int, data: np.ndarray = EMPTY, tag: int = 0) -> None:
        """Start to send `data`, which must not change afterwards."""
        assert self._comm
        self._sends.append((rank, self._comm.Isend(data.reshape(-1).view(np.uint8), rank, tag)))

    def sending_to(self) -> set[int]:
        """Return the ranks to which a message is still on its way."""
        self._sends = [(rank, request) for rank, request in self._sends if not request.Test()]
        return {rank for rank, _ in self._sends}

    def receive(self) -> list[Message]:
        """Return the messages that have come since the last call, in the order in which each rank sent them."""
        from mpi4py import MPI

        assert self._comm
        self.sending_to()  # which forgets those that have gone
        status = MPI.Status()
        # A probe that finds nothing may be the very call that brings a message in.
        while matched := self._comm.Improbe(status=status) or self._comm.Improbe(status=status):
            message = Message(status.source, status.tag, np.empty(status.count, np.uint8))
            self._receives.append((message, matched.Irecv(message.data)))
        whole, receives, self._receives = [], self._receives, []
        for message, request in receives:
            if all(earlier.sender != message.sender for earlier, _ in self._receives) and request.Test():
                whole.append(message)
            else:
                self._receives.append((message, request))
        return whole

    def start_gathering(self, *numbers: int) -> Gathering:
        """Every rank must call it, with as many numbers."""
        return Gathering(self._comm, numbers)

    def close(self) -> None:
        for _, request in self._sends:
            request.Free()
        if self._comm:
            self._comm.Free()
