"""Time windows, patches, masks, tokens and tiles, beside the loaders that their users write."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.io import decode_image
from torchvision.transforms import v2

import hpcreader
from benchmarks import array_peers, arrays, images, workloads
from benchmarks.image_peers import BATCH, CORES, SIDE
from benchmarks.report import Row
from benchmarks.workloads import Workload, drain, epochs_of, in_turns, side_by_side

MIB = 2**20
WEATHER = Workload("weather", (20, 180, 360), "float32", 400, 4)
PATCH, SEQUENCE = 128, 2049
FLIPS = ["depth_flip", "vertical_flip", "horizontal_flip"]


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    for rows in windows, patches, masks, graphs, tokens, tiles:
        yield from rows(folder, quick)
        for path in folder.iterdir():
            path.unlink()


def config_of(reader: dict, batch: int, **top: object) -> dict:
    return {"batch_size_per_rank": batch, "last_batch": "drop", "device": "cpu", "reader": [reader]} | top


def best_loader(dataset: object, batch: int, seconds: float = 2) -> float:
    """DataLoader's rate with whichever is quicker: no workers, or one a core."""
    rates = []
    for workers in 0, CORES:
        sampler = torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=10**9)
        options = {"num_workers": workers, "multiprocessing_context": "fork" if workers else None}
        batches = iter(DataLoader(dataset, batch, sampler=sampler, **options))
        rates += in_turns(lambda batches=batches: drain(batches, seconds / 2), rounds=2)
    return max(rates)


def windows(folder: Path, quick: bool) -> Iterator[Row]:
    workload = replace(WEATHER, samples=64) if quick else WEATHER
    path, size = workload.write(folder), workload.samples * workload.sample_size
    for length in 2, 6:
        rates, held = workloads.on_ranks(window_rates, workload, path, length, None, env=workloads.WARM_MALLOC)[0]
        work = f"windows of {length} rows of 20x180x360"
        yield Row(work, rates["ours"], arrays.LIMIT, rates["limit"], "samples/s", 0.75)
        yield Row(work, rates["ours"], arrays.FROM_FILE, rates["peer"], "samples/s", 3)
        yield Row(f"{work}: the store", held / MIB, "the rows", size / MIB, "MiB", 1.05, at_most=True)
        rates, _ = workloads.on_ranks(window_rates, workload, path, length, size // 10, env=workloads.WARM_MALLOC)[0]
        yield Row(f"{work}, a tenth in memory", rates["ours"], arrays.FROM_FILE, rates["peer"], "samples/s", 1)


class Windows:
    def __init__(self, rows: h5py.Dataset, length: int) -> None:
        self.rows, self.length = rows, length

    def __len__(self) -> int:
        return len(self.rows) - self.length + 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self.rows[index : index + self.length]


def window_rates(workload: Workload, path: Path, length: int, max_mem: int | None) -> tuple[dict[str, float], int]:
    config = workload.config(path, max_mem=max_mem) | {"last_batch": "drop"}
    config["reader"][0] |= {"sample": "window", "fields": {"data": {"offsets": f"0:{length}"}}}
    with hpcreader.open(config) as data, h5py.File(path) as file:
        train, theirs = data["train"], Windows(file["data"], length)
        assert all(np.array_equal(b["data"][-1], theirs[int(b.ids[-1])]) for b in train), "a window differs"
        peer = array_peers.data_loader(theirs, workload.batch, data.rank, data.world_size)
        contestants = {"ours": epochs_of(train, 2), "peer": lambda: drain(peer(), 1)}
        if not max_mem:
            rows = arrays.gather_limit(file["data"][()], data, workload.batch * length, 4)
            contestants["limit"] = lambda: rows() / length
        return side_by_side(contestants, 3), train.stats()["store"]["memory"]


def patches(folder: Path, quick: bool) -> Iterator[Row]:
    rng, count = np.random.default_rng(0), 4 if quick else 24
    for case in range(count):
        shape = (1, *rng.integers(160, 280, 3))
        label = np.zeros(shape, np.uint8)
        label[:, 60:100, 50:110, 70:120], label[:, 70:80, 60:75, 80:90] = 1, 2
        np.save(folder / f"{case}_x.npy", rng.random(shape, np.float32))
        np.save(folder / f"{case}_y.npy", label)
    (folder / "cases.txt").write_text("".join(f"{case}_x.npy {case}_y.npy\n" for case in range(count)))
    theirs = images.alone(best_loader, Patches(folder, count), 2)
    for max_mem, work, target in (None, "", 3), (0, ", none in memory", None):
        ours = images.alone(our_rate, patch_config(folder, max_mem), 10)
        yield Row(
            f"128^3 foreground patches with flips{work}", ours, "DataLoader, mapped .npy", theirs, "samples/s", target
        )


def patch_config(folder: Path, max_mem: int | None) -> dict:
    crop = dict.fromkeys(("depth", "height", "width"), PATCH) | {"foreground": {"field": "label", "p": 0.4}}
    reader = {"name": "numpy", "sample_list": folder / "cases.txt", "sample": "file"}
    reader |= {"fields": {"data": {"column": 0}, "label": {"column": 1, "kind": "mask"}}}
    return config_of(reader | {"transforms": [{"random_crop": crop}, *FLIPS]}, 2, data_store={"max_mem": max_mem})


class Patches:
    """At its best: the foreground's voxels are found once, and only the patch is touched."""

    def __init__(self, folder: Path, count: int) -> None:
        self.paths = [[folder / f"{case}_{name}.npy" for name in "xy"] for case in range(count)]
        self.voxels, self.maps = [np.argwhere(np.load(label)[0])[::50] for _, label in self.paths], {}

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, case: int) -> dict[str, np.ndarray]:
        maps = self.maps.get(case) or self.maps.setdefault(case, [np.load(p, mmap_mode="r") for p in self.paths[case]])
        spare, voxels = np.subtract(maps[0].shape[1:], PATCH), self.voxels[case]
        corner = (
            voxels[np.random.randint(len(voxels))] - PATCH // 2 if np.random.rand() < 0.4 else np.random.randint(spare)
        )
        box = (slice(None), *(slice(first, first + PATCH) for first in np.clip(corner, 0, spare)))
        axes = tuple(1 + np.flatnonzero(np.random.rand(3) < 0.5))
        return {name: np.flip(each[box], axes).copy() for name, each in zip(("data", "label"), maps, strict=True)}


def our_rate(config: dict, epochs: int) -> float:
    with hpcreader.open(config) as data:
        data["train"].quiet()
        return in_turns(lambda: sum(batch.global_size for _ in range(epochs) for batch in data["train"]))[0]


def masks(folder: Path, quick: bool) -> Iterator[Row]:
    paths = images.make_photographs(folder, 128 if quick else 1024)
    for path in paths:
        with Image.open(path) as photograph:
            photograph.reduce(16).quantize(21).resize(photograph.size).save(Path(path).with_suffix(".png"))
    (folder / "pairs.txt").write_text("".join(f"{k}.jpg {k}.png\n" for k in range(len(paths))))
    fields = {"data": {"column": 0}, "mask": {"column": 1, "kind": "mask"}}
    reader = {"name": "image", "sample_list": folder / "pairs.txt", "fields": fields, "transforms": images.AUGMENT}
    ours, theirs = images.alone(our_rate, config_of(reader, BATCH), 4), images.alone(best_loader, Pairs(paths), BATCH)
    yield Row("image and mask, resized crop", ours, "torchvision DataLoader", theirs, "samples/s", 5)


class Pairs:
    def __init__(self, paths: list[str]) -> None:
        self.paths, self.augment = paths, v2.Compose([v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        image, mask = (decode_image(str(Path(self.paths[index]).with_suffix(end))) for end in (".jpg", ".png"))
        return self.augment({"data": tv_tensors.Image(image), "mask": tv_tensors.Mask(mask)})


def graphs(folder: Path, quick: bool) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    nodes = rng.integers(30, 71, 2000 if quick else 100_000)
    with h5py.File(folder / "graphs.h5", "w") as file:
        file["nodes"], file["links"], file["y"] = nodes, 4 * nodes, rng.random(len(nodes), np.float32)
        file["pos"], file["z"] = rng.random((nodes.sum(), 3), np.float32), rng.integers(1, 20, nodes.sum())
        file["edges"] = rng.integers(0, np.repeat(nodes, 4 * nodes)[:, None], (4 * nodes.sum(), 2))
    ours, packed, theirs = images.alone(graph_rates, folder / "graphs.h5")
    for work, rate in {"graphs of about 50 nodes": ours, "the same in packs by cost": packed}.items():
        yield Row(work, rate, "PyTorch Geometric, from memory", theirs, "samples/s", 10)


def graph_rates(path: Path) -> list[float]:
    from torch_geometric.data import Data
    from torch_geometric.loader import DataLoader as GraphLoader

    per_node = {"counts": "nodes", "collate": "concat"}
    fields = {"pos": per_node, "z": per_node, "edges": per_node | {"counts": "links", "index_into": "pos"}, "y": {}}
    reader = {"name": "hdf5", "data_filename": path, "sample": "row", "fields": fields}
    with hpcreader.open(config_of(reader, 1)) as data:
        firsts = (batch for batch, _ in zip(data["train"], range(2000), strict=False))
        items = [
            Data(pos=b["pos"].clone(), z=b["z"].clone(), edge_index=b["edges"].T.clone(), y=b["y"]) for b in firsts
        ]
    loader, budget = GraphLoader(items, 128, shuffle=True), {"field": "pos", "max": 6400, "packs_per_step": 1}
    ours = [our_rate(config_of(each, 128), 2) for each in (reader, reader | {"batch_budget": budget})]
    return [*ours, *in_turns(lambda: sum(map(len, loader)))]


def tokens(folder: Path, quick: bool) -> Iterator[Row]:
    block, path = np.random.default_rng(0).integers(0, 50_000, 2**24, np.uint16), folder / "tokens.bin"
    with path.open("wb") as file:
        for _ in range(1 if quick else 4 * 10**9 // block.nbytes):
            block.tofile(file)
    size = path.stat().st_size
    for max_mem, how, target in (None, "", 5), (size // 10, ", a tenth in memory", 1):
        ours, theirs, extra = images.alone(token_rates, path, max_mem)
        work = f"{SEQUENCE:,} tokens from {size / 1e9:.1f} GB{how}"
        yield Row(
            work,
            ours,
            "DataLoader, a memmap slice",
            theirs,
            "samples/s",
            target,
            note=f"{extra / MIB:.0f} MiB of its own",
        )


class Sequences:
    def __init__(self, path: Path) -> None:
        self.tokens = np.memmap(path, np.uint16, "r")

    def __len__(self) -> int:
        return (len(self.tokens) - 1) // (SEQUENCE - 1)

    def __getitem__(self, index: int) -> np.ndarray:
        return np.array(self.tokens[index * (SEQUENCE - 1) :][:SEQUENCE])


def token_rates(path: Path, max_mem: int | None) -> tuple[float, float, int]:
    reader = {"name": "raw", "data_filename": path, "stored": {"dtype": "<u2"}, "sample": "window"}
    reader |= {"window": {"every": SEQUENCE - 1}, "fields": {"data": {"offsets": f"0:{SEQUENCE}"}}}
    open_config, theirs, before = hpcreader.open, Sequences(path), workloads.private_memory()
    with open_config(config_of(reader, 64, data_store={"max_mem": max_mem})) as data:
        batch = next(iter(data["train"]))
        assert np.array_equal(batch["data"][5], theirs[int(batch.ids[5]) // (SEQUENCE - 1)]), "a sequence differs"
        [ours], extra = in_turns(lambda: drain(data["train"], 1)), workloads.private_memory() - before
    return ours, best_loader(theirs, 64), extra


def tiles(folder: Path, quick: bool) -> Iterator[Row]:
    workload = Workload("tiled", (20, 180, 360), "float32", 16 if quick else 64, 2)
    whole, tile = np.mean(
        workloads.on_ranks(bytes_received, workload, workload.write(folder), ranks=8, nodes=2), axis=0
    )
    yield Row("a tile of 8, across nodes", tile, "an eighth of the sample", whole / 8, "B/sample", 1.1, at_most=True)


def bytes_received(workload: Workload, path: Path) -> list[float]:
    received = []
    for keys in {}, {"shard": {"grid": [4, 2]}}:
        config = workload.config(path) | {"ranks_per_replica": 8}
        with hpcreader.open(config | {"reader": [config["reader"][0] | keys]}) as data:
            samples = epochs_of(data["train"], 20)()
            received.append(data["train"].stats()["bytes_received"] / samples)
    return received
