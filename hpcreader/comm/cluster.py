"""The ranks of one job, their nodes, and the collective calls of start-up."""

import os
import pickle
import weakref
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from hpcreader.comm.channel import Channel
from hpcreader.comm.group import RankGroup
from hpcreader.comm.node_file import Address, NodeFile, aligned_offsets, create, reach
from hpcreader.comm.transport import Peers, Transport
from hpcreader.comm.waiting import Stepping
from hpcreader.core.errors import ClusterError, ReaderError

T = TypeVar("T")

_open_clusters: "weakref.WeakSet[Cluster]" = weakref.WeakSet()


class Cluster:
    """With no peers it is one rank, and needs no transport. Methods are collective unless they say not."""

    def __init__(self, peers: Peers | None = None) -> None:
        self.rank = self.local_rank = self.node = 0
        self.size = self.local_size = self.nodes = 1
        self.node_of = self.local_rank_of = np.zeros(1, np.int64)  # by rank
        self.allows_threads, self.share_of_machine = True, 1.0
        self.group = RankGroup.of(peers)
        self.job_size = self.group.job_size  # more than `size` where the job was split into trainers
        self._transports: list[Transport] = []
        self._memory: weakref.WeakSet[NodeFile] = weakref.WeakSet()
        _open_clusters.add(self)
        if peers is None or len(peers.members) == 1:
            return
        self.peers = peers  # which only a cluster of several ranks has
        self._world = Stepping(peers.connect()).wait()
        self.allows_threads, self.share_of_machine = peers.allows_threads, peers.share_of_machine()
        peers.watch_calls()
        self._local = self._world.split_by_node()
        self._transports = [self._world, self._local]
        self.rank, self.size = self._world.rank, self._world.size
        self.local_rank, self.local_size = self._local.rank, self._local.size
        # Launchers may deal ranks to nodes in any pattern.
        leaders, self.local_rank_of = np.array(self.gather((self._local.broadcast(self.rank), self.local_rank))).T
        self.node_of = np.unique(leaders, return_inverse=True)[1]
        self.node, self.nodes = int(self.node_of[self.rank]), int(self.node_of.max()) + 1
        self._leaders = self.split(min(self.local_rank, 1))

    def split(self, colour: int = 0) -> Transport:
        """Return a transport among the ranks with the same colour, which are numbered in order. `close` closes it."""
        self._transports.append(self._world.split(colour))
        return self._transports[-1]

    def channel(self, colour: int = 0) -> Channel:
        return Channel(self.split(colour) if self.size > 1 else None)

    def barrier(self) -> None:
        if self.size > 1:
            self._world.barrier()

    def gather(self, value: T) -> list[T]:
        """Return every rank's value, on every rank."""
        return self._world.gather(value) if self.size > 1 else [value]

    def gather_on_node(self, value: T) -> list[T]:
        return self._local.gather(value) if self.local_size > 1 else [value]

    def collect(self, value: T) -> list[T]:
        """Return every rank's value, of any size, on rank 0. The others get an empty list."""
        return self._world.collect(value) if self.size > 1 else [value]

    def broadcast(self, value: T) -> T:
        """Return rank 0's value."""
        return self._world.broadcast(value) if self.size > 1 else value

    def total(self, *values: float) -> list[float]:
        mine = np.array(values, np.float64)
        return (self._world.total(mine) if self.size > 1 else mine).tolist()

    def agree(self, work: Callable[[], T]) -> T:
        """Return this rank's result, unless the work fails on any rank: then the first such error is raised on all."""
        try:
            result = work()
        except ReaderError as error:
            self.raise_any(error)
        self.raise_any(None)
        return result

    def raise_any(self, error: ReaderError | None) -> None:
        if self.total(error is not None)[0]:
            first = next(found for found in self.gather(error) if found is not None)
            agreed = error if error is not None and error.args == first.args else first
            agreed.agreed_rank = self.rank
            raise agreed

    def from_first(self, work: Callable[[], T]) -> T:
        """Return the result of work that rank 0 alone does. Each node holds its arrays once."""
        if self.size == 1:
            return self.agree(work)
        result = self.agree(lambda: work() if self.rank == 0 else None)
        buffers: list[pickle.PickleBuffer] = []
        skeleton = pickle.dumps(result, protocol=5, buffer_callback=buffers.append)
        skeleton, sizes = self.broadcast((skeleton, [buffer.raw().nbytes for buffer in buffers]))
        offsets = aligned_offsets(sizes)
        shared = self.node_file(offsets[-1], reserve=True)
        for buffer, offset in zip(buffers, offsets, strict=False):
            shared.write(offset, np.frombuffer(buffer.raw(), np.uint8))
        memory = shared.map()
        self.spread(memory, 0)
        self.barrier()
        memory.flags.writeable = False
        return pickle.loads(skeleton, buffers=[memory[a : a + n] for a, n in zip(offsets, sizes, strict=False)])

    def spread(self, memory: np.ndarray, node: int) -> None:
        """Copy that node's contiguous shared memory to every other's. Pass a barrier before reading it."""
        if self.nodes > 1 and self.local_rank == 0:
            self._leaders.spread(memory, node)

    def node_file(self, size: int, folder: str | None = None, *, reserve: bool = False) -> NodeFile:
        """Return a nameless file that the ranks of each node share: memory, or disk under `folder`."""
        for by_name in (False, True):  # ranks in separate containers cannot reach each other's descriptors
            if file := self._share(partial(create, size, folder, by_name, reserve)):
                if folder is None:
                    self._memory.add(file)
                return file
        error = ClusterError("the ranks of a node cannot reach each other's memory: they must share /proc or /dev/shm")
        error.agreed_rank = self.rank
        raise error

    def node_array(self, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        """Return zeros that the ranks of each node share."""
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return self.node_file(size, reserve=True).map().view(dtype).reshape(shape)

    def memory_of_others(self) -> int:
        """Return the bytes of node memory that this process's other open clusters have filled. It is not collective."""
        files = [file for cluster in list(_open_clusters) if cluster is not self for file in list(cluster._memory)]
        return sum(os.fstat(file.descriptor).st_blocks * 512 for file in files)

    def close(self) -> None:
        _open_clusters.discard(self)
        while self._transports:
            self._transports.pop().close()

    def _share(self, make: Callable[[], tuple[NodeFile, Address]]) -> NodeFile | None:
        """Return the file that this node's first rank makes, or None if any rank of the job cannot reach its own."""
        file = address = fault = None
        try:
            if self.local_rank == 0:
                file, address = make()
        except ClusterError as error:
            fault = error
        address = self.gather_on_node(address)[0]
        try:
            file = file or (reach(address) if address else None)
        except ClusterError as error:
            fault = error
        missed = self.total(file is None)[0]
        if address and self.local_rank == 0:
            address.remove_name()
        if missed:
            self.raise_any(fault)
        return None if missed else file
