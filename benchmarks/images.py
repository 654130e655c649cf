"""ImageNet-like JPEGs through a random resized crop and a flip, beside other loaders on the same cores."""

import multiprocessing
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision.io import decode_image
from torchvision.transforms.v2 import functional

import hpcreader
from benchmarks.image_peers import BATCH, CORES, MEANS, PEERS, SIDE, STDDEVS
from benchmarks.report import Row
from benchmarks.workloads import run_rate

PHOTOGRAPHS = {
    "sklearn.datasets.images": ["china.jpg", "flower.jpg"],
    "skimage.data": ["astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg", "ihc.png"],
}
SIZES = [(500, 375), (500, 375), (375, 500), (500, 333), (640, 480)]
AUGMENT = [{"random_resized_crop": {"height": SIDE, "width": SIDE}}, {"horizontal_flip": {"p": 0.5}}]
NORMALIZE = [{"normalize": {"means": MEANS, "stddevs": STDDEVS}}]
EPOCHS = 10
RUN_EPOCHS = {"decoded": 21, "encoded": 5}  # enough for the median to be past the first use of each buffer
TARGETS = {"decoded": 5, "encoded": 1.3}


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    paths = make_photographs(folder, BATCH * (2 if quick else 16))
    alone(check, folder, paths)
    kilobytes = statistics.mean(Path(path).stat().st_size for path in paths) / 1000
    epochs = 3 if quick else EPOCHS
    for to_float, output in ((False, "uint8"), (True, "float32")):
        peers = {
            name: alone(time_peer, peer, paths, to_float, epochs) for name, module, peer in PEERS if installed(module)
        }
        rates = {name: later_rate(seconds, len(paths)) for name, seconds in peers.items()}
        best = max(rates, key=rates.get)
        others = ", ".join(f"{name} {rate:,.0f}" for name, rate in rates.items() if name != best)

        for hold, target in TARGETS.items():
            seconds, store = alone(time_ours, folder, hold, to_float, epochs)
            by_command = run_rate(config(folder, hold, AUGMENT + NORMALIZE * to_float), folder, 1, RUN_EPOCHS[hold])
            note = f"{store}; {len(paths):,} files of {kilobytes:.0f} kB; `run`: {by_command:,.0f}; {others}"
            ours = later_rate(seconds, len(paths))
            yield Row(f"images held {hold}, to {output}", ours, best, rates[best], "images/s", target, note=note)
            if hold == "decoded" and not to_float:
                quickest = min(peers, key=lambda name: sum(peers[name]))
                ours, theirs = (epochs * len(paths) / sum(each) for each in (seconds, peers[quickest]))
                yield Row(f"images, {epochs} epochs and the preload", ours, quickest, theirs, "images/s", 3)


def make_photographs(folder: Path, count: int) -> list[str]:
    """Views of real photographs, in ImageNet's usual sizes and JPEG settings."""
    originals = [
        Image.open(files(package) / name).convert("RGB") for package, names in PHOTOGRAPHS.items() for name in names
    ]
    rng = np.random.default_rng(0)
    paths = [str(folder / f"{index}.jpg") for index in range(count)]
    for index, path in enumerate(paths):
        original, size = originals[index % len(originals)], np.array(SIZES[index % len(SIZES)])
        view = size * min(original.size / size) * rng.uniform(0.85, 1)
        corner = (original.size - view) * rng.random(2)
        original.resize(size.tolist(), Image.LANCZOS, (*corner, *(corner + view))).save(path, quality=96, subsampling=0)
    (folder / "images.txt").write_text("".join(f"{index}.jpg {index % 1000}\n" for index in range(count)))
    return paths


def config(folder, hold, transforms, batch=BATCH, device="cpu", **store):
    reader = {"name": "image", "data_filename": str(folder / "images.txt"), "transforms": transforms}
    settings = {"mini_batch_size": batch, "device": device, "threads": CORES, "data_store": {"hold": hold} | store}
    return {"data_reader": settings | {"reader": [reader]}}


def check(folder, paths):
    def first_batch(hold, transforms):
        with hpcreader.open(config(folder, hold, transforms)) as data:
            return next(iter(data["train"]))

    batch = first_batch("decoded", [{"resize": {"height": SIDE, "width": SIDE}}])
    theirs = torch.stack([functional.resize(decode_image(paths[sample]), [SIDE, SIDE]) for sample in batch.ids])
    torch.testing.assert_close(batch["data"], theirs, atol=1, rtol=0)
    assert torch.equal(*(first_batch(hold, AUGMENT + NORMALIZE)["data"] for hold in ("decoded", "encoded")))


def time_ours(folder, hold, to_float, epochs, preload="whole"):
    open_config = hpcreader.open  # imports are not timed, as torchvision's are not
    start = time.perf_counter()
    with open_config(config(folder, hold, AUGMENT + NORMALIZE * to_float, preload=preload)) as data:
        train = data["train"]
        return time_epochs(lambda: train, epochs, start), describe(train.stats()["store"])


def describe(store):
    return f"{store['memory'] / 2**20:,.0f} MiB held {store['hold']}"


def time_peer(peer, paths, to_float, epochs):
    torch.set_num_threads(1)  # its workers already fill the cores
    start = time.perf_counter()
    with peer(paths, to_float) as epoch:
        return time_epochs(epoch, epochs, start)


def time_epochs(epoch, epochs, start):
    """Each epoch's seconds. The first has the start-up in it."""
    marks = [start]
    for _ in range(epochs):
        for _ in epoch():
            pass
        marks.append(time.perf_counter())
    return np.diff(marks).tolist()


def later_rate(seconds, count):
    return count / statistics.median(seconds[1:])


def installed(module):
    return find_spec(module.partition(".")[0]) and find_spec(module)


def alone(function, *args):
    """In a fresh process, so that no loader meets another's threads or forks after MPI has started."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()
