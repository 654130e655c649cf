"""Joining ImageNet-like names to shuffled labels: against a Python dict, and at ImageNet-21k's size."""

import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil

from benchmarks.report import Row
from hpcreader.catalog.lists import read_labels, read_listing
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog


@dataclass(frozen=True)
class Cost:
    user: float  # CPU seconds
    kernel: float
    held: int  # bytes, once loaded
    labels: np.ndarray | None


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    small, large = (20_000, 200_000) if quick else (1_281_167, 14_197_122)
    reader, truth = _make(folder, small)
    assert np.array_equal(_load(reader).labels, truth)
    assert np.array_equal(_load_with_dict(reader), truth)
    pairs = [(_seconds(_load, reader), _seconds(_load_with_dict, reader)) for _ in range(3)]
    ours, theirs = small / np.min(pairs, axis=0)
    yield Row(f"{small:,} names joined to labels", ours, "a Python dict", theirs, "names/s", 2, note="CPU time")

    warm_up = _make(folder, 100)[0]
    small_cost = _in_fresh_process(reader, warm_up)
    reader, truth = _make(folder, large)
    cost = _in_fresh_process(reader, warm_up)
    assert np.array_equal(cost.labels, truth)
    # The kernel's time is that of first touching pages, which varies many times over on a virtual machine.
    note = f"user time; the kernel took {cost.kernel:.1f} s more, and {small_cost.kernel:.1f} s for the smaller list"
    rates = large / cost.user, small / small_cost.user
    yield Row(f"{large:,} names joined", rates[0], f"the rate at {small:,}", rates[1], "names/s", 0.7, note=note)
    yield Row(f"{large:,} names held", cost.held / large, "the limit", 100, "bytes each", 1, at_most=True, note="RSS")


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


def _in_fresh_process(reader: Reader, warm_up: Reader) -> Cost:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(_cost, reader, warm_up).result()


def _cost(reader: Reader, warm_up: Reader) -> Cost:
    _load(warm_up)
    memory, before = psutil.Process().memory_info().rss, resource.getrusage(resource.RUSAGE_SELF)
    catalog = _load(reader)
    held, after = psutil.Process().memory_info().rss - memory, resource.getrusage(resource.RUSAGE_SELF)
    return Cost(max(after.ru_utime - before.ru_utime, 1e-3), after.ru_stime - before.ru_stime, held, catalog.labels)
