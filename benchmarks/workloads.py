"""Shuffled-array workloads, and how ranks are started and timed."""

import math
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np
import psutil
import yaml

from tests import launching

ROOT = Path(__file__).parents[1]
RANKS = 2
#: The most that glibc's limits rise to by themselves. Left to chance, a peer's batches may fault in fresh pages.
WARM_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20)}


@dataclass(frozen=True)
class Workload:
    name: str
    shape: tuple[int, ...]
    dtype: str
    samples: int
    batch: int  # a rank
    chunk: int | None = None  # rows in a gzip chunk

    @property
    def sample_size(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def shrunk(self, quick: bool) -> "Workload":
        return replace(self, samples=max(self.samples // 32, 4 * self.batch)) if quick else self

    def write(self, folder: Path) -> Path:
        """One file of `data`, noise of 16 levels with the id in each sample's first bytes."""
        path, rng, step = folder / f"{self.name}.h5", np.random.default_rng(0), max(1, 2**26 // self.sample_size)
        storage = {"chunks": (self.chunk, *self.shape), "compression": "gzip"} if self.chunk else {}
        block = rng.integers(0, 16, (min(step, self.samples), *self.shape), np.uint8).astype(self.dtype)
        with h5py.File(path, "w") as file:
            data = file.create_dataset("data", (self.samples, *self.shape), self.dtype, **storage)
            for first in range(0, self.samples, step):
                part = block[: self.samples - first]
                part.reshape(len(part), -1).view(np.uint8)[:, :3] = (first + np.arange(len(part)))[:, None] >> [
                    0,
                    8,
                    16,
                ]
                data[first : first + len(part)] = part
        return path

    def config(self, path: Path, **store: object) -> dict:
        reader = {"name": "hdf5", "data_filename": str(path), "sample": "row", "fields": ["data"]}
        return {"batch_size_per_rank": self.batch, "device": "cpu", "reader": [reader], "data_store": store}


TINY = Workload("tiny", (64,), "float32", 2**21, 1024)
SMALL = Workload("small", (3, 32, 32), "uint8", 2**18, 256)
GZIP = Workload("gzip", (3, 64, 64), "uint8", 2**15, 128, chunk=64)
FIELD = Workload("field", (5, 301, 117), "float32", 1_500, 6)
VOLUME = Workload("volume", (4, 128, 128, 128), "int16", 128, 2)


def on_ranks(
    function: Callable, *args: object, ranks: int | None = RANKS, env: dict | None = None, **options: object
) -> list:
    env = {"PYTHONPATH": str(ROOT)} | (env or {})
    return launching.on_ranks(function, *args, ranks=ranks, env=env, timeout=3000, **options).results


def run_rate(config: dict, folder: Path, ranks: int = RANKS, epochs: int = 9) -> float:
    """The median of the rates that `hpcreader run` prints."""
    (path := folder / "run.yaml").write_text(yaml.safe_dump(config))
    outcome = launching.launch([sys.executable, "-m", "hpcreader", "run", path, "--epochs", epochs], ranks)
    return statistics.median(float(rate.replace(",", "")) for rate in re.findall(r"([\d,]+) samples/s", outcome.out))


def job_rate(count_samples: Callable[[], int]) -> float:
    """Samples a second over all ranks, by the slowest one's time. Collective."""
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    world.Barrier()
    began = time.perf_counter()
    samples = count_samples()
    seconds = time.perf_counter() - began
    return world.allreduce(samples) / world.allreduce(seconds, MPI.MAX)


def side_by_side(contestants: dict[str, Callable[[], int]], rounds: int = 5) -> dict[str, float]:
    """Median rates, taken in turns so that a noisy moment hits all alike, after a round to warm up."""
    rates = [{name: job_rate(work) for name, work in contestants.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(each[name] for each in rates[1:]) for name in contestants}


def in_turns(*contestants: Callable[[], int], rounds: int = 5) -> list[float]:
    """As `side_by_side`, in one process."""

    def rate(count_samples: Callable[[], int]) -> float:
        began = time.perf_counter()
        return count_samples() / (time.perf_counter() - began)

    return np.median([list(map(rate, contestants)) for _ in range(rounds + 1)][1:], axis=0).tolist()


def private_memory() -> int:
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def drain(batches: Iterable, seconds: float = math.inf) -> int:
    """Count the samples of an epoch, or of its first seconds."""
    samples, deadline = 0, time.perf_counter() + seconds
    for batch in batches:
        samples += len(batch["data"] if isinstance(batch, dict) else batch)
        if time.perf_counter() > deadline:
            break
    return samples


def epochs_of(role: Iterable, count: int) -> Callable[[], int]:
    return lambda: sum(batch["data"].shape[0] for _ in range(count) for batch in role)


def check_against(role: Iterable, whole: np.ndarray) -> None:
    for batch in role:
        assert np.array_equal(batch["data"].numpy(), whole[batch.ids.numpy()]), "a batch differs from its file"
