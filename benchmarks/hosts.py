"""Two hosts over TCP, one rank each. It needs MPICH, iproute2 and the right to make namespaces."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np

import hpcreader
from benchmarks import array_peers, workloads
from benchmarks.report import Row
from benchmarks.workloads import Workload, drain, epochs_of, side_by_side
from tests import launching

EXCHANGES = ("direct", "allgather")
TWO_HOSTS = [*launching.UNSHARE, "--net", "--mount", Path(__file__).with_name("two_hosts.sh"), launching.MPIEXEC]
TARGETS = {workloads.SMALL: 0.6, workloads.TINY: None, workloads.VOLUME: None}


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    for workload, target in TARGETS.items():
        workload = workload.shrunk(quick)
        path = workload.write(folder)
        rates = workloads.on_ranks(epoch_rates, workload, path, ranks=None, launcher=TWO_HOSTS)[0]
        if target:
            work = f"{workload.name}, two hosts, a bare loop in place of hpcreader"
            yield Row(work, rates["loop"], "wire limit", rates["wire"], "samples/s", note="gather, send, scatter")
        for exchange in EXCHANGES:
            work = f"{workload.name}, two hosts, {exchange}"
            yield Row(work, rates[exchange], "wire limit", rates["wire"], "samples/s", target)
            yield Row(work, rates[exchange], "DataLoader + h5py", rates["peer"], "samples/s", 2)
        path.unlink()


def epoch_rates(workload: Workload, path: Path) -> dict[str, float]:
    with ExitStack() as stack:
        rows = stack.enter_context(h5py.File(path))["data"]
        contestants, whole = {"wire": _wire_limit(workload)}, rows[()]
        if workload.name == "small":
            contestants["loop"] = _bare_loop(whole, 6 * workload.batch)
        for exchange in EXCHANGES:
            data = stack.enter_context(hpcreader.open(workload.config(path, exchange=exchange)))
            assert data.exchange == exchange
            data["train"].quiet()
            workloads.check_against(data["train"], whole)
            contestants[exchange] = epochs_of(data["train"], 2)
        peer = array_peers.data_loader(rows, workload.batch, data.rank, data.world_size)
        return side_by_side(contestants) | side_by_side({"peer": lambda: drain(peer(), 0.5)}, rounds=1)


def _wire_limit(workload: Workload):
    """Only an Ialltoallv of each step's remote half, between buffers that are reused."""
    from mpi4py import MPI

    world, half = MPI.COMM_WORLD, workload.batch * workload.sample_size // 2
    sent, received = np.ones(half, np.uint8), np.ones(half, np.uint8)
    layout = ([half * (rank != world.rank) for rank in range(2)], [0, 0])
    steps = workload.samples // workload.batch

    def exchange() -> int:
        for _ in range(steps):
            world.Ialltoallv((sent, layout), (received, layout)).Wait()
        return steps * workload.batch

    return exchange


def _bare_loop(whole: np.ndarray, window: int):
    """The copies that any exchange needs, in windows as large as ours, with the order given and no requests."""
    from mpi4py import MPI

    world, rng, half = MPI.COMM_WORLD, np.random.default_rng(0), window // 2
    windows = rng.integers(len(whole), size=(len(whole) // window, window + half))
    remote_rows = np.sort(rng.permutation(window)[:half])
    windows[:, remote_rows] = 0
    out, sent, received = whole[:window].copy(), whole[:half].copy(), whole[:half].copy()

    def exchange() -> int:
        for ids in windows:
            whole.take(ids[window:], 0, sent, "clip")
            MPI.Request.Waitall([world.Irecv(received, 1 - world.rank), world.Isend(sent, 1 - world.rank)])
            whole.take(ids[:window], 0, out, "clip")
            out[remote_rows] = received
        return len(windows) * window

    return exchange
