"""The user's own Python on all of one rank's cores, and PyTorch Geometric's graphs."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

import hpcreader
from benchmarks import workloads
from benchmarks.report import Row
from benchmarks.workloads import drain, job_rate, side_by_side

CORES = min(16, len(os.sched_getaffinity(0)))
BATCH, SIDE = 64, 224
WARM_UP = 5  # seconds, in which the workers start
PEER = f"DataLoader, {CORES} workers"


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    from sklearn.datasets import load_sample_image

    photo, count = load_sample_image("china.jpg"), BATCH * CORES * (1 if quick else 8)
    for k in range(count):
        Image.fromarray(photo[k % 200 :, k % 400 :][:SIDE, :SIDE]).save(folder / f"{k}.jpg", quality=90)
    (folder / "list.txt").write_text("".join(f"{folder}/{k}.jpg\n" for k in range(count)))

    def rates(function, *args) -> list[float]:
        return workloads.on_ranks(function, *args, ranks=1)[0]

    for strokes, target in ((100, 1.5), (1000, None)):
        ours, peer, threads = rates(call_rates, folder, count, strokes)
        work = f"a `call` of {strokes} strokes in Python, on {SIDE}x{SIDE} JPEGs"
        yield Row(work, ours, PEER, peer, "samples/s", target)
        yield Row(work, ours, f"{CORES} threads", threads, "samples/s")
    first, again, peer, alone = rates(cache_rates, folder, count, 2 if quick else 8)
    work = "`cache` of a data set in Python"
    yield Row(f"{work}: its preload", first, f"{PEER}: first epoch", peer, "samples/s", note="starting the workers")
    yield Row(f"{work}: its preload", first, "one core", alone, "samples/s")
    yield Row(f"{work}: an epoch with nothing held", again, f"{PEER}: first epoch", peer, "samples/s")
    ours, peer = rates(graph_rates, 2**10 if quick else 2**14)
    yield Row("`cache` of graphs of about 50 nodes", ours, "PyTorch Geometric's loader", peer, "graphs/s", 10)


def scratched(sample: dict, rng: np.random.Generator, strokes: int) -> dict:
    pixels = sample["data"]
    for row, column, shade in rng.integers(SIDE, size=(strokes, 3)).tolist():
        pixels[:, row, column : column + 9] = shade
    return sample


class Pictures:
    def __init__(self, folder: Path, count: int, strokes: int, times: int = 1) -> None:
        self.folder, self.count, self.strokes, self.times = folder, count, strokes, times

    def __len__(self) -> int:
        return self.count * self.times

    def __getitem__(self, index: int) -> dict:
        with Image.open(self.folder / f"{index % self.count}.jpg") as image:
            sample = {"data": np.array(image).transpose(2, 0, 1)}
        return scratched(sample, np.random.default_rng(index), self.strokes)


def call_rates(folder: Path, count: int, strokes: int) -> list[float]:
    def config(workers: bool) -> dict:
        call = {"function": scratched, "args": {"strokes": strokes}, "workers": workers}
        reader = {"name": "image", "sample_list": str(folder / "list.txt"), "transforms": [{"call": call}]}
        return {"mini_batch_size": BATCH, "device": "cpu", "threads": CORES, "reader": [reader]}

    peer = DataLoader(Pictures(folder, count, strokes), BATCH, shuffle=True, num_workers=CORES, persistent_workers=True)
    drain(peer)
    with hpcreader.open(config(True)) as ours, hpcreader.open(config(False)) as threads:
        began = time.perf_counter()
        while time.perf_counter() < began + WARM_UP:
            drain(ours["train"])
        loaders = {"ours": ours["train"], "peer": peer, "threads": threads["train"]}
        epochs = {name: lambda each=each: drain(each) + drain(each) + drain(each) for name, each in loaders.items()}
        return list(side_by_side(epochs, 3).values())


def cache_rates(folder: Path, count: int, times: int) -> list[float]:
    dataset, cache = Pictures(folder, count, 1000, times), hpcreader.cache

    def preload(threads: int) -> int:
        cache(dataset, mini_batch_size=BATCH, device="cpu", threads=threads).close()
        return len(dataset)

    peer = job_rate(lambda: drain(DataLoader(dataset, BATCH, shuffle=True, num_workers=CORES)))
    alone, first = job_rate(lambda: preload(1)), job_rate(lambda: preload(CORES))
    with cache(dataset, mini_batch_size=BATCH, device="cpu", threads=CORES, max_mem=0) as train:
        drain(train, WARM_UP)
        return [first, job_rate(lambda: drain(train)), peer, alone]


def graph_rates(count: int) -> list[float]:
    from torch_geometric.data import Data
    from torch_geometric.loader import DataLoader as GraphLoader

    def graph(nodes: int) -> Data:
        edges = torch.randint(nodes, (2, 2 * nodes))
        return Data(torch.rand(nodes, 11), edges, torch.rand(2 * nodes, 4), torch.rand(1, 1), torch.rand(nodes, 3))

    graphs = list(map(graph, np.random.default_rng(0).integers(30, 71, count).tolist()))
    with hpcreader.cache(graphs, mini_batch_size=128, device="cpu") as train:
        loaders = {"ours": train, "peer": GraphLoader(graphs, 128, shuffle=True)}
        epochs = {name: lambda each=each: sum(batch.num_graphs for batch in each) for name, each in loaders.items()}
        return list(side_by_side(epochs).values())
