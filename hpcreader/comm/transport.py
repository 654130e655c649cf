"""All that the reader needs of a way to reach other ranks. `mpi/` and `tcp/` each provide it."""

from collections.abc import Callable, Generator
from types import FrameType
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

T = TypeVar("T")
Allocate = Callable[[tuple[int, ...]], np.ndarray]


class Message(NamedTuple):
    sender: int
    data: np.ndarray  # bytes


class Pending(Protocol):
    """Something under way. It may move only while it is polled, so call `done` until it is."""

    def done(self) -> bool: ...


class Receiving(Pending, Protocol):
    @property
    def rank(self) -> int:
        """The sender. If any would do, it is known once the message is done."""

    @property
    def size(self) -> int: ...

    def message(self) -> np.ndarray: ...


class Transport(Protocol):
    """Messages among some ranks. Those with one sender and one tag arrive in order, and must not change on the way."""

    rank: int
    size: int

    def send(self, message: np.ndarray, rank: int, tag: int) -> Pending: ...

    def receive(self, rank: int | None, tag: int, allocate: Allocate, at_most: int | None = None) -> Receiving:
        """The next message from that rank, or from any. A bound on its size saves a copy."""

    def post(self, message: np.ndarray, rank: int) -> Pending:
        """Send a small message to that rank's `arrivals`. A transport is used either for these or for tagged ones."""

    def arrivals(self) -> list[Message]:
        """Return what has been posted since the last call, in the order in which each rank posted it."""

    # The rest is collective.

    def start_gathering(self, mine: np.ndarray, rows: np.ndarray) -> Pending:
        """Fill `rows` with every rank's numbers."""

    def total(self, mine: np.ndarray) -> np.ndarray: ...

    def barrier(self) -> None: ...

    def gather(self, value: T) -> list[T]: ...

    def collect(self, value: T) -> list[T]:
        """Return every rank's value, of any size, on rank 0. The others get an empty list."""

    def broadcast(self, value: T) -> T: ...

    def spread(self, memory: np.ndarray, root: int) -> None:
        """Copy that rank's contiguous memory, of any size, to every other's."""

    def split(self, colour: int) -> Self: ...

    def split_by_node(self) -> Self: ...

    def close(self) -> None: ...


class Peers(Protocol):
    """The ranks that open a reader together, and what the script does with them. Making one is not collective."""

    members: tuple[int, ...]  # by their ranks in the whole job
    rank: int
    job_size: int
    allows_threads: bool
    can_kill: bool  # whether a rank that ends the job also ends those that have stopped running

    def connect(self) -> Generator[None, None, Transport]:
        """Make a new transport, and yield while waiting for the others. It is collective."""

    def share_of_machine(self) -> float:
        """Return less than 1 if the launcher has made several nodes of this machine. Connect first."""

    def listen(self) -> None:
        """End the job if a rank has died and the launcher may not know."""

    def watch_calls(self) -> None:
        """From now on, see the script's own calls on this kind of transport. It is collective."""

    def is_blocking_call(self, frame: FrameType) -> bool:
        """Whether a thread with this frame on top waits for these ranks in such a call."""

    def collective_calls(self) -> int:
        """Return how many collective ones the script has begun with these ranks."""

    def call_at_finalize(self, function: Callable[[], None]) -> None:
        """Call it if the script shuts the transport down by itself, while that can still be used."""
