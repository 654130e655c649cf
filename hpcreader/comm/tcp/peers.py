"""The ranks that torchrun has started, or those of a process group."""

import atexit
import os
import socket
from collections import Counter
from collections.abc import Callable, Generator
from functools import cache
from types import FrameType
from typing import Any

import torch.distributed as distributed

from hpcreader.comm import abort, launchers
from hpcreader.comm.node_file import cause_of
from hpcreader.comm.tcp import rendezvous
from hpcreader.comm.tcp.endpoint import Address, Endpoint
from hpcreader.comm.tcp.transport import TcpTransport, context_of
from hpcreader.core.errors import ClusterError

NO_RANK = (
    "torch has been told of several processes, but not which one this is: call torch.distributed.init_process_group "
    "before hpcreader.open, or start the script with torchrun. With Lightning's own launcher, open in setup()"
)

Node = tuple[str, str]  # a machine, and the launcher's own name for a node on it

_nodes: dict[tuple[int, ...], list[Node]] = {}  # of each set of ranks that has met
_connections: Counter[tuple[int, ...]] = Counter()


class TcpPeers:
    """The script has no calls of its own on this transport, and cannot shut it down."""

    allows_threads, can_kill = True, False

    def __init__(self, group: Any) -> None:
        started = distributed.is_initialized()
        rank = distributed.get_rank() if started else launchers.torch_rank()
        if rank is None:
            raise ClusterError(NO_RANK)
        self.job_size = distributed.get_world_size() if started else launchers.torch_size()
        self.members = tuple(range(self.job_size) if group is None else distributed.get_process_group_ranks(group))
        self.rank = self.members.index(rank)
        self._endpoint = _endpoint(rank)

    def connect(self) -> Generator[None, None, TcpTransport]:
        _connections[self.members] += 1
        node = socket.gethostname(), launchers.torch_node()
        transport = TcpTransport(
            self._endpoint, self.members, context_of(self.members, _connections[self.members]), node
        )
        if self.members not in _nodes:
            store = rendezvous.job_store()
            yield from self._introduce(store, node)
            # If rank 0 serves the store, all must have read it before it goes, and none may make its next one sooner.
            yield from _barrier(transport)
            del store
            yield from _barrier(transport)
        return transport

    def share_of_machine(self) -> float:
        nodes = _nodes[self.members]
        return nodes.count(nodes[self.rank]) / sum(machine == nodes[self.rank][0] for machine, _ in nodes)

    def listen(self) -> None:
        self._endpoint.poll()

    def watch_calls(self) -> None:
        pass

    def is_blocking_call(self, frame: FrameType) -> bool:
        return False

    def collective_calls(self) -> int:
        return 0

    def call_at_finalize(self, function: Callable[[], None]) -> None:
        pass

    def _introduce(self, store: Any, node: Node) -> Generator[None, None, None]:
        own = self._endpoint.address
        card = [*own, *node]
        cards = yield from rendezvous.exchange(store, context_of(self.members), self.rank, len(self.members), card)
        for member, (host, port, secret, *_) in zip(self.members, cards, strict=True):
            if rendezvous.is_loopback(host) and not rendezvous.is_loopback(own.host):
                host = rendezvous.route_to_store()[1]
            self._endpoint.addresses[member] = Address(host, port, secret)
        _nodes[self.members] = [(machine, name) for *_, machine, name in cards]


def _barrier(transport: TcpTransport) -> Generator[None, None, None]:
    meeting = transport.start_barrier()
    while not meeting.done():
        yield


@cache
def _endpoint(rank: int) -> Endpoint:
    """It is made before the first meeting, so that its exit handler runs after the one that closes readers."""
    host, on_all_interfaces = rendezvous.own_host()
    try:
        endpoint = Endpoint(rank, host, on_all_interfaces)
    except OSError as error:
        raise ClusterError(f"rank {rank} cannot listen on {host}: {cause_of(error)}") from None
    abort.note_rank_without_mpi(rank)
    atexit.register(endpoint.leave)
    os.register_at_fork(after_in_child=endpoint.disown)
    return endpoint
