"""Batches on a GPU: against the link, against other loaders, and by what they cost a model. It takes a few minutes."""

import itertools
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
import torchvision

import hpcreader
from benchmarks import image_peers, images, workloads
from benchmarks.image_peers import CORES, SIDE
from benchmarks.report import Row
from benchmarks.workloads import Workload

ROWS = workloads.TINY, workloads.SMALL, workloads.FIELD, workloads.VOLUME
BATCH, SECONDS = 256, 1.5
DALI_ELSEWHERE = 17_300  # images a second, on an H200 with 16 cores


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    if not torch.cuda.is_available():
        print("gpu: skipped, since there is no GPU", file=sys.stderr)
        return
    for workload in (workload.shrunk(quick) for workload in ROWS):
        yield from images.alone(shuffled_rows, workload, folder)
    paths = images.make_photographs(folder, 256)
    for number in range(len(paths), 1024 if quick else 10_240):
        os.link(paths[number % 256], folder / f"{number}.jpg")
        paths.append(str(folder / f"{number}.jpg"))
    (folder / "images.txt").write_text("".join(f"{number}.jpg {number % 1000}\n" for number in range(len(paths))))
    yield from crops(folder, paths)
    yield from images.alone(speed_kept, folder)


def rate(batches: Iterable) -> tuple[float, float]:
    """Samples a second until the last has arrived, and the cores that were busy."""
    endless = itertools.chain.from_iterable(itertools.repeat(batches))
    workloads.drain(endless, SECONDS / 3)
    torch.cuda.synchronize()
    began, cpu, samples = time.perf_counter(), time.process_time(), workloads.drain(endless, SECONDS)
    torch.cuda.synchronize()
    return samples / (seconds := time.perf_counter() - began), (time.process_time() - cpu) / seconds


def our_rate(config: dict, *overrides: str) -> tuple[float, str]:
    with hpcreader.open(config, overrides=overrides) as data:
        data["train"].quiet()
        (ours, cores), stats = rate(data["train"]), data["train"].stats()
    return ours, f"{cores:.1f} cores; path: {stats['path']}; {torch.cuda.get_device_name()}"


def shuffled_rows(workload: Workload, folder: Path) -> list[Row]:
    ours, note = our_rate(workload.config(path := workload.write(folder)), "device=cuda")
    path.unlink()
    source, arrival = torch.empty(2**26, dtype=torch.uint8).pin_memory(), torch.empty(2**26, dtype=torch.uint8).cuda()
    link = rate(arrival.copy_(source, non_blocking=True) for _ in itertools.count())[0] / workload.sample_size
    return [Row(f"{workload.name}, to the GPU", ours, "a pinned copy", link, "samples/s", 0.8, note=note)]


def crop_config(folder: Path, hold: str) -> dict:
    return images.config(folder, hold, images.AUGMENT + images.NORMALIZE, BATCH, device="cuda")


def crops(folder: Path, paths: list[str]) -> Iterator[Row]:
    dali = "DALI, from another run", DALI_ELSEWHERE
    if images.installed("nvidia.dali"):
        dali = "DALI", images.alone(dali_rate, paths)
    loader = f"DataLoader, {CORES} workers", images.alone(loader_rate, paths)
    encoded, decoded = sum(map(os.path.getsize, paths)), len(paths) * np.mean(np.prod(images.SIZES, axis=1)) * 3
    for work, hold, overrides, against, target in [
        ("held decoded", "decoded", [], dali, 5),
        ("held encoded", "encoded", [], loader, 1.5),
        ("held encoded, `decode: gpu`", "encoded", ["data_store.decode=gpu"], dali, 1),
        (
            "60% decoded, `decode: gpu`",
            "auto",
            ["data_store.decode=gpu", f"data_store.max_mem={int(0.6 * decoded + 0.45 * encoded)}"],
            dali,
            2,
        ),
    ]:
        if not overrides or images.installed("nvidia.nvimgcodec"):
            ours, note = images.alone(our_rate, crop_config(folder, hold), *overrides)
            yield Row(f"crops {work}, to the GPU", ours, *against, "images/s", target, note=note)
    ranks = workloads.on_ranks(our_rate, crop_config(folder, "decoded"), f"threads={max(1, CORES // 2)}", nodes=2)
    yield Row("crops held decoded, two made-up nodes, one GPU", sum(each for each, _ in ranks), *dali, "images/s", 2)


def loader_rate(paths: list[str]) -> float:
    options = {"num_workers": CORES, "persistent_workers": True, "pin_memory": True, "multiprocessing_context": "fork"}
    loader = torch.utils.data.DataLoader(image_peers.Photographs(paths * 10), BATCH, True, **options)
    return rate(batch.cuda(non_blocking=True).float().mul_(0.017).sub_(2) for batch in loader)[0]


def dali_rate(paths: list[str]) -> float:
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=BATCH, num_threads=CORES, device_id=0)
    def graph():
        encoded, _ = fn.readers.file(files=paths, random_shuffle=True)
        resized = fn.resize(fn.decoders.image_random_crop(encoded, device="mixed"), size=[SIDE, SIDE])
        return fn.crop_mirror_normalize(resized, mirror=fn.random.coin_flip(), mean=[120] * 3, std=[58] * 3)

    pipeline = graph()
    return rate(pipeline.run()[0] for _ in itertools.count())[0]


def speed_kept(folder: Path) -> list[Row]:
    layers = torch.nn.Sequential(
        torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten(), *(torch.nn.Linear(12, 12) for _ in range(6))
    )
    models = {"ResNet-50": torchvision.models.resnet50(), "ResNet-18": torchvision.models.resnet18()}
    rows = []
    with hpcreader.open(crop_config(folder, "decoded")) as data:
        first, batches = next(iter(data["train"])), itertools.chain.from_iterable(itertools.repeat(data["train"]))
        for name, model in (models | {"a step that is all launches": layers}).items():
            step = training_step(model)
            step(first)
            alone, fed = (rate(map(step, source))[0] for source in (itertools.repeat(first), batches))
            rows.append(Row(f"{name}, fed with crops", fed, "with no loader", alone, "images/s", 0.97))
    return rows


def training_step(model: torch.nn.Module) -> Callable[[dict], dict]:
    model = model.cuda().to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)

    def step(batch: dict) -> dict:
        with torch.autocast("cuda", torch.bfloat16):
            model(batch["data"].contiguous(memory_format=torch.channels_last)).float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        return batch

    return step
