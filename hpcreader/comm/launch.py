"""Starting MPI, and refusing a launch whose processes did not find each other."""

import multiprocessing
import os
import sys
from typing import TYPE_CHECKING

from hpcreader.comm.cluster import Cluster
from hpcreader.core.errors import ClusterError

if TYPE_CHECKING:
    from mpi4py import MPI

MATCH_MPIRUN = "use the mpirun that came with this MPI library, or point MPI4PY_LIBMPI at the launcher's own library"
# The first that is set decides: mpirun's ranks inherit the size of the Slurm step that started its daemons.
LAUNCHERS = {
    "OMPI_COMM_WORLD_SIZE": MATCH_MPIRUN,
    "PMI_SIZE": f"{MATCH_MPIRUN}; under srun, choose another plugin from `srun --mpi=list`",
    "FLUX_JOB_SIZE": "give `flux run` the `-o pmi=` setting that this MPI library needs",
    "SLURM_STEP_NUM_TASKS": "give srun `--mpi=pmi2` for MPICH or `--mpi=pmix` for Open MPI (see `srun --mpi=list`)",
}
NO_TORCHRUN = (
    "torchrun and torch's other launchers do not start MPI, so each process would read everything: start the script "
    "with srun or mpirun, and call data.init_torch_distributed()"
)
NO_WORKERS = (
    "hpcreader cannot be used from a forked or spawned DataLoader worker: iterate over the role itself, "
    "which already prefetches on threads"
)


def join(comm: "MPI.Intracomm | None" = None) -> Cluster:
    """The ranks of `comm`, or of the whole job."""
    variable = next((name for name in LAUNCHERS if name in os.environ), None)
    processes = int(os.environ[variable]) if variable else 1
    in_worker = "torch" in sys.modules and sys.modules["torch"].utils.data.get_worker_info()
    if in_worker or (processes > 1 and multiprocessing.parent_process()):  # a child cannot stand in for its rank
        raise ClusterError(NO_WORKERS)
    # Under srun, torchrun's processes inherit one rank's variables, and would fight over its place in MPI.
    if comm is None and _torch_processes() > 1 and (not launched() or "TORCHELASTIC_RUN_ID" in os.environ):
        raise ClusterError(NO_TORCHRUN)
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        if processes == 1 and "PMIX_RANK" not in os.environ:
            return Cluster()
        raise ClusterError(
            f'no MPI library could be loaded: load the site\'s MPI module, or install the "mpich" extra ({error})'
        ) from None
    if not MPI.Is_initialized():
        MPI.Init_thread()
    if comm is None:
        comm = MPI.COMM_WORLD
    if MPI.COMM_WORLD.size == 1 and comm != MPI.COMM_SELF:
        if variable and processes > 1:
            raise ClusterError(
                f"{processes} processes were launched ({variable}), but MPI sees 1, so each would read everything. "
                f"The library is {library()}: {LAUNCHERS[variable]}"
            )
        if _torch_processes() > 1:
            raise ClusterError(NO_TORCHRUN)
    return Cluster(comm if comm.size > 1 else None)


def _torch_processes() -> int:
    """How many torch has been told that there are."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_world_size()
    return int(os.environ.get("WORLD_SIZE") or 1) if {"RANK", "LOCAL_RANK"} & os.environ.keys() else 1


def launched() -> bool:
    return any(name in os.environ for name in (*LAUNCHERS, "PMIX_RANK"))


def library() -> str:
    from mpi4py import MPI

    return " ".join(MPI.Get_library_version().strip("\0").splitlines()[0].split(",")[0].split())


def trainer_number(comm: "MPI.Intracomm | None") -> int | None:
    """Which part of the job `comm` is, if the job was split evenly, in blocks or in turn."""
    if comm is None:
        return 0
    from mpi4py import MPI

    group, world = comm.Get_group(), MPI.COMM_WORLD.Get_group()
    ranks, parts = sorted(group.Translate_ranks(None, world)), world.size // group.size
    group.Free()
    world.Free()
    first = ranks[0]
    if ranks == list(range(first, first + len(ranks))) and first % len(ranks) == 0:
        return first // len(ranks)
    return first if ranks == list(range(first, MPI.COMM_WORLD.size, parts)) else None
