"""Real MPI ranks for tests, always with a time limit."""

import os
import pickle
import runpy
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

TESTS = Path(__file__).parent
MPIEXEC = os.environ.get("HPCREADER_MPIEXEC") or str(Path(sys.executable).with_name("mpiexec"))


@dataclass
class Outcome:
    status: int
    out: str
    err: str
    ended: float  # by time.time()
    results: list = field(default_factory=list)  # of the ranks that returned, in rank order


def launch(command, ranks=1, nodes=1, env=None, timeout=150, cwd=None):
    """Run a command under mpiexec, or with `ranks=None` under no launcher."""
    env = os.environ | {"PYTHONPATH": str(TESTS), "OMP_NUM_THREADS": "1"} | (env or {})
    if ranks:
        command = [MPIEXEC, "-n", ranks, *command]
        env |= {"UCX_TLS": "sm,self"} | ({"MPIR_CVAR_NUM_CLIQUES": str(nodes)} if nodes > 1 else {})
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), env=env, cwd=cwd, text=True, **pipes) as process:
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
    rank = mpi.COMM_WORLD.rank if mpi and not mpi.Is_finalized() else os.getpid()
    Path(sys.argv[1]).with_name(f"rank{rank:08}").write_bytes(pickle.dumps(result))
