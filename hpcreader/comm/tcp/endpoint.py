"""This process's sockets, which all its transports share.

Nothing here waits or has a thread: bytes move when any thread polls, as they do in MPI. A connection is made when it
is first needed, and carries messages one way, so two ranks never race to make it and none is closed with bytes unread.
"""

import errno
import hmac
import secrets
import select
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Generator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, NoReturn

import numpy as np

from hpcreader.comm.abort import end_job_for
from hpcreader.comm.node_file import cause_of
from hpcreader.comm.tcp.mailbox import Mailbox
from hpcreader.comm.waiting import LONGEST_SLEEP, Stepping
from hpcreader.core.errors import ClusterError

HELLO = struct.Struct("<32sq")  # the listener's secret, and the caller's rank
HEADER = struct.Struct("<qqq")  # a message's context, tag and size
GOODBYE = HEADER.pack(0, 0, -1)
MOST_BUFFERS = 64  # in one call
DIED = "which has died or has ended the job: the first error in the nodes' logs says why"


class Address(NamedTuple):
    host: str
    port: int
    secret: str  # which only those who can read the job's store know


class Outlet:
    """A connection to one rank, and what is queued for it."""

    def __init__(self, rank: int, connection: socket.socket) -> None:
        self.rank, self.connection = rank, connection
        self.queue: deque[memoryview] = deque()
        self.queued = self.sent = 0  # bytes so far
        self.watched = False


class Sending:
    def __init__(self, endpoint: "Endpoint", outlet: Outlet) -> None:
        self._endpoint, self._outlet, self._end = endpoint, outlet, outlet.queued

    @property
    def finished(self) -> bool:
        return self._outlet.sent >= self._end

    def done(self) -> bool:
        if not self.finished:
            self._endpoint.poll()
        return self.finished


class Endpoint:
    """Ranks are numbered as in the whole job. A rank whose connection ends without a goodbye ends the job."""

    def __init__(self, rank: int, host: str, on_all_interfaces: bool) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server(("" if on_all_interfaces else host, 0), family=family, backlog=2**16)
        self._listener.setblocking(False)
        self.rank, self.address = rank, Address(host, self._listener.getsockname()[1], secrets.token_hex(16))
        self.addresses: dict[int, Address] = {}
        self.mailbox, self.lock = Mailbox(), threading.RLock()
        self.gone: set[int] = set()  # those that have said goodbye
        self._events = select.epoll()
        self._events.register(self._listener, select.EPOLLIN)
        self._outlets: dict[int, Outlet] = {}  # by rank
        self._blocked: dict[int, Outlet] = {}  # by descriptor
        self._inlets: dict[int, tuple[socket.socket, Generator[None, None, None]]] = {}
        self._tasks: list[Stepping] = []
        self._leaving = False

    def send(self, rank: int, context: int, tag: int, data: Any) -> Sending:
        with self.lock:
            outlet = self._outlets.get(rank) or self._connect(rank)
            self._queue(outlet, HEADER.pack(context, tag, len(data)), data)
            return Sending(self, outlet)

    def start(self, task: Stepping) -> None:
        """Every poll takes it a step further, since other ranks may need this one to pass their messages on."""
        with self.lock:
            if not task.done():
                self._tasks.append(task)

    def poll(self) -> None:
        if not self.lock.acquire(blocking=False):  # another thread is at it
            return
        try:
            for descriptor, _ in self._events.poll(0):
                if descriptor in self._inlets:
                    self._read(descriptor)
                elif descriptor in self._blocked:
                    self._write(self._blocked[descriptor])
                else:
                    self._accept()
            if self._tasks:
                self._tasks = [task for task in self._tasks if not task.done()]
        finally:
            self.lock.release()

    def lost(self, rank: int, cause: str) -> NoReturn:
        end_job_for(ClusterError(f"rank {self.rank} has lost rank {rank}, {cause}"))

    def leave(self) -> None:
        """Tell the others that this process's end is no death."""
        with self.lock:
            self._leaving = True
            for outlet in self._outlets.values():
                self._queue(outlet, GOODBYE)
        while self._blocked:
            self.poll()
            time.sleep(LONGEST_SLEEP)

    def disown(self) -> None:
        """Call it in a forked child, whose copies of the connections would hide its parent's death."""
        connections = [each.connection for each in self._outlets.values()] + [each for each, _ in self._inlets.values()]
        for connection in (self._listener, *connections):
            connection.close()
        self._outlets, self._blocked, self.lock = {}, {}, threading.RLock()
        self._inlets, self._tasks, self._events = {}, [], select.epoll()

    def _connect(self, rank: int) -> Outlet:
        host, port, secret = self.addresses[rank]
        try:
            connection = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            with suppress(BlockingIOError):
                connection.connect((host, port))
        except OSError as error:
            self._cannot_send(rank, error, ever_did=False)
        outlet = self._outlets[rank] = Outlet(rank, connection)
        self._queue(outlet, HELLO.pack(secret.encode(), self.rank))
        return outlet

    def _queue(self, outlet: Outlet, *buffers: Any) -> None:
        outlet.queue.extend(memoryview(buffer) for buffer in buffers if len(buffer))
        outlet.queued += sum(map(len, buffers))
        if not outlet.watched:
            self._write(outlet)

    def _write(self, outlet: Outlet) -> None:
        queue, connection = outlet.queue, outlet.connection
        try:
            while queue:
                count = connection.sendmsg(islice(queue, MOST_BUFFERS), (), socket.MSG_NOSIGNAL)
                outlet.sent += count
                while queue and count >= len(queue[0]):
                    count -= len(queue.popleft())
                if count:
                    queue[0] = queue[0][count:]
        except BlockingIOError:
            pass
        except OSError as error:
            if not self._leaving:
                self._cannot_send(outlet.rank, error, ever_did=outlet.sent > 0)
            queue.clear()
        if queue and not outlet.watched:
            self._blocked[connection.fileno()], outlet.watched = outlet, True
            self._events.register(connection, select.EPOLLOUT)
        elif outlet.watched and not queue:
            self._events.unregister(connection)
            del self._blocked[connection.fileno()]
            outlet.watched = False

    def _cannot_send(self, rank: int, error: OSError, ever_did: bool) -> NoReturn:
        host, port, _ = self.addresses[rank]
        remedy = "unless it has died, set GLOO_SOCKET_IFNAME to an interface on which the nodes reach each other"
        unreachable = f"to which it cannot connect at {host}:{port} ({cause_of(error)})"
        self.lost(rank, DIED if ever_did else unreachable + f": {remedy}" * (error.errno != errno.EMFILE))

    def _accept(self) -> None:
        with suppress(OSError):  # no more are waiting, or the script has used up the descriptors for a moment
            while True:
                connection, _ = self._listener.accept()
                connection.setblocking(False)
                self._inlets[connection.fileno()] = connection, self._messages(connection)
                self._events.register(connection, select.EPOLLIN)

    def _read(self, descriptor: int) -> None:
        connection, messages = self._inlets[descriptor]
        if next(messages, True):
            self._events.unregister(connection)
            connection.close()
            del self._inlets[descriptor]

    def _messages(self, connection: socket.socket) -> Generator[None, None, None]:
        """Take in all that comes on one connection, and yield whenever nothing is there."""
        hello, header = bytearray(HELLO.size), bytearray(HEADER.size)
        if not (yield from _fill(connection, hello)):
            return
        secret, sender = HELLO.unpack(hello)
        if not hmac.compare_digest(secret, self.address.secret.encode()):
            return
        while (yield from _fill(connection, header)):
            if header == GOODBYE:
                return self.gone.add(sender)
            context, tag, size = HEADER.unpack(header)
            letter = self.mailbox.begin(context, tag, sender, size)
            if not (yield from _fill(connection, letter.data)):
                break
            letter.whole = True
            del letter  # or its memory could not go back to its pool
        if not self._leaving:
            self.lost(sender, DIED)


def _fill(connection: socket.socket, buffer: bytearray | np.ndarray) -> Generator[None, None, bool]:
    """Return whether the connection lasted until the buffer was full."""
    rest = memoryview(buffer)  # type: ignore[arg-type]
    while len(rest):
        try:
            if not (count := connection.recv_into(rest)):
                return False
            rest = rest[count:]
        except BlockingIOError:
            yield
        except OSError:
            return False
    return True
