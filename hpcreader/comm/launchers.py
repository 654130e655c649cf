"""What each launcher tells a process through its environment. No other file knows these variables."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass

COMMANDS = ("srun", "flux", "mpiexec", "torchrun")
MATCH_MPIRUN = "use the mpirun that came with this MPI library, or point MPI4PY_LIBMPI at the launcher's own library"


@dataclass(frozen=True)
class Launcher:
    """The names of one launcher's variables, and the remedy for when MPI does not join the processes that it starts."""

    remedy: str
    rank: str
    size: str = ""
    local_rank: str = ""
    local_size: str | Callable[[], int | None] = ""

    @property
    def present(self) -> bool:
        """The size tells, where there is one, since Slurm gives even a batch script a rank."""
        return _number(self.size or self.rank) is not None


def _flux_local_size() -> int | None:
    size, nodes = _number("FLUX_JOB_SIZE"), _number("FLUX_JOB_NNODES")
    return -(-size // nodes) if size and nodes else None


def _slurm_local_size() -> int | None:
    """Slurm lists the tasks of every node in runs, such as 2(x3),1."""
    runs = [run.rstrip(")").partition("(x") for run in os.environ.get("SLURM_STEP_TASKS_PER_NODE", "").split(",")]
    counts = [int(count) for count, _, repeats in runs if count for _ in range(int(repeats or 1))]
    node = _number("SLURM_NODEID")
    return counts[node] if node is not None and node < len(counts) else max(counts, default=None)


#: Inner launchers come first: the ranks of mpirun inherit the variables of the Slurm step that started its daemons.
LAUNCHERS = (
    Launcher(
        MATCH_MPIRUN,
        rank="OMPI_COMM_WORLD_RANK",
        size="OMPI_COMM_WORLD_SIZE",
        local_rank="OMPI_COMM_WORLD_LOCAL_RANK",
        local_size="OMPI_COMM_WORLD_LOCAL_SIZE",
    ),
    Launcher(  # Hydra sets all four, and other launchers that speak PMI set the first two
        f"{MATCH_MPIRUN}; under srun, choose another plugin from `srun --mpi=list`",
        rank="PMI_RANK",
        size="PMI_SIZE",
        local_rank="MPI_LOCALRANKID",
        local_size="MPI_LOCALNRANKS",
    ),
    Launcher(
        "load the site's MPI module, and remove any other MPI, such as the mpich wheel, or set MPI4PY_LIBMPI",
        rank="PALS_RANKID",
        local_rank="PALS_LOCAL_RANKID",
        local_size="PALS_LOCAL_SIZE",
    ),
    Launcher("the launcher speaks PMIx, so point MPI4PY_LIBMPI at a library that was built for it", rank="PMIX_RANK"),
    Launcher(
        "give `flux run` the `-o pmi=` setting that this MPI library needs",
        rank="FLUX_TASK_RANK",
        size="FLUX_JOB_SIZE",
        local_rank="FLUX_TASK_LOCAL_ID",
        local_size=_flux_local_size,
    ),
    Launcher(
        "give srun `--mpi=pmi2` for MPICH or `--mpi=pmix` for Open MPI (see `srun --mpi=list`)",
        rank="SLURM_PROCID",
        size="SLURM_STEP_NUM_TASKS",
        local_rank="SLURM_LOCALID",
        local_size=_slurm_local_size,
    ),
)
TORCHRUN = Launcher("", rank="RANK", size="WORLD_SIZE", local_rank="LOCAL_RANK", local_size="LOCAL_WORLD_SIZE")


def launched() -> bool:
    """Whether one of MPI's launchers has started this process, or torchrun above it."""
    return any(launcher.present for launcher in LAUNCHERS)


def rank() -> int | None:
    return _first(launcher.rank for launcher in _all() if launcher.present)


def size() -> int | None:
    """How many processes MPI's launcher has started: 1 if there is no launcher, and None if it does not say."""
    return _first(launcher.size for launcher in LAUNCHERS) if launched() else 1


def local_rank() -> int | None:
    """This process's place among all the job's processes on its node."""
    return _first(launcher.local_rank for launcher in _all())


def local_size() -> int | None:
    """How many of the job's processes are on this node."""
    return _first(launcher.local_size for launcher in _all())


def sign_of_peers() -> tuple[str, str] | None:
    """If this process is one of several, return what shows it, and the remedy for an MPI that does not see them."""
    sign = None
    for launcher in filter(lambda launcher: launcher.present, LAUNCHERS):
        if size := _number(launcher.size):  # which is exact, so the launchers around this one do not count
            return (f"{size} processes were launched ({launcher.size})", launcher.remedy) if size > 1 else sign
        if not sign and (least := max((_number(launcher.rank) or 0) + 1, _number(launcher.local_size) or 1)) > 1:
            sign = f"at least {least} processes were launched ({launcher.rank} is set)", launcher.remedy
    return sign


def torch_size() -> int:
    """How many processes torchrun, or another of torch's launchers, says that there are."""
    return (_number("WORLD_SIZE") or 1) if {"RANK", "LOCAL_RANK"} & os.environ.keys() else 1


def torch_rank() -> int | None:
    return _number(TORCHRUN.rank)


def torch_node() -> str:
    """Each torchrun is a node, also where several run on one machine."""
    return os.environ.get("GROUP_RANK", "")


def on_one_node() -> bool:
    """Whether torch's launcher says that all the processes are on this node."""
    return _number(TORCHRUN.local_size) == torch_size() > 1


def store_host() -> str | None:
    return os.environ.get("MASTER_ADDR")


def store_port() -> int | None:
    return _number("MASTER_PORT")


def gloo_interface() -> str:
    """The network that the user has chosen for torch's own TCP traffic, if any."""
    return os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0]


def under_torchrun() -> bool:
    """`accelerate launch` starts its processes through torchrun too."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def _all() -> tuple[Launcher, ...]:
    return (TORCHRUN, *LAUNCHERS) if under_torchrun() else LAUNCHERS


def _first(variables: Iterable[str | Callable[[], int | None]]) -> int | None:
    return next((number for number in map(_number, variables) if number is not None), None)


def _number(variable: str | Callable[[], int | None]) -> int | None:
    if callable(variable):
        return variable()
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None
