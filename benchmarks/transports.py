"""The transport that torchrun's jobs use beside MPI's, on the two hosts of `hosts`, and in the same processes."""

import os
from collections.abc import Iterator
from pathlib import Path

import h5py

import hpcreader
from benchmarks import workloads
from benchmarks.hosts import EXCHANGES, TARGETS, TWO_HOSTS
from benchmarks.report import Row
from benchmarks.workloads import Workload, epochs_of, side_by_side


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    for workload in TARGETS:
        workload = workload.shrunk(quick)
        path = workload.write(folder)
        launch = {"ranks": None, "launcher": TWO_HOSTS, "env": workloads.WARM_MALLOC | {"GLOO_SOCKET_IFNAME": "wire"}}
        for exchange, (tcp, mpi) in workloads.on_ranks(epoch_rates, workload, path, **launch)[0].items():
            yield Row(f"{workload.name}, two hosts, {exchange}, with no MPI", tcp, "with MPI", mpi, "samples/s")
        path.unlink()


def epoch_rates(workload: Workload, path: Path) -> dict[str, list[float]]:
    """A reader on a process group takes the transport that torchrun would. MPI only keeps the time then."""
    from mpi4py import MPI
    from torch import distributed

    world = MPI.COMM_WORLD
    world.allreduce(0)  # the first holds the GIL, which only a reader on MPI guards against
    os.environ["GROUP_RANK"] = str(world.rank)  # the hosts share one name
    distributed.init_process_group("gloo", f"file://{path}.store", rank=world.rank, world_size=world.size)
    with h5py.File(path) as file:
        whole = file["data"][()]
    rates: dict[str, list[float]] = {exchange: [] for exchange in EXCHANGES}
    for exchange in EXCHANGES:
        for comm in (distributed.group.WORLD, world):  # one at a time, since an idle reader's thread still polls
            with hpcreader.open(workload.config(path, exchange=exchange), comm=comm) as data:
                assert data.exchange == exchange
                data["train"].quiet()
                workloads.check_against(data["train"], whole)
                rates[exchange].append(side_by_side({"ours": epochs_of(data["train"], 2)})["ours"])
    distributed.destroy_process_group()
    return rates
