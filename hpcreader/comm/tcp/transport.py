"""A transport on the process's sockets. Its context, a number that its ranks all work out, keeps its messages apart."""

import hashlib
import itertools
import operator
import pickle
from collections.abc import Callable, Generator, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from hpcreader.comm.tcp.endpoint import Endpoint, Sending
from hpcreader.comm.transport import Allocate, Message
from hpcreader.comm.waiting import Stepping, wait_until

T = TypeVar("T")
POSTED = -1  # a tag; each collective call has one of those below it
BRANCHES = 8  # of the tree in which ranks meet


def context_of(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], "little", signed=True)


class Incoming:
    def __init__(self, transport: "TcpTransport", rank: int | None, tag: int, allocate: Allocate | None) -> None:
        self._transport, self._endpoint, self._rank = transport, transport.endpoint, rank
        self._sender = None if rank is None else transport.members[rank]
        with self._endpoint.lock:
            self._claim = self._endpoint.mailbox.claim(transport.context, tag, self._sender, allocate)

    @property
    def finished(self) -> bool:
        was_gone, letter = self._sender in self._endpoint.gone, self._claim.letter
        if was_gone and letter is None:
            assert self._sender is not None
            self._endpoint.lost(self._sender, "which exited while a message from it was awaited")
        if letter is None or not letter.whole:
            return False
        if allocate := self._claim.allocate:  # it came before it was asked for
            place = allocate((len(letter.data),))[: len(letter.data)]
            place[:] = letter.data
            letter.data, self._claim.allocate = place, None
        return True

    def done(self) -> bool:
        if self.finished:
            return True
        self._endpoint.poll()
        return self.finished

    @property
    def rank(self) -> int:
        if self._rank is not None:
            return self._rank
        assert self._claim.letter
        return self._transport.places[self._claim.letter.sender]

    @property
    def size(self) -> int:
        return len(self.message())

    def message(self) -> np.ndarray:
        assert self._claim.letter
        return self._claim.letter.data


class Meeting(Stepping[T]):
    """A collective call, which moves on whenever the endpoint is polled."""

    def __init__(self, endpoint: Endpoint, work: Generator[None, None, T]) -> None:
        self._endpoint, self._task = endpoint, Stepping(work)
        endpoint.start(self._task)

    def done(self) -> bool:
        if not self._task.finished:
            self._endpoint.poll()
        if finished := self._task.finished:
            self.result = self._task.result
        return finished


class TcpTransport:
    def __init__(self, endpoint: Endpoint, members: Sequence[int], context: int, node: object) -> None:
        self.endpoint, self.members, self.context, self._node = endpoint, members, context, node
        self.places = {member: place for place, member in enumerate(members)}
        self.rank, self.size = self.places[endpoint.rank], len(members)
        self._tags = itertools.count(POSTED - 1, -1)

    def send(self, message: np.ndarray, rank: int, tag: int) -> Sending:
        return self.endpoint.send(self.members[rank], self.context, tag, message.reshape(-1).view(np.uint8))

    def receive(self, rank: int | None, tag: int, allocate: Allocate, at_most: int | None = None) -> Incoming:
        return Incoming(self, rank, tag, allocate)

    def post(self, message: np.ndarray, rank: int) -> Sending:
        return self.send(message, rank, POSTED)

    def arrivals(self) -> list[Message]:
        with self.endpoint.lock:
            self.endpoint.poll()
            letters = self.endpoint.mailbox.take_whole(self.context, POSTED)
        return [Message(self.places[letter.sender], letter.data) for letter in letters]

    def start_gathering(self, mine: np.ndarray, rows: np.ndarray) -> Meeting[None]:
        def filling(folding: Generator[None, None, dict[int, list[int]]]) -> Generator[None, None, None]:
            numbers = yield from folding
            rows[list(numbers)] = list(numbers.values())

        return Meeting(self.endpoint, filling(self._fold(next(self._tags), {self.rank: mine.tolist()}, operator.or_)))

    def start_barrier(self) -> Meeting[int]:
        return self._meeting(0, max)

    def total(self, mine: np.ndarray) -> np.ndarray:
        return self._meeting(mine, operator.add).wait()

    def barrier(self) -> None:
        self.start_barrier().wait()

    def gather(self, value: T) -> list[T]:
        return _in_order(self._meeting({self.rank: pickle.dumps(value)}, operator.or_).wait())

    def collect(self, value: T) -> list[T]:
        self.barrier()  # or values would pile up at a rank that is not yet here
        values = self._meeting({self.rank: pickle.dumps(value)}, operator.or_, back=False).wait()
        return [] if self.rank else _in_order(values)

    def broadcast(self, value: T) -> T:
        return pickle.loads(self._meeting(b"" if self.rank else pickle.dumps(value), operator.add).wait())

    def spread(self, memory: np.ndarray, root: int) -> None:
        tag, data, place = next(self._tags), memory.reshape(-1).view(np.uint8), (self.rank - root) % self.size
        incoming = Incoming(self, ((place - 1) // 2 + root) % self.size, tag, lambda _: data) if place else None
        self.barrier()  # so that nothing comes before it has its place
        if incoming:
            wait_until(incoming.done)
        children = range(2 * place + 1, min(2 * place + 3, self.size))
        for sending in [self.send(data, (child + root) % self.size, tag) for child in children]:
            wait_until(sending.done)

    def split(self, colour: object) -> Self:
        colours = self.gather(colour)
        members = [member for member, theirs in zip(self.members, colours, strict=True) if theirs == colour]
        return type(self)(self.endpoint, members, context_of(self.context, next(self._tags), members), self._node)

    def split_by_node(self) -> Self:
        return self.split(self._node)

    def close(self) -> None:
        with self.endpoint.lock:
            self.endpoint.mailbox.forget(self.context)

    def _meeting(self, value: T, combine: Callable[[T, T], T], back: bool = True) -> Meeting[T]:
        return Meeting(self.endpoint, self._fold(next(self._tags), value, combine, back))

    def _fold(self, tag: int, value: T, combine: Callable[[T, T], T], back: bool = True) -> Generator[None, None, T]:
        """Combine the values up a tree, and send the result back down it."""
        parent = [(self.rank - 1) // BRANCHES] if self.rank else []
        children = range(self.rank * BRANCHES + 1, min((self.rank + 1) * BRANCHES + 1, self.size))
        for child in children:
            value = combine(value, (yield from self._hear(child, tag)))
        yield from self._tell(value, parent, tag)
        if back:
            value = (yield from self._hear(parent[0], tag)) if parent else value
            yield from self._tell(value, children, tag)
        return value

    def _hear(self, rank: int, tag: int) -> Generator[None, None, Any]:
        incoming = Incoming(self, rank, tag, None)
        while not incoming.finished:
            yield
        return pickle.loads(incoming.message().data)

    def _tell(self, value: object, ranks: Sequence[int], tag: int) -> Generator[None, None, None]:
        data = np.frombuffer(pickle.dumps(value) if ranks else b"", np.uint8)
        sends = [self.send(data, rank, tag) for rank in ranks]
        while not all(sending.finished for sending in sends):
            yield


def _in_order(pickles: dict[int, bytes]) -> list[Any]:
    return [pickle.loads(pickles[rank]) for rank in sorted(pickles)]
