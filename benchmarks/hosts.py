"""Two hosts over TCP, one rank each. It needs MPICH, iproute2 and the right to make namespaces."""

from collections.abc import Iterator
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
# The last was not used in tuning.
TARGETS = {
    workloads.SMALL: 0.6,
    workloads.TINY: None,
    workloads.VOLUME: None,
    workloads.FIELD: None,
}


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    for workload, target in TARGETS.items():
        workload = workload.shrunk(quick)
        path = workload.write(folder)
        launch = {"ranks": None, "launcher": TWO_HOSTS, "env": workloads.WARM_MALLOC}
        rates, peer = workloads.on_ranks(epoch_rates, workload, path, **launch)[0]
        for way, rate in rates.items():
            work = f"{workload.name}, two hosts, {way}"
            if way in EXCHANGES:
                note = f"a bare gather, send and scatter: {rate['loop'] / rate['wire']:.2f}" if target else ""
                yield Row(work, rate["ours"], "wire limit", rate["wire"], "samples/s", target, note=note)
            yield Row(work, rate["ours"], "DataLoader + h5py", peer, "samples/s", 2)
        path.unlink()


def epoch_rates(workload: Workload, path: Path) -> tuple[dict[str, dict[str, float]], float]:
    """For each way of reading, its rate beside the limits'; and the peer's."""
    with h5py.File(path) as file:
        rows = file["data"]
        contestants, whole = {"wire": _wire_limit(workload)}, rows[()]
        stores = {exchange: {"exchange": exchange} for exchange in EXCHANGES}
        if workload.name == "small":
            contestants["loop"] = _bare_loop(whole, 6 * workload.batch)
            tenth = {"max_mem": whole.nbytes // 20}  # on each of two
            stores |= {f"{name}, a tenth in memory": store | tenth for name, store in stores.items()}
        if workload.name == "field":
            stores["copies: node"] = {"copies": "node"}
        rates = {}
        for name, store in stores.items():  # one at a time, since an idle reader's thread still polls
            with hpcreader.open(workload.config(path, **store)) as data:
                assert data.exchange == store.get("exchange", "local")
                data["train"].quiet()
                workloads.check_against(data["train"], whole)
                limits = contestants if name in EXCHANGES else {}
                rates[name] = side_by_side(limits | {"ours": epochs_of(data["train"], 2)})
        peer = array_peers.data_loader(rows, workload.batch, data.rank, data.world_size)
        return rates, side_by_side({"peer": lambda: drain(peer(), 0.5)}, rounds=3)["peer"]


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
