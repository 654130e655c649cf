"""Epochs of each array format, small and large, through the API and `run`. No shape here was used in tuning."""

from collections.abc import Callable, Iterator
from pathlib import Path

import h5py
import numpy as np

import hpcreader
from benchmarks import array_peers, workloads
from benchmarks.report import Row
from benchmarks.workloads import drain, epochs_of, run_rate, side_by_side

SHAPE, BATCH = (5, 21, 21), 48
KINDS = {
    "HDF5 files": {"name": "hdf5", "sample": "file", "data_file_pattern": "sample*.h5"},
    "HDF5 groups": {"name": "hdf5", "sample": "group", "data_file_pattern": "groups.h5"},
    ".npy rows": {"name": "numpy", "sample": "row", "data_file_pattern": "rows.npy"},
    ".npz files": {"name": "numpy", "sample": "file", "data_file_pattern": "sample*.npz"},
}


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    for count in (480, 9_600)[: 1 if quick else 2]:
        values = np.random.default_rng(0).random((count, *SHAPE), np.float32)
        _write(folder, values)
        for kind, (ours, peer) in workloads.on_ranks(epoch_rates, folder, count)[0].items():
            note = f"`run`: {run_rate(_config(folder, kind), folder):,.0f}"
            yield Row(f"{kind}, {count:,} samples", ours, "DataLoader on the files", peer, "samples/s", 2, note=note)


def _write(folder: Path, values: np.ndarray) -> None:
    np.save(folder / "rows.npy", values)
    with h5py.File(folder / "groups.h5", "w") as groups:
        for number, sample in enumerate(values):
            groups[f"{number:05}/data"] = sample
            np.savez(folder / f"sample{number:05}.npz", data=sample)
            with h5py.File(folder / f"sample{number:05}.h5", "w") as file:
                file["data"] = sample


def _config(folder: Path, kind: str) -> dict:
    return {"batch_size_per_rank": BATCH, "device": "cpu", "reader": [KINDS[kind] | {"data_filedir": str(folder)}]}


class _Items:
    def __init__(self, item: Callable[[int], np.ndarray], count: int) -> None:
        self._item, self._count = item, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> np.ndarray:
        return self._item(number)


def epoch_rates(folder: Path, count: int) -> dict[str, list[float]]:
    groups, rows = h5py.File(folder / "groups.h5"), np.load(folder / "rows.npy", mmap_mode="c").view(np.ndarray)
    items = {
        "HDF5 files": lambda number: h5py.File(folder / f"sample{number:05}.h5")["data"][()],
        "HDF5 groups": lambda number: groups[f"{number:05}/data"][()],
        ".npy rows": rows.__getitem__,
        ".npz files": lambda number: np.load(folder / f"sample{number:05}.npz")["data"],
    }
    rates = {}
    for kind, item in items.items():
        with hpcreader.open(_config(folder, kind)) as data:
            workloads.check_against(data["train"], rows)
            peer = array_peers.data_loader(_Items(item, count), BATCH, data.rank, data.world_size)
            both = {"ours": epochs_of(data["train"], 50), "peer": lambda peer=peer: drain(peer(), 0.3)}
            rates[kind] = list(side_by_side(both, 3).values())
    return rates
