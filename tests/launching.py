"""Real MPI ranks for tests, always with a time limit.

HPCREADER_MPIEXEC chooses the launcher, HPCREADER_MPIEXEC_FLAGS adds to its arguments, and MPI4PY_LIBMPI chooses the
library. By default they are the ones beside Python, or else the site's.
"""

import os
import pickle
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import psutil

TESTS = Path(__file__).parent
PATH = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
MPIEXEC = os.environ.get("HPCREADER_MPIEXEC") or shutil.which("mpiexec", path=PATH)
UNSHARE = ["unshare", *["--map-root-user"] * bool(os.getuid())]
PRIVATE_NETWORK = [*UNSHARE, "--net", str(TESTS / "site" / "private_network.sh")]

#: Keeps Open MPI on this machine, and lets it run more ranks than there are cores. Other libraries ignore it.
OPEN_MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_ess_singleton_isolated": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_osc": "sm",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}
OPEN_MPI_NODES = {
    "OMPI_MCA_btl": "self,vader,tcp",
    "OMPI_MCA_btl_tcp_if_include": "inside",
    "OMPI_MCA_oob_tcp_if_include": "inside",
    "OMPI_MCA_orte_leave_session_attached": "1",  # its daemons stay our descendants, for the time limit to kill
    "OMPI_MCA_plm": "rsh",
    "OMPI_MCA_plm_rsh_agent": str(TESTS / "site" / "made_up_node.sh"),
    "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
}

#: The real one, on a free port of this machine.
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--rdzv-backend=c10d", "--local-addr=127.0.0.1"]


@dataclass
class Outcome:
    status: int
    out: str
    err: str
    ended: float  # by time.time()
    results: list = field(default_factory=list)  # of the ranks that returned, in rank order


def skip(reason):
    import pytest  # which ranks do without

    pytest.skip(reason)


@cache
def launcher_kind():
    """It is "mpich", "openmpi" or "other"."""
    if not MPIEXEC:
        skip("there is no mpiexec")
    version = subprocess.run([MPIEXEC, "--version"], capture_output=True, text=True, timeout=60).stdout
    return "mpich" if "HYDRA" in version else "openmpi" if "open-mpi.org" in version else "other"


@cache
def need_private_network():
    if not shutil.which("unshare") or subprocess.run([*PRIVATE_NETWORK, "true"], capture_output=True).returncode:
        skip("a private network needs `unshare`, `ip` and the right to make namespaces")


def mpiexec(ranks, nodes=1):
    """A launch's first words and its variables. Ranks are dealt to the nodes in turn."""
    kind = launcher_kind()
    words = [MPIEXEC, "-n", ranks, *shlex.split(os.environ.get("HPCREADER_MPIEXEC_FLAGS", ""))]
    if nodes == 1:
        return words, {"UCX_TLS": "sm,self"}
    if kind == "mpich":
        return words, {"UCX_TLS": "sm,self", "MPIR_CVAR_NUM_CLIQUES": str(nodes)}
    if kind == "other":
        skip(f"{MPIEXEC} cannot make up nodes")
    need_private_network()
    hosts = ",".join(f"127.0.0.{2 + node}:{ranks}" for node in range(nodes))  # names that need no look-up
    return [*PRIVATE_NETWORK, *words, "--host", hosts, "--map-by", "node"], OPEN_MPI_NODES


def launch(command, ranks=1, nodes=1, env=None, timeout=150, cwd=None, launcher=(), transport="mpi"):
    """Run a command under mpiexec, or with `ranks=None` under `launcher`, which is none by default.

    With `transport="torch"` it must be Python and a script, and runs as under torchrun.
    """
    imports = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    env = os.environ | OPEN_MPI_SETTINGS | {"PYTHONPATH": imports, "OMP_NUM_THREADS": "1"} | (env or {})
    if transport == "torch":
        command = [sys.executable, TESTS / "like_torchrun.py", ranks, nodes, *command[1:]]
    elif ranks:
        words, variables = mpiexec(ranks, nodes)
        command, env = [*words, *command], env | variables
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, [*launcher, *command])), env=env, cwd=cwd, text=True, **pipes) as process:
        try:
            out, err = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
            process.kill()
            raise AssertionError(f"still running after {timeout} s:\n{process.communicate()[1]}") from None
    return Outcome(process.returncode, out, err, time.time())


def on_ranks(function, *args, check=True, **options):
    """Call a test module's function on every rank. Takes the options of `launch`."""
    with tempfile.TemporaryDirectory() as folder:
        call = Path(folder, "call")
        call.write_bytes(pickle.dumps((function.__code__.co_filename, function.__name__, args)))
        outcome = launch([sys.executable, __file__, call], **options)
        outcome.results = [pickle.loads(path.read_bytes()) for path in sorted(Path(folder).glob("rank*"))]
    assert not check or outcome.status == 0, outcome.err
    return outcome


if __name__ == "__main__":
    file, name, arguments = pickle.loads(Path(sys.argv[1]).read_bytes())
    result = runpy.run_path(file)[name](*arguments)
    mpi = sys.modules.get("mpi4py.MPI")
    rank = mpi.COMM_WORLD.rank if mpi and not mpi.Is_finalized() else int(os.environ.get("RANK", os.getpid()))
    Path(sys.argv[1]).with_name(f"rank{rank:08}").write_bytes(pickle.dumps(result))
