"""What grows with the job, and what does not."""

import collections
import itertools
import re
import shutil
import time
import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

import hpcreader
from benchmarks import array_peers, workloads
from benchmarks.report import Row
from benchmarks.workloads import Workload, drain
from hpcreader.exchange.base import rows_by_node
from hpcreader.order import Order, Planner, Steps
from hpcreader.store.placement import Placement

MIB = 2**20
SMALL = workloads.SMALL


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    yield from _more_nodes(folder, 2048 if quick else 65_536)
    yield from _planning(10**6 if quick else 10**9)
    yield from _ten_times(folder, 1 if quick else 10)
    if shutil.which("strace"):
        yield from _file_system_calls(folder)


def _more_nodes(folder: Path, samples_a_rank: int) -> Iterator[Row]:
    """Each rank has the same work in every job. The ranks share the cores, so time is the planning threads' CPU."""
    costs = {}
    for nodes in (2, 4):
        workload = replace(SMALL, samples=samples_a_rank * 2 * nodes)
        costs[nodes] = np.mean(
            workloads.on_ranks(rank_costs, workload, workload.write(folder), ranks=2 * nodes, nodes=nodes), 0
        )
    work = "direct, 8 ranks on 4 nodes, a rank's"
    note = "the remote part is 1 - 1/nodes of that"
    yield Row(
        f"{work} bytes received", costs[4][0], "a sample's own size", SMALL.sample_size, "B/sample", 1, True, note
    )
    yield Row(f"{work} messages", costs[4][1], "4 ranks on 2 nodes", costs[2][1], "/1,000 samples", 1.1, True)
    yield Row(f"{work} planning", costs[4][2], "4 ranks on 2 nodes", costs[2][2], "ns/sample", 1.1, True)


def rank_costs(workload: Workload, path: Path) -> list[float]:
    time.perf_counter = time.thread_time  # which the stages are timed by
    with hpcreader.open(workload.config(path, exchange="direct")) as data:
        samples = workloads.epochs_of(data["train"], 8)()
        stats = data["train"].stats()
    return [
        stats["bytes_received"] / samples,
        stats["messages"] * 1e3 / samples,
        stats["seconds"]["plan"] * 1e9 / samples,
    ]


def _planning(samples: int) -> Iterator[Row]:
    large, memory = plan_one_rank(Order("train", 0, True, samples), 4096)
    note = f"{large * 1e3:,.0f} ms an epoch, at most {memory / MIB:.1f} MiB"
    small, _ = plan_one_rank(Order("train", 0, True, samples // 512), 8)
    large, small = (seconds * 1e9 * 4096 / samples for seconds in (large, small))
    work = f"planning one rank of 4,096 on {samples:,} samples"
    yield Row(work, large, "one of 8, with as many samples a rank", small, "ns/sample", at_most=True, note=note)


def plan_one_rank(order: Order, ranks: int) -> tuple[float, int]:
    """Seconds and bytes for the job's own code, with 4 ranks a node: an epoch's ids, and the node to ask for each."""
    samples = order.size

    def plan_epoch() -> None:
        placement = Placement(samples, 32 * MIB // SMALL.sample_size, np.arange(ranks) // 4, 1)
        steps = Steps(samples, SMALL.batch * ranks, ranks)
        planner = Planner(order, steps, 1, np.empty(0, np.int64))
        for fetch in itertools.takewhile(lambda fetch: fetch.epoch == 0, planner.fetches(0, 0, 32)):
            rows_by_node(placement.owners(fetch.ids))

    began = time.perf_counter()
    plan_epoch()
    seconds = time.perf_counter() - began
    tracemalloc.start()
    plan_epoch()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def _write_shards(folder: Path, files: int, rows: int) -> dict:
    folder.mkdir()
    for number in range(files):
        replace(SMALL, name=f"{number:05}", samples=rows).write(folder)
    reader = {"name": "hdf5", "data_filedir": folder, "data_file_pattern": "*.h5", "sample": "row"}
    return SMALL.config(folder) | {"reader": [reader]}


def _ten_times(folder: Path, size: int) -> Iterator[Row]:
    cases = {"samples": ((4, 2048 * size, 2), (4, 20480 * size, 2)), "files": ((30 * size, 64, 2), (300 * size, 64, 2))}
    cases["epochs"] = ((4, 2048 * size, 10), (4, 2048 * size, 100))
    for what, sizes in cases.items():
        results = []
        for files, rows, epochs in sizes:
            results += workloads.on_ranks(whole_job, _write_shards(folder / "shards", files, rows), epochs)[:1]
            shutil.rmtree(folder / "shards")
        (small, small_extra), (large, large_extra) = results
        note = f"memory beyond the data's: {small_extra / MIB:.0f} MiB, then {large_extra / MIB:.0f}"
        yield Row(f"ten times the {what}, open to close", large, "a tenth of that", small, "s", 11, True, note)


def whole_job(config: dict, epochs: int) -> tuple[float, int]:
    """Seconds, and this rank's private memory."""
    open_config, seconds, before = hpcreader.open, [], workloads.private_memory()
    for _ in range(3):
        began = time.perf_counter()
        with open_config(config) as data:
            workloads.epochs_of(data["train"], epochs)()
            after = workloads.private_memory()
        seconds.append(time.perf_counter() - began)
    return min(seconds), after - before


def _file_system_calls(folder: Path) -> Iterator[Row]:
    """What Lustre would be asked, by strace on a local disk: 3 epochs over 16 files of 24 MiB."""
    config, calls = _write_shards(folder / "traced", 16, 8192), {}
    for job in (our_epochs, peer_epochs):
        traced = "trace=openat,read,pread64,preadv,preadv2,sendfile,%%stat"
        strace = ["strace", "-ff", "-y", "-s", "0", "-e", traced, "-o", folder / job.__name__]
        workloads.on_ranks(job, config, launcher=strace)
        calls[job] = counts = collections.Counter()
        for trace in folder.glob(f"{job.__name__}.*"):
            for name, result in re.findall(r"^(\w+)\(.*/traced/\d+\.h5.* = (\d+)", trace.read_text(), re.MULTILINE):
                kind = "opens" if "open" in name else "stats" if "stat" in name else "reads"
                counts.update({kind: 1, "bytes": int(result) * (kind == "reads")})
    for kind in ("opens", "stats", "reads"):
        ours, peer = calls[our_epochs], calls[peer_epochs]
        sizes = (
            f"{c['bytes'] / MIB:,.0f} MiB in reads of {c['bytes'] / c['reads'] / 1024:,.0f} KiB" for c in (ours, peer)
        )
        note = ", against ".join(sizes) if kind == "reads" else ""
        yield Row(
            f"{kind} of 16 files in 3 epochs", ours[kind], "DataLoader + h5py", peer[kind], "calls", None, True, note
        )


def our_epochs(config: dict) -> None:
    with hpcreader.open(config) as data:
        workloads.epochs_of(data["train"], 3)()


def peer_epochs(config: dict) -> None:
    """At its best, with every file kept open."""
    from mpi4py import MPI
    from torch.utils.data import ConcatDataset

    rows = ConcatDataset([h5py.File(path)["data"] for path in sorted(config["reader"][0]["data_filedir"].iterdir())])
    epoch = array_peers.data_loader(rows, SMALL.batch, MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size)
    for _ in range(3):
        drain(epoch())
