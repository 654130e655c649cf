"""Data that max_mem cannot hold."""

import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import psutil

import hpcreader
from benchmarks import array_peers, workloads
from benchmarks.report import Row
from benchmarks.workloads import RANKS, Workload, drain, job_rate, side_by_side

MIB = 2**20
HUGE = replace(workloads.SMALL, name="huge", samples=7_000_000)  # 21.5 GB, and ten times 2**31 elements


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    for workload, spill_dir, target in ((workloads.SMALL, None, 3), (workloads.GZIP, str(folder), 50)):
        workload = workload.shrunk(quick)
        path, tenth = workload.write(folder), workload.samples * workload.sample_size // 10
        ours, peer = workloads.on_ranks(epoch_rates, workload, path, {"max_mem": tenth, "spill_dir": spill_dir})[0]
        work = f"{workload.name}, a tenth in memory, the rest {'in spill' if spill_dir else 'read again'}"
        yield Row(work, ours, "DataLoader + h5py", peer, "samples/s", target)
        path.unlink()

    huge, max_mem = (replace(HUGE, samples=100_000), 32) if quick else (HUGE, 2048)
    ours, peer, peak = workloads.on_ranks(huge_epoch, huge, huge.write(folder), max_mem * MIB)[0]
    work = f"one file of {huge.samples * huge.sample_size / 1e9:.1f} GB, max_mem {max_mem} MiB"
    yield Row(f"{work}: an epoch", ours, "DataLoader + h5py", peer, "samples/s", note="partly beyond the page cache")
    allowed = max_mem + 512 * RANKS
    yield Row(
        f"{work}: peak PSS", peak / MIB, "max_mem + 512 MiB a rank", allowed, "MiB", 1, True, "beyond torch's own"
    )


def epoch_rates(workload: Workload, path: Path, store: dict) -> list[float]:
    with hpcreader.open(workload.config(path, **store)) as data, h5py.File(path) as file:
        workloads.check_against(data["train"], file["data"][()])
        peer = array_peers.data_loader(file["data"], workload.batch, data.rank, data.world_size)
        return list(side_by_side({"ours": lambda: drain(data["train"]), "peer": lambda: drain(peer(), 1)}, 3).values())


def huge_epoch(workload: Workload, path: Path, max_mem: int) -> tuple[float, float, int]:
    from mpi4py import MPI

    open_config, process, done = hpcreader.open, psutil.Process(), threading.Event()
    readings = [process.memory_full_info().pss]

    def sample_memory() -> None:
        while not done.wait(1):
            readings.append(process.memory_full_info().pss)

    def checked_epoch() -> int:
        for batch in data["train"]:
            stamped = batch["data"].numpy().reshape(len(batch.ids), -1)[:, :3] @ [1, 2**8, 2**16]
            assert np.array_equal(stamped, batch.ids), "a sample is not the one that its id names"
        readings.append(process.memory_full_info().pss)
        return workload.samples // RANKS

    threading.Thread(target=sample_memory).start()
    with open_config(workload.config(path, max_mem=max_mem)) as data, h5py.File(path) as file:
        try:
            ours = job_rate(checked_epoch)
        finally:
            done.set()
        batches = iter(array_peers.data_loader(file["data"], workload.batch, data.rank, data.world_size)())
        next(batches)  # the sampler's start is not counted
        peer = job_rate(lambda: drain(batches, 5))
    return ours, peer, MPI.COMM_WORLD.allreduce(max(readings) - readings[0])
