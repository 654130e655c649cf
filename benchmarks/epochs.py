"""Epochs that are mixed, balanced or packed: what they cost beside a plain shuffle."""

import time
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import h5py
import numpy as np

import hpcreader
from benchmarks import scale, workloads
from benchmarks.report import Row
from benchmarks.workloads import Workload, epochs_of, side_by_side
from hpcreader.order import Order
from hpcreader.order.packs import Packing
from hpcreader.order.samplers import Chains, quotas_of

MIB = 2**20


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    third = replace(workloads.SMALL, samples=workloads.SMALL.shrunk(quick).samples // 3)
    for name in "abc":
        with h5py.File(replace(third, name=name).write(folder), "a") as file:
            file["label"] = (1000 * np.random.default_rng(0).random(third.samples) ** 2).astype(int)
    rates = workloads.on_ranks(epoch_rates, third, folder, env=workloads.WARM_MALLOC)[0]
    for work in "a mix of three", "balanced over 1,000 classes":
        yield Row(f"small, {work}", rates[work], "unweighted", rates["plain"], "samples/s", 0.8)

    samples, rng = 10**7 if quick else 10**9, np.random.default_rng(0)
    sizes, shares = quotas_of(list(map(Fraction, rng.random(100))), samples), list(map(Fraction, rng.random(100)))
    order = Order("train", 0, True, samples, None, Chains(sizes, quotas_of(shares, samples), None, 1), samples)
    seconds, memory = scale.plan_one_rank(order, 4096)
    work = f"planning one rank of 4,096, a mix of 100 parts and {samples:,} samples"
    yield Row(work, seconds, "the limit", 1, "s", 1, at_most=True)
    yield Row(f"{work}: memory", memory / MIB, "the limit", 64, "MiB", 1, at_most=True)

    costs = rng.integers(10, 91, 10**5 if quick else 10**7).astype(np.uint16)
    packing = Packing(Order("train", 0, True, len(costs)), costs, 700, 64, None)
    packing.starts(0)  # compiles
    began, packs = time.perf_counter(), len(packing.starts(1)) - 1
    yield Row(f"packing {len(costs):,} graphs", time.perf_counter() - began, "the limit", 1, "s", 1, at_most=True)
    yield Row("how full those packs are", 100 * int(costs.sum()) / packs / 700, "the target", 90, "%", 1)


def epoch_rates(workload: Workload, folder: Path) -> dict[str, float]:
    rows = {"name": "hdf5", "sample": "row", "fields": ["data", "label"], "shuffle": True}
    plain = rows | {"data_filedir": folder, "data_file_pattern": "*.h5"}
    parts = [{"data_filename": folder / f"{name}.h5", "weight": k} for k, name in enumerate("abc", 1)]
    readers = {"plain": plain, "a mix of three": rows | {"mix": parts}}
    readers["balanced over 1,000 classes"] = plain | {"weights": "balanced"}
    config = workload.config(folder) | {"reader": [reader | {"role": role} for role, reader in readers.items()]}
    with hpcreader.open(config | {"last_batch": "drop"}) as data:
        return side_by_side({role: epochs_of(data[role], 4) for role in data})
