"""Small messages among some ranks, in calls that never wait. This is all that the watchdog needs of a transport."""

import numpy as np

from hpcreader.comm.transport import Message, Pending, Transport

EMPTY = np.empty(0, np.uint8)


class Gathering:
    """Every rank's numbers, on their way to every rank. Once it is `done`, `rows` has a row for each rank."""

    def __init__(self, transport: Transport | None, numbers: tuple[int, ...]) -> None:
        mine = np.array(numbers, np.int64)
        self.rows = np.tile(mine, (transport.size if transport else 1, 1))
        self._pending = transport.start_gathering(mine, self.rows) if transport else None

    def done(self) -> bool:
        return not self._pending or self._pending.done()


class Channel:
    """It has one rank if there is no transport. Only one thread at a time may use it."""

    def __init__(self, transport: Transport | None) -> None:
        self._transport = transport
        self._sends: list[tuple[int, Pending]] = []

    def send(self, rank: int, data: np.ndarray = EMPTY) -> None:
        """Start to send `data`, which must not change afterwards."""
        assert self._transport
        self._sends.append((rank, self._transport.post(data, rank)))

    def sending_to(self) -> set[int]:
        """Return the ranks to which a message is still on its way."""
        self._sends = [(rank, sending) for rank, sending in self._sends if not sending.done()]
        return {rank for rank, _ in self._sends}

    def receive(self) -> list[Message]:
        """Return the messages that have come since the last call, in the order in which each rank sent them."""
        assert self._transport
        self.sending_to()  # which forgets those that have gone
        return self._transport.arrivals()

    def start_gathering(self, *numbers: int) -> Gathering:
        """Every rank must call it, with as many numbers."""
        return Gathering(self._transport, numbers)
