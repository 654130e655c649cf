"""MLPerf-shaped workloads on 2 emulated accelerators. The data is in memory, so these are not MLPerf results."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import h5py
import numpy as np
from torch.utils.data import DataLoader, DistributedSampler

import hpcreader
from benchmarks import workloads
from benchmarks.report import Row
from benchmarks.workloads import Workload

# Each with its step in seconds, the steps timed, and the target in percent.
SHAPED = [
    (Workload("resnet50", (114_660,), "uint8", 16_000, 400), 0.224, 20, 97),
    (Workload("cosmoflow", (2_828_486,), "uint8", 600, 1), 0.0035, 1500, 90),
    (Workload("unet3d", (146_600_628,), "uint8", 28, 7), 0.323, 16, 97),
]
WARM_UP = 8  # steps, in which both sides first touch their buffers
UNET_DEVIATION = 68_341_808


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    for workload, step, steps, target in SHAPED[: 2 if quick else None]:
        workload, steps = workload.shrunk(quick), steps // 10 if quick else steps
        paths = _write_volumes(workload, folder) if workload.name == "unet3d" else [workload.write(folder)]
        ours = workloads.on_ranks(our_utilisation, workload, paths, step, steps)[0]
        peer = workloads.on_ranks(peer_utilisation, workload, paths, step, steps)[0]
        note = f"DataLoader with workers: {peer[0]:.1f}%"
        yield Row(f"{workload.name}-shaped, step asleep", ours[0], "target", target, "% busy", 1, note=note)
        yield Row(f"{workload.name}-shaped, step in Python", ours[1], "DataLoader with workers", peer[1], "% busy", 1)
        for path in paths:
            path.unlink()


def _write_volumes(workload: Workload, folder: Path) -> list[Path]:
    """A file a sample, of sizes that vary."""
    sizes = np.random.default_rng(0).normal(workload.shape[0], UNET_DEVIATION, workload.samples).clip(2**20).astype(int)
    paths = [folder / f"volume{number:02}.h5" for number in range(len(sizes))]
    for number, (path, size) in enumerate(zip(paths, sizes, strict=True)):
        with h5py.File(path, "w") as file:
            file["data"] = np.full(size, number, np.uint8)
    return paths


def our_utilisation(workload: Workload, paths: list[Path], step: float, steps: int) -> list[float]:
    config = workload.config(paths[0])
    if len(paths) > 1:
        config["reader"] = [
            {"name": "hdf5", "data_filedir": paths[0].parent, "data_file_pattern": "*", "sample": "file"}
        ]
    with hpcreader.open(config) as data:
        return _utilisations(data["train"], step, steps)


class _Samples:
    def __init__(self, paths: list[Path], count: int) -> None:
        self.paths, self.count, self.rows = paths, count, None

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> np.ndarray:
        if len(self.paths) > 1:
            with h5py.File(self.paths[index]) as file:
                return file["data"][()]
        self.rows = self.rows or h5py.File(self.paths[0])["data"]
        return self.rows[index]


def peer_utilisation(workload: Workload, paths: list[Path], step: float, steps: int) -> list[float]:
    from mpi4py import MPI
    from torch.utils.data import default_convert

    samples, world = _Samples(paths, workload.samples), MPI.COMM_WORLD
    # One endless pass, so that this peer prefetches across epochs as hpcreader does.
    ids = list(DistributedSampler(samples, world.size, world.rank)) * 100
    collate = default_convert if len(paths) > 1 else None
    return _utilisations(
        DataLoader(samples, workload.batch, sampler=ids, num_workers=1, collate_fn=collate), step, steps
    )


def _utilisations(loader: Iterable, step: float, steps: int) -> list[float]:
    """Compute time over total time on the worse rank, after a warm-up: asleep, then busy in Python."""
    from mpi4py import MPI

    batches = itertools.chain.from_iterable(itertools.repeat(loader))

    def utilisation(compute: Callable[[], object]) -> float:
        MPI.COMM_WORLD.Barrier()
        for _ in itertools.islice(batches, WARM_UP):
            compute()
        began = time.perf_counter()
        for _ in itertools.islice(batches, steps):
            compute()
        return MPI.COMM_WORLD.allreduce(100 * step * steps / (time.perf_counter() - began), MPI.MIN)

    def spin() -> None:
        """A step's worth of this thread's own CPU time, so that whatever takes the GIL or the core shows as a loss."""
        until = time.thread_time() + step
        while time.thread_time() < until:
            sum(range(200))

    return [utilisation(lambda: time.sleep(step)), utilisation(spin)]
