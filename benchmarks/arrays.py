"""Shuffled arrays on one node: epochs, preload and memory."""

import importlib.util
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import psutil

import hpcreader
from benchmarks import array_peers, workloads
from benchmarks.report import Row
from benchmarks.workloads import RANKS, Workload, drain, epochs_of, job_rate, side_by_side

# The last two were not used in tuning.
GATHER_TARGETS = {
    workloads.TINY: 0.6,
    workloads.SMALL: 0.75,
    workloads.GZIP: 0.75,
    workloads.VOLUME: 0.75,
    Workload("odd", (7, 111), "float64", 100_003, 37): None,
    Workload("few", (1, 28, 28), "uint8", 6_000, 16): None,
}
LIMIT, FROM_FILE, IN_MEMORY = "gather limit", "DataLoader + h5py", "DataLoader, whole data set in each rank"
BATCH_INDEXED = "DataLoader in memory, indexed a batch at a time"
PEER_TARGETS = {("small", FROM_FILE): 25, ("small", IN_MEMORY): 5}
NEAR = 0.375  # of the limit; twice such a peer is more than the target against the limit itself
MIB = 2**20


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    for workload, gather_target in GATHER_TARGETS.items():
        workload = workload.shrunk(quick)
        path, name = workload.write(folder), workload.name
        rates = workloads.on_ranks(epoch_rates, workload, path, env=workloads.WARM_MALLOC)[0]
        ours = rates.pop("ours")
        if name == "small":
            yield Row("small, `cache`", rates.pop("cache"), IN_MEMORY, rates[IN_MEMORY], "samples/s", 2)
        for against, theirs in rates.items():
            target = gather_target if against == LIMIT else PEER_TARGETS.get((name, against), 2)
            near_limit = against != LIMIT and theirs > NEAR * rates[LIMIT]
            note = f"which is itself {theirs / rates[LIMIT]:.0%} of the limit" * near_limit
            yield Row(name, ours, against, theirs, "samples/s", None if near_limit else target, note=note)
        yield Row(
            f"{name}, `hpcreader run`",
            workloads.run_rate(workload.config(path), folder),
            LIMIT,
            rates[LIMIT],
            "samples/s",
        )
        if name in ("small", "volume"):
            ours, plain, early, late = workloads.on_ranks(preload_and_memory, workload, path)[0]
            yield Row(f"{name}, whole `open`", ours / MIB, "plain read into shared memory", plain / MIB, "MiB/s", 0.7)
            allowed = 1.1 * workload.samples * workload.sample_size / MIB + 256 * RANKS
            note = f"{early / MIB:,.0f} MiB after 2 epochs, {late / MIB:,.0f} after 22"
            yield Row(f"{name}, node's PSS", late / MIB, "1.1x data + 256 MiB a rank", allowed, "MiB", 1, True, note)
        path.unlink()


def epoch_rates(workload: Workload, path: Path) -> dict[str, float]:
    with hpcreader.open(workload.config(path)) as data, h5py.File(path, rdcc_nbytes=64 * MIB) as file:
        train, whole, share = data["train"], file["data"][()], (workload.batch, data.rank, data.world_size)
        workloads.check_against(train, whole)
        epochs = min(100, max(4, 2**31 // whole.nbytes))  # so that the head start of prefetch is lost in them
        ours = epochs_of(train, epochs)
        rates = side_by_side({"ours": ours, LIMIT: gather_limit(whole, data, workload.batch, epochs)})

        peers = {
            FROM_FILE: array_peers.data_loader(file["data"], *share),
            IN_MEMORY: array_peers.data_loader(whole, *share),
            BATCH_INDEXED: array_peers.batch_indexed(whole, *share),
        }
        for module, peer in {"grain": array_peers.grain, "spdl": array_peers.spdl}.items():
            if importlib.util.find_spec(module):
                peers[f"{'SPDL' if module == 'spdl' else 'Grain'}, whole data set in each rank"] = peer(whole, *share)
        rates |= side_by_side({name: lambda peer=peer: drain(peer(), 0.7) for name, peer in peers.items()}, rounds=1)
    if workload.name == "small":
        with hpcreader.cache(whole, batch_size_per_rank=workload.batch, device="cpu") as cached:
            rates |= side_by_side({"cache": lambda: sum(drain(cached) for _ in range(epochs))})
    return rates


def gather_limit(whole: np.ndarray, data: hpcreader.Data, batch: int, epochs: int):
    """A bare loop of numpy.take from memory that the node shares into one reused array, with the order given."""
    shared = data.cluster.node_array(whole.shape, whole.dtype)
    shared[data.rank :: RANKS] = whole[data.rank :: RANKS]
    ids = np.random.default_rng(0).permutation(len(whole))[data.rank :: RANKS]
    steps = ids[: len(ids) // batch * batch].reshape(-1, batch)
    out = np.empty((batch, *whole.shape[1:]), whole.dtype)

    def gather() -> int:
        for _ in range(epochs):
            for step in steps:
                np.take(shared, step, axis=0, out=out, mode="clip")
        return epochs * steps.size

    return gather


def preload_and_memory(workload: Workload, path: Path) -> tuple[float, float, int, int]:
    """Bytes a second, ours and plain, and the node's PSS beyond Python and torch, early and late."""
    from mpi4py import MPI

    world, open_config, held = MPI.COMM_WORLD, hpcreader.open, []
    share = workload.samples * workload.sample_size // RANKS

    def pss() -> int:
        world.Barrier()
        return world.allreduce(psutil.Process().memory_full_info().pss)

    def plain() -> int:
        os.ftruncate(memory := os.memfd_create("plain"), share)
        held.append(mapped := mmap.mmap(memory, share))
        os.close(memory)
        with open(path, "rb", buffering=0) as file, memoryview(mapped) as view:
            for first in range(0, share, 32 * MIB):
                os.preadv(file.fileno(), [view[first : first + 32 * MIB]], world.rank * share + first)
        return share

    def ours() -> int:
        held.append(open_config(workload.config(path)))
        return share

    before = pss()
    with open_config(workload.config(path)) as data:
        epochs_of(data["train"], 2)()
        early = pss() - before
        epochs_of(data["train"], 20)()
        late = pss() - before

    def rate(work) -> float:
        result = job_rate(work)
        held.pop().close()
        return result

    rounds = [(rate(ours), rate(plain)) for _ in range(5)]
    return *np.median(rounds, axis=0).tolist(), early, late
