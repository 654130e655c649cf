"""A set of ranks that opens readers together. It outlives each reader, so that it can tell who has exited since."""

import itertools
from collections.abc import Callable
from functools import cache, wraps
from typing import TYPE_CHECKING

from hpcreader.comm.channel import Channel, Gathering

if TYPE_CHECKING:
    from mpi4py import MPI

_groups: dict[tuple[int, ...], "RankGroup"] = {}


class RankGroup:
    """There is one for all the communicators that have the same ranks in the same order."""

    def __init__(self, members: tuple[int, ...], rank: int, job_size: int) -> None:
        self.members, self.rank, self.job_size = members, rank, job_size  # the members by their ranks in the whole job
        self.reader_numbers = itertools.count()
        self._comm: MPI.Intracomm | None = None
        self._connection: tuple[Channel, MPI.Request] | None = None

    @staticmethod
    def of(comm: "MPI.Intracomm | None") -> "RankGroup":
        """It is not collective. With no communicator, the group is this process alone."""
        if comm is None:
            return _groups.setdefault((), RankGroup((0,), 0, 1))
        from mpi4py import MPI

        members = world_ranks(comm)
        group = _groups.setdefault(members, RankGroup(members, comm.rank, MPI.COMM_WORLD.size))
        group._comm = comm
        return group

    def connected(self) -> bool:
        """Every rank must poll this until it is true, before the first gathering."""
        if self._connection is None:
            assert self._comm
            own, duplicated = self._comm.Idup()
            self._connection = Channel(own), duplicated
        return self._connection[1].Test()

    def start_gathering(self, *numbers: int) -> Gathering:
        assert self._connection
        return self._connection[0].start_gathering(*numbers)


def world_ranks(comm: "MPI.Intracomm") -> tuple[int, ...]:
    from mpi4py import MPI

    group, world = comm.Get_group(), MPI.COMM_WORLD.Get_group()
    ranks = tuple(group.Translate_ranks(None, world))
    group.Free()
    world.Free()
    return ranks


@cache
def call_at_finalize(function: Callable[[], None]) -> None:
    """Call it if the script finalizes MPI by itself, while MPI can still be used."""
    from mpi4py import MPI

    usual = MPI.Finalize

    @wraps(usual)
    def finalize() -> None:
        function()  # beforehand, since MPICH stops being safe for threads as soon as it starts to finalize
        usual()

    MPI.Finalize = finalize
    # For any other way into MPI_Finalize, which deletes COMM_SELF's attributes first. This one is never deleted
    # otherwise, since a thread that did so would need the GIL while it held MPI's own lock.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: function()), True)
