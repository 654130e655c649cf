"""Joining ImageNet-like names to shuffled labels: against a Python dict, and at ImageNet-21k's size."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from benchmarks.report import Row
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.lists import read_labels, read_listing


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    small, large = (20_000, 200_000) if quick else (1_281_167, 14_197_122)
    reader, truth = _make(folder, small)
    assert np.array_equal(_load(reader).labels, truth)
    assert np.array_equal(_load_with_dict(reader), truth)
    pairs = [(_seconds(_load, reader), _seconds(_load_with_dict, reader)) for _ in range(3)]
    ours, theirs = small / np.min(pairs, axis=0)
    yield Row(f"{small:,} names joined to labels", ours, "a Python dict", theirs, "names/s", 2, note="CPU time")

    reader, truth = _make(folder, large)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        seconds, in_kernel, held, labels = fresh.submit(_load_alone, reader, _make(folder, 100)[0]).result()
    assert np.array_equal(labels, truth)
    note = f"CPU time: {seconds:.1f} s, of which {in_kernel:.1f} s in the kernel"
    yield Row(f"{large:,} names joined", large / seconds, f"the rate at {small:,}", ours, "names/s", 0.5, note=note)
    yield Row(f"{large:,} names held", held / large, "the limit", 100, "bytes each", 1, at_most=True, note="RSS")


def _make(folder: Path, count: int) -> tuple[Reader, np.ndarray]:
    labels = np.arange(count) // 1300
    sample_list, label_file = folder / f"list_{count}.txt", folder / f"labels_{count}.txt"

    def write(path: Path, head: str, ids: np.ndarray, line: str) -> None:
        with path.open("w") as file:
            file.write(head)
            for block in np.array_split(ids, 100):
                file.writelines(
                    line.format(1440764 + 7 * (i // 1300), 31 * (i % 1300), i // 1300) for i in block.tolist()
                )

    name = "n{0:08}/n{0:08}_{1}.JPEG"
    write(sample_list, f"SINGLE-SAMPLE\n{count}\n/data/train\n", np.arange(count), name + "\n")
    write(label_file, "", np.random.default_rng(0).permutation(count), name + " {2}\n")
    return Reader(name="image", sample_list=str(sample_list), label_filename=str(label_file)), labels


def _load(reader: Reader) -> Catalog:
    catalog = Catalog(read_listing(reader), {})
    return replace(catalog, labels=read_labels(reader, catalog))


def _load_with_dict(reader: Reader) -> np.ndarray:
    """It checks nothing, where hpcreader also looks for duplicates and conflicts."""
    with open(reader.sample_list) as file:
        names = file.read().splitlines()[3:]
    with open(reader.label_filename) as file:
        labels = {name: int(label) for name, label in map(str.split, file)}
    return np.array([labels[name] for name in names])


def _seconds(load: Callable[[Reader], object], reader: Reader) -> float:
    start = time.process_time()
    load(reader)
    return time.process_time() - start


def _load_alone(reader: Reader, warm_up: Reader) -> tuple[float, float, int, np.ndarray | None]:
    """CPU seconds, those in the kernel, the bytes still held afterwards, and the labels."""
    _load(warm_up)
    process = psutil.Process()
    memory, kernel, start = process.memory_info().rss, process.cpu_times().system, time.process_time()
    catalog = _load(reader)
    seconds = time.process_time() - start
    return seconds, process.cpu_times().system - kernel, process.memory_info().rss - memory, catalog.labels
