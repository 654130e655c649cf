"""The compiled transforms on the CPU: a core's rate, Python's part in it, and how it grows with threads."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import h5py
import torch
from torchvision.transforms import v2

import hpcreader
from benchmarks import images, workloads
from benchmarks.image_peers import CORES
from benchmarks.report import Row
from benchmarks.workloads import in_turns

CIFAR = [{"pad": {"pad": 4}}, {"random_crop": {"height": 32, "width": 32}}, "horizontal_flip"]
JITTER = {"color_jitter": {"min_contrast_factor": 0.6, "max_contrast_factor": 1.4, "max_hue_factor": 0.1, "p": 0.8}}
PIPELINES = {
    "ImageNet": images.AUGMENT + images.NORMALIZE,
    "SimCLR": [*images.AUGMENT, JITTER, {"grayscale": {"p": 0.2}}, {"gaussian_blur": {"kernel_size": 23, "p": 0.5}}],
}


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    workload = replace(workloads.SMALL, samples=2048 if quick else 50_000)
    ours, theirs, calls = images.alone(small_rows, workload, workload.write(folder))
    work = "3x32x32 rows with pad, crop and flip, one core"
    yield Row(work, ours, "torchvision, from memory", theirs, "samples/s", 2, note=f"{calls:.2f} Python calls a sample")

    images.make_photographs(folder, 128 if quick else 1024)
    for name, transforms in PIPELINES.items():
        calls = images.alone(python_calls, images.config(folder, "decoded", transforms, batch=256))
        yield Row(f"Python calls, {name}'s transforms", calls, "the limit", 1, "a sample", 1, at_most=True)
    one, every, beside = images.alone(crops, folder)
    yield Row(f"resized crops, {CORES} threads", every, "one thread", one, "images/s", 1.8 if CORES < 16 else 10)
    yield Row("resized crops beside a loop that is busy in Python", beside, "one free core", one, "images/s", 0.8)


def small_rows(workload: workloads.Workload, path: Path) -> tuple[float, float, float]:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    config, steps = workload.config(path), v2.Compose([v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip()])
    config["reader"][0]["transforms"] = CIFAR
    with hpcreader.open(config) as data, h5py.File(path) as file:
        rows = torch.from_numpy(file["data"][:2048])
        ours, theirs = in_turns(workloads.epochs_of(data["train"], 8), lambda: len(torch.stack(list(map(steps, rows)))))
    return ours, theirs, python_calls(config)


def python_calls(config: dict) -> float:
    """Of Python functions, on all threads, for each sample."""
    calls, counting = [0], False

    def count(frame: object, event: str, _: object) -> None:
        calls[0] += counting and event == "call"

    threading.setprofile(count)
    with hpcreader.open(config) as data:
        workloads.epochs_of(data["train"], 2)()
        counting = True
        sys.setprofile(count)
        samples = workloads.epochs_of(data["train"], 4)()
        sys.setprofile(None)
    return calls[0] / samples


def crops(folder: Path) -> list[float]:
    config = images.config(folder, "decoded", images.AUGMENT)
    with hpcreader.open(config, overrides=["threads=1"]) as one, hpcreader.open(config) as every:
        # Not in turns, or each would fetch ahead in the other's time.
        rates = [in_turns(workloads.epochs_of(data["train"], 12))[0] for data in (one, every)]
        step = 0.85 * images.BATCH / rates[0]  # so that the reader, and not the loop, sets the pace

        def busy_epochs() -> int:
            samples = 0
            for batch in (batch for _ in range(12) for batch in one["train"]):
                samples, until = samples + len(batch["data"]), time.perf_counter() + step
                while time.perf_counter() < until:
                    pass
            return samples

        return [*rates, *in_turns(busy_epochs)]
