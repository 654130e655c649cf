"""The ranks of a communicator of the script's."""

from collections.abc import Callable, Generator
from functools import cache, wraps
from types import FrameType

from mpi4py import MPI

from hpcreader.comm.mpi import blocking_calls
from hpcreader.comm.mpi.transport import MpiTransport


class MpiPeers:
    can_kill = True

    def __init__(self, comm: MPI.Intracomm | None) -> None:
        if not MPI.Is_initialized():
            MPI.Init_thread()
        self._comm = MPI.COMM_WORLD if comm is None else comm
        self.members, self.rank = blocking_calls.world_ranks(self._comm), self._comm.rank
        self.job_size, self.allows_threads = MPI.COMM_WORLD.size, MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self.alone_on_purpose = self._comm == MPI.COMM_SELF
        self._whole_job, self._handles = len(self.members) == self.job_size, {self._comm.handle, MPI.COMM_WORLD.handle}

    def connect(self) -> Generator[None, None, MpiTransport]:
        own, duplicated = self._comm.Idup()
        while not duplicated.Test():
            yield
        return MpiTransport(own)

    def share_of_machine(self) -> float:
        return 1

    def listen(self) -> None:
        """MPI's launchers see to it."""

    def watch_calls(self) -> None:
        blocking_calls.make_visible()
        if self._whole_job:
            blocking_calls.meet_before_first_reductions()
        else:  # only this communicator can be made safe, by having its first reduction now
            self._comm.allreduce(0)

    def is_blocking_call(self, frame: FrameType) -> bool:
        return blocking_calls.is_blocking_call(frame, None if self._whole_job else self._comm)

    def collective_calls(self) -> int:
        return sum(blocking_calls.collective_calls[handle] for handle in self._handles)

    def call_at_finalize(self, function: Callable[[], None]) -> None:
        _call_at_finalize(function)


@cache
def _call_at_finalize(function: Callable[[], None]) -> None:
    usual = MPI.Finalize

    @wraps(usual)
    def finalize() -> None:
        function()  # beforehand, since MPICH stops being safe for threads as soon as it starts to finalize
        usual()

    MPI.Finalize = finalize
    # For any other way into MPI_Finalize, which deletes COMM_SELF's attributes first. This one is never deleted
    # otherwise, since a thread that did so would need the GIL while it held MPI's own lock.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: function()), True)
