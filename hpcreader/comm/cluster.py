"""The ranks of one job, their nodes, and the collective calls of start-up."""

import os
import pickle
import weakref
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from hpcreader.comm import blocking_calls, messages
from hpcreader.comm.channel import Channel
from hpcreader.comm.group import RankGroup
from hpcreader.comm.node_file import Address, NodeFile, aligned_offsets, create, reach
from hpcreader.comm.waiting import wait_until
from hpcreader.core.errors import ClusterError, ReaderError

if TYPE_CHECKING:
    from mpi4py import MPI

T = TypeVar("T")

_open_clusters: "weakref.WeakSet[Cluster]" = weakref.WeakSet()


class Cluster:
    """With no communicator it is one rank, and needs no MPI library. Methods are collective unless they say not."""

    def __init__(self, comm: "MPI.Intracomm | None" = None) -> None:
        self.rank = self.local_rank = self.node = 0
        self.size = self.local_size = self.nodes = 1
        self.node_of = self.local_rank_of = np.zeros(1, np.int64)  # by rank
        self.threads_may_call_mpi = True
        self.group = RankGroup.of(comm)
        self.job_size = self.group.job_size  # more than `size` where the job was split into trainers
        self._given = comm
        self._comms: list[Any] = []
        self._channels: list[Channel] = []
        self._memory: weakref.WeakSet[NodeFile] = weakref.WeakSet()
        _open_clusters.add(self)
        if comm is None or comm.size == 1:
            return
        from mpi4py import MPI

        self.threads_may_call_mpi = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self._world: Any
        self._world, duplicated = comm.Idup()
        wait_until(duplicated.Test)
        blocking_calls.make_visible()
        if comm.size == self.job_size:
            blocking_calls.meet_before_first_reductions()
        else:  # only this communicator can be made safe, by having its first reduction now
            comm.allreduce(0)
        self._local: Any = self._world.Split_type(MPI.COMM_TYPE_SHARED)
        self._comms = [self._world, self._local]
        self.rank, self.size = comm.rank, comm.size
        self.local_rank, self.local_size = self._local.rank, self._local.size
        # Launchers may deal ranks to nodes in any pattern.
        leaders, self.local_rank_of = np.array(self.gather((self._local.bcast(self.rank), self.local_rank))).T
        self.node_of = np.unique(leaders, return_inverse=True)[1]
        self.node, self.nodes = int(self.node_of[self.rank]), int(self.node_of.max()) + 1
        self._leaders = self.split(min(self.local_rank, 1))

    def split(self, colour: int = 0) -> "MPI.Intracomm":
        """Return a communicator of the ranks with the same colour. `close` frees it."""
        self._comms.append(self._world.Split(colour, self.rank))
        return self._comms[-1]

    def channel(self, colour: int = 0) -> Channel:
        """Return a channel among the ranks with the same colour, which are numbered in order. `close` closes it."""
        self._channels.append(Channel(self._world.Split(colour, self.rank) if self.size > 1 else None))
        return self._channels[-1]

    def is_blocking_call(self, frame: FrameType) -> bool:
        """Whether a thread with this frame on top waits in the transport for these ranks. It is not collective."""
        return blocking_calls.is_blocking_call(frame, None if self.size == self.job_size else self._given)

    def collective_calls(self) -> int:
        """Return how many collective calls of mpi4py's the script has begun with these ranks. It is not collective."""
        from mpi4py import MPI

        assert self._given
        return sum(blocking_calls.collective_calls[each] for each in {self._given.handle, MPI.COMM_WORLD.handle})

    def barrier(self) -> None:
        if self.size > 1:
            wait_until(self._world.Ibarrier().Test)

    def gather(self, value: T) -> list[T]:
        """Return every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        self.barrier()
        return self._world.allgather(value)

    def gather_on_node(self, value: T) -> list[T]:
        if self.local_size == 1:
            return [value]
        wait_until(self._local.Ibarrier().Test)
        return self._local.allgather(value)

    def collect(self, value: T) -> list[T]:
        """Return every rank's value, of any size, on rank 0. The others get an empty list."""
        if self.size == 1:
            return [value]
        from mpi4py.util import pkl5

        self.barrier()
        return pkl5.Intracomm(self._world).gather(value) or []

    def broadcast(self, value: T) -> T:
        """Return rank 0's value."""
        self.barrier()
        return self._world.bcast(value) if self.size > 1 else value

    def total(self, *values: float) -> list[float]:
        mine = np.array(values, np.float64)
        totals = mine.copy()
        if self.size > 1:
            wait_until(self._world.Iallreduce(mine, totals).Test)
        return totals.tolist()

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
            for piece in messages.pieces(memory):
                self._leaders.Bcast(piece, node)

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
        while self._channels:
            self._channels.pop().close()
        while self._comms:
            self._comms.pop().Free()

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
