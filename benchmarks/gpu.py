"""Batches on a GPU: against the bandwidth of a bare pinned copy, and against DataLoader with pin_memory."""

import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import h5py
import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

import hpcreader
from benchmarks.report import Row

# Sample shape, type, samples, batch size, and the target as a share of the pinned copy.
WORKLOADS = {
    "small": ((3, 32, 32), np.uint8, 262_144, 256, None),
    "volume": ((4, 128, 128, 128), np.int16, 128, 2, 0.8),
}


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    if not torch.cuda.is_available():
        print("gpu: skipped, since there is no GPU", file=sys.stderr)
        return
    for name, (shape, dtype, count, batch_size, target) in WORKLOADS.items():
        array = np.random.default_rng(0).integers(0, 256, (count // 32 if quick else count, *shape), dtype)
        ours, device = _ours(folder / f"{name}.h5", array, batch_size)
        work, note = f"{name}, to the GPU", torch.cuda.get_device_name(device)
        yield Row(work, ours, "a pinned copy", _pinned_copy(array, batch_size, device), "samples/s", target, note=note)
        theirs = max(_data_loader(array, batch_size, device, workers) for workers in (0, 2, 8))
        yield Row(work, ours, "DataLoader from memory, pin_memory", theirs, "samples/s", 2, note=note)


def _ours(path: Path, array: np.ndarray, batch_size: int) -> tuple[float, torch.device]:
    with h5py.File(path, "w") as file:
        file["data"] = array
    reader = {"name": "hdf5", "data_filename": str(path), "sample": "row", "fields": ["data"]}
    with hpcreader.open({"mini_batch_size": batch_size, "device": "cuda", "reader": [reader]}) as data:
        train = data["train"]
        train.quiet()
        assert all(np.array_equal(batch["data"].cpu().numpy(), array[batch.ids.numpy()]) for batch in train)
        return _rate(lambda: sum(len(batch["data"]) for batch in train)), data.device


def _pinned_copy(array: np.ndarray, batch_size: int, device: torch.device) -> float:
    source = torch.from_numpy(array[:batch_size]).pin_memory()
    arrival = source.to(device)
    return _rate(lambda: sum(len(arrival.copy_(source, non_blocking=True)) for _ in range(len(array) // batch_size)))


def _data_loader(array: np.ndarray, batch_size: int, device: torch.device, workers: int) -> float:
    options = {"shuffle": True, "pin_memory": True, "num_workers": workers, "persistent_workers": workers > 0}
    loader = DataLoader(TensorDataset(torch.from_numpy(array)), batch_size, **options)
    return _rate(lambda: sum(len(batch.to(device, non_blocking=True)) for (batch,) in loader))


def _rate(epoch: Callable[[], int], epochs: int = 5) -> float:
    """After an epoch's warm-up, and until the last batch has arrived."""
    epoch()
    torch.cuda.synchronize()
    began = time.perf_counter()
    samples = sum(epoch() for _ in range(epochs))
    torch.cuda.synchronize()
    return samples / (time.perf_counter() - began)
