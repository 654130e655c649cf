"""Starting MPI, and refusing a launch whose processes did not find each other."""

import multiprocessing
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from hpcreader.comm import launchers
from hpcreader.comm.cluster import Cluster
from hpcreader.comm.group import RankGroup, world_ranks
from hpcreader.comm.launchers import launched
from hpcreader.core.errors import ClusterError

if TYPE_CHECKING:
    from mpi4py import MPI

NO_TORCHRUN = (
    "torchrun and torch's other launchers do not start MPI, so each process would read everything: start the script "
    "with srun or mpirun, and call data.init_torch_distributed()"
)
NO_WORKERS = (
    "hpcreader cannot be used from a forked or spawned DataLoader worker: iterate over the role itself, "
    "which already prefetches on threads"
)


def join(comm: "MPI.Intracomm | None" = None, meet: Callable[[RankGroup], None] | None = None) -> Cluster:
    """Start MPI if need be, and return the ranks of `comm`, or of the whole job.

    It is collective. `meet` is called before anything that waits for the other ranks.
    """
    peers = launchers.sign_of_peers()
    in_worker = "torch" in sys.modules and sys.modules["torch"].utils.data.get_worker_info()
    if in_worker or (peers and multiprocessing.parent_process()):  # a child cannot stand in for its rank
        raise ClusterError(NO_WORKERS)
    # Under srun, torchrun's processes inherit one rank's variables, and would fight over its place in MPI.
    if comm is None and _torch_processes() > 1 and (not launched() or launchers.under_torchrun()):
        raise ClusterError(NO_TORCHRUN)
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        if not peers:
            return Cluster()
        raise ClusterError(
            f'no MPI library could be loaded: load the site\'s MPI module, or install the "mpich" extra ({error})'
        ) from None
    if not MPI.Is_initialized():
        MPI.Init_thread()
    if comm is None:
        comm = MPI.COMM_WORLD
    if MPI.COMM_WORLD.size == 1 and comm != MPI.COMM_SELF:
        if peers:
            sign, remedy = peers
            raise ClusterError(
                f"{sign}, but MPI sees 1, so each would read everything. The library is {library()}: {remedy}"
            )
        if _torch_processes() > 1:
            raise ClusterError(NO_TORCHRUN)
    if meet:
        meet(RankGroup.of(comm))
    return Cluster(comm)


def _torch_processes() -> int:
    """Return how many processes torch has been told that there are."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_world_size()
    return launchers.torch_size()


def library() -> str:
    from mpi4py import MPI

    return " ".join(MPI.Get_library_version().strip("\0").splitlines()[0].split(",")[0].split())


def trainer_number(comm: "MPI.Intracomm | None") -> int | None:
    """Return which part of the job `comm` is, if the job was split evenly, in blocks or in turn."""
    if comm is None:
        return 0
    from mpi4py import MPI

    ranks, parts = sorted(world_ranks(comm)), MPI.COMM_WORLD.size // comm.size
    first = ranks[0]
    if ranks == list(range(first, first + len(ranks))) and first % len(ranks) == 0:
        return first // len(ranks)
    return first if ranks == list(range(first, MPI.COMM_WORLD.size, parts)) else None
