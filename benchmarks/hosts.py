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
        for exchange in EXCHANGES:
            work = f"{workload.name}, two hosts, {exchange}"
            yield Row(work, rates[exchange], "wire limit", rates["wire"], "samples/s", target)
            yield Row(work, rates[exchange], "DataLoader + h5py", rates["peer"], "samples/s", 2)
        path.unlink()


def epoch_rates(workload: Workload, path: Path) -> dict[str, float]:
    with ExitStack() as stack:
        rows = stack.enter_context(h5py.File(path))["data"]
        contestants, whole = {"wire": _wire_limit(workload)}, rows[()]
        for exchange in EXCHANGES:
            data = stack.enter_context(hpcreader.open(workload.config(path, exchange=exchange)))
            assert data.exchange == exchange
            workloads.check_against(data["train"], whole)
            contestants[exchange] = epochs_of(data["train"], 2)
        peer = array_peers.data_loader(rows, workload.batch, data.rank, data.world_size)
        return side_by_side(contestants) | side_by_side({"peer": lambda: drain(peer(), 1.5)}, rounds=1)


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
