"""Messages of any size, on any transport."""

from collections.abc import Generator, Sequence

import numpy as np

from hpcreader.comm.transport import Allocate, Pending, Receiving, Transport

LARGEST_PIECE = 2**30  # that an MPI without large counts can carry


def pieces(array: np.ndarray) -> list[np.ndarray]:
    """Cut an array into pieces. The last is always shorter than the largest, which is how a receiver knows it."""
    data = array.reshape(-1).view(np.uint8)
    return [data[start : start + LARGEST_PIECE] for start in range(0, len(data) + 1, LARGEST_PIECE)]


def receive_into(transport: Transport, rank: int, tag: int, place: np.ndarray) -> Receiving:
    """Receive straight into a C-contiguous array. On MPI it must be smaller than the largest piece."""
    return transport.receive(rank, tag, lambda _: place.reshape(-1).view(np.uint8), place.nbytes)


def until_done(transfers: Sequence[Pending]) -> Generator[bool, None, None]:
    """Yield each time that some of the transfers are still under way."""
    while transfers := [transfer for transfer in transfers if not transfer.done()]:
        yield True


class AllGathering:
    """This brings every rank's message to every rank. `at_most` has what is known of each one's size.

    MPI_Allgatherv would need the exact sizes first, copies the rank's own message, and has 32-bit displacements.
    """

    def __init__(self, transport: Transport, tag: int, allocate: Allocate, at_most: dict[int, int | None]) -> None:
        self._transport, self._tag = transport, tag
        # So that no rank is everyone's first.
        others = [(transport.rank + step) % transport.size for step in range(1, transport.size)]
        self.receives = {rank: transport.receive(rank, tag, allocate, at_most.get(rank)) for rank in others}
        self._pending: list[Pending] = []

    def send(self, message: np.ndarray) -> None:
        sends = [self._transport.send(message, rank, self._tag) for rank in self.receives]
        self._pending = [*self.receives.values(), *sends]

    def done(self) -> bool:
        self._pending = [transfer for transfer in self._pending if not transfer.done()]
        return not self._pending

    def heard_any(self) -> bool:
        return any(receive.done() for receive in self.receives.values())
