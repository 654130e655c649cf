"""Opening array files on one core, from the list to a full store, beside reading them with their own libraries."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import zarr

import hpcreader
from benchmarks.report import Row

Arrays = dict[str, np.ndarray]
ROUNDS = 3
DATASETS = [f"{group}/v{number}" for group in ("inputs", "outputs") for number in range(10)]


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    scale = 1 if quick else 32
    with _one_core():
        yield from _gzip(folder, 256 * scale)
        yield _groups(folder, 128 * scale)
        yield _files(folder, 32 * scale)
        yield from _numpy(folder, 256 * scale)
        yield from _zarr(folder, 64 * scale)


def _gzip(folder: Path, count: int) -> Iterator[Row]:
    path, reader = folder / "gzip.h5", {"name": "hdf5", "sample": "row"}

    def peer() -> Arrays:
        with h5py.File(path) as file:
            return {"data": file["data"][()]}

    for work, values, shuffle in (
        ("gzip chunks", _pictures(count), False),
        ("gzip chunks of shuffled float32", _pictures(count // 4) / np.float32(255), True),
    ):
        with h5py.File(path, "w") as file:
            file.create_dataset("data", data=values, chunks=(64, 3, 64, 64), compression="gzip", shuffle=shuffle)
        yield _compare(work, [path], reader, "h5py", peer)


def _groups(folder: Path, count: int) -> Row:
    path, rng = folder / "groups.h5", np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        for sample in range(count):
            for number, name in enumerate(DATASETS):
                file[f"run{sample:06}/{name}"] = rng.random(16, np.float32) if number % 2 else rng.random()

    def peer() -> Arrays:
        with h5py.File(path) as file:
            samples = [[file[f"{group}/{name}"][()] for name in DATASETS] for group in file]
        return dict(zip(DATASETS, map(np.array, zip(*samples, strict=True)), strict=True))

    reader = {"name": "hdf5", "sample": "group", "fields": DATASETS}
    return _compare("one group a sample, 20 datasets", [path], reader, "f[path][()]", peer, 4)


def _files(folder: Path, count: int) -> Row:
    paths, rng = [folder / f"{number}.h5" for number in range(count)], np.random.default_rng(0)
    for path in paths:
        with h5py.File(path, "w") as file:
            file["full"], file["unitPar"] = rng.integers(0, 999, (4, 32, 32, 32), np.int16), rng.random(4)

    def peer() -> Arrays:
        arrays = {"full": np.empty((count, 4, 32, 32, 32), np.int16), "unitPar": np.empty((count, 4))}
        for sample, path in enumerate(paths):
            with h5py.File(path) as file:
                for name, array in arrays.items():
                    array[sample] = file[name][()]
        return arrays

    # Both must have HDF5 describe every file, which is most of the work.
    return _compare("one HDF5 file a sample, 256 KiB", paths, {"name": "hdf5", "sample": "file"}, "h5py", peer, 1)


def _numpy(folder: Path, count: int) -> Iterator[Row]:
    values, reader = _pictures(count), {"name": "numpy", "sample": "row"}
    npy, npz = folder / "rows.npy", folder / "rows.npz"
    np.save(npy, values)
    yield _compare(".npy rows", [npy], reader, "numpy.load", lambda: {"data": np.load(npy)})
    for work, save in ((".npz rows", np.savez), (".npz rows, deflated", np.savez_compressed)):
        save(npz, data=values)
        yield _compare(work, [npz], reader, "numpy.load", lambda: dict(np.load(npz)))


def _zarr(folder: Path, count: int) -> Iterator[Row]:
    path, values = folder / "rows.zarr", _pictures(count) / np.float32(255)
    for work, layout in (
        ("a chunk a sample", {"chunks": (1, 3, 64, 64)}),
        ("in shards", {"chunks": (1, 3, 64, 64), "shards": (256, 3, 64, 64)}),
        ("3 MiB chunks", {"chunks": (64, 3, 64, 64)}),  # where both spend most of their time in zstd itself
    ):
        zarr.create_array(path, data=values, compressors=zarr.codecs.ZstdCodec(), overwrite=True, **layout)
        reader, peer = {"name": "zarr", "sample": "row"}, lambda: {"data": zarr.open_array(path)[:]}
        yield _compare(f"Zarr with zstd, {work}", [path], reader, "zarr-python", peer)


def _pictures(count: int) -> np.ndarray:
    """Smooth along a line, with noise, so that they compress to about a third as photographs do."""
    steps = np.random.default_rng(0).integers(-1, 2, (count, 3, 64, 64), np.int8)
    return np.cumsum(steps, axis=-1, dtype=np.uint8)


def _compare(
    work: str, paths: list[Path], reader: dict, against: str, peer: Callable[[], Arrays], target: float = 2
) -> Row:
    sample_list = paths[0].with_name("list.txt")
    sample_list.write_text("".join(f"{path.name}\n" for path in paths))
    expected = peer()
    count = len(next(iter(expected.values())))
    readers = [{**reader, "sample_list": str(sample_list), "shuffle": False}]
    config = {"data_reader": {"mini_batch_size": count, "device": "cpu", "threads": 1, "reader": readers}}
    with hpcreader.open(config) as data:  # which also warms the imports
        (batch,) = data["train"]
        assert all(np.array_equal(batch[name].numpy(), values) for name, values in expected.items())
    del batch, expected

    ours = theirs = float("inf")
    for _ in range(ROUNDS):
        start = time.process_time()
        with hpcreader.open(config):
            ours = min(ours, time.process_time() - start)
        start = time.process_time()
        peer()
        theirs = min(theirs, time.process_time() - start)
    return Row(f"preload: {work}", count / ours, against, count / theirs, "samples/s", target, note="CPU time")


@contextmanager
def _one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
