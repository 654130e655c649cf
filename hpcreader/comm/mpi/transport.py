"""A transport on a communicator of its own. MPI's blocking calls burn a core, so a polled barrier goes before them."""

from typing import Any, Self, TypeVar

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

from hpcreader.comm.messages import pieces
from hpcreader.comm.mpi.transfers import ReceivingPieces, Requests
from hpcreader.comm.transport import Allocate, Message
from hpcreader.comm.waiting import wait_until

T = TypeVar("T")


class MpiTransport:
    def __init__(self, comm: Any) -> None:
        self._comm, self.rank, self.size = comm, comm.rank, comm.size
        self._arriving: list[tuple[Message, MPI.Request]] = []

    def send(self, message: np.ndarray, rank: int, tag: int) -> Requests:
        return Requests([self._comm.Isend(piece, rank, tag) for piece in pieces(message)], message)

    def receive(self, rank: int | None, tag: int, allocate: Allocate, at_most: int | None = None) -> ReceivingPieces:
        return ReceivingPieces(self._comm, rank, tag, allocate, at_most)

    def post(self, message: np.ndarray, rank: int) -> Requests:
        return Requests([self._comm.Isend(message.reshape(-1).view(np.uint8), rank)], message)

    def arrivals(self) -> list[Message]:
        status = MPI.Status()
        # A probe that finds nothing may be the very call that brings a message in.
        while matched := self._comm.Improbe(status=status) or self._comm.Improbe(status=status):
            message = Message(status.source, np.empty(status.count, np.uint8))
            self._arriving.append((message, matched.Irecv(message.data)))
        whole, arriving, self._arriving = [], self._arriving, []
        for message, request in arriving:
            if all(earlier.sender != message.sender for earlier, _ in self._arriving) and request.Test():
                whole.append(message)
            else:
                self._arriving.append((message, request))
        return whole

    def start_gathering(self, mine: np.ndarray, rows: np.ndarray) -> Requests:
        return Requests([self._comm.Iallgather(mine, rows)], (mine, rows))

    def total(self, mine: np.ndarray) -> np.ndarray:
        totals = np.empty_like(mine)
        wait_until(self._comm.Iallreduce(mine, totals).Test)
        return totals

    def barrier(self) -> None:
        wait_until(self._comm.Ibarrier().Test)

    def gather(self, value: T) -> list[T]:
        self.barrier()
        return self._comm.allgather(value)

    def collect(self, value: T) -> list[T]:
        self.barrier()
        return pkl5.Intracomm(self._comm).gather(value) or []

    def broadcast(self, value: T) -> T:
        self.barrier()
        return self._comm.bcast(value)

    def spread(self, memory: np.ndarray, root: int) -> None:
        for piece in pieces(memory):
            self._comm.Bcast(piece, root)

    def split(self, colour: int) -> Self:
        return type(self)(self._comm.Split(colour, self.rank))

    def split_by_node(self) -> Self:
        return type(self)(self._comm.Split_type(MPI.COMM_TYPE_SHARED))

    def close(self) -> None:
        self._comm.Free()
