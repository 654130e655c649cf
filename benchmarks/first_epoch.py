"""`preload: background`: how soon training starts, and what the first epoch costs."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import hpcreader
from benchmarks import image_peers, images
from benchmarks.report import Row


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    paths = images.make_photographs(folder, 128 if quick else 2048)
    images.alone(images.time_ours, folder, "auto", False, 1)  # compiles, as any earlier run has
    whole, _ = images.alone(images.time_ours, folder, "auto", False, 6)
    behind, _ = images.alone(images.time_ours, folder, "auto", False, 6, "background")
    work, count = "preload in the background", len(paths)
    for label, used in (("", 0), (", in memory that was just used", 2**20 * count)):
        turns = [[images.alone(first_epoch, folder, each, used) for each in (None, paths)] for _ in range(3)]
        ours, theirs = count / np.median(turns, axis=0)
        yield Row(f"{work}: open and the first epoch{label}", ours, "torchvision DataLoader", theirs, "images/s", 1)
    ours, full = (images.later_rate(seconds, count) for seconds in (behind, whole))
    yield Row(f"{work}: later epochs", ours, "after a whole preload", full, "images/s", 0.95)

    many = 1000 if quick else 100_000
    for number in range(count, many):
        os.link(paths[number % count], folder / f"{number}.jpg")
    (folder / "images.txt").write_text("".join(f"{number}.jpg {number % 1000}\n" for number in range(many)))
    seconds = min(images.alone(first_batch, folder) for _ in range(3))
    yield Row(f"{work}: from open to the first batch, {many:,} images", seconds, "the limit", 1, "s", 1, at_most=True)


def first_epoch(folder: Path, peers_paths: list[str] | None, used: int) -> float:
    """A virtual machine may give its free memory back to its host, and get it again slowly, unless it was just used."""
    _ = hpcreader.open  # imports come first
    np.ones(used, np.uint8)
    if peers_paths:
        return images.time_peer(image_peers.torchvision, peers_paths, False, 1)[0]
    return images.time_ours(folder, "auto", False, 1, "background")[0][0]


def first_batch(folder: Path) -> float:
    open_config, began = hpcreader.open, time.perf_counter()
    with open_config(images.config(folder, "auto", images.AUGMENT, preload="background")) as data:
        next(iter(data["train"]))
        return time.perf_counter() - began
