"""Nothing grows over many epochs, or over many readers that are closed or dropped."""

import gc
import os
import random
import time
from contextlib import nullcontext, suppress

import made
import psutil
import pytest
from launching import on_ranks

import hpcreader

MIB = 2**20


def holdings():
    """Memory, and then what must not grow at all."""
    from mpi4py import MPI

    gc.collect()
    spares = [MPI.COMM_SELF.Dup() for _ in range(64)]
    highest = max(spare.py2f() & 0xFFFF for spare in spares)  # handles are reused, so a leak pushes these up
    for spare in spares:
        spare.Free()
    process = psutil.Process()
    with open("/proc/self/maps") as maps:
        shared = sum("hpcreader (deleted)" in line for line in maps)
    counts = {"threads": process.num_threads(), "descriptors": process.num_fds(), "children": len(process.children())}
    return process.memory_info().rss, counts | {"shared files": shared, "communicators": highest}


def many_epochs(config):
    from mpi4py import MPI

    exchange = config["data_store"]["exchange"]
    own = random.Random(MPI.COMM_WORLD.rank)
    plan = own if exchange == "direct" else random.Random(0)  # allgather needs the ranks in step
    marks = []
    with hpcreader.open(config) as data:
        for epoch in range(1000):
            role, stop = data[plan.choice(["train", "train", "validate"])], plan.randrange(8)
            for batch in role:
                assert batch["data"][:, 0].tolist() == [1000 * sample for sample in batch.ids.tolist()]
                if own.random() < 0.05:
                    time.sleep(own.random() / 200)
                if batch.step == stop:
                    break
            if epoch in (200, 999):
                data.cluster.barrier()
                marks.append(holdings())
    return marks


def many_opens(config, broken):
    marks = []
    for number in range(64):
        store = {"exchange": ("direct", "allgather")[number % 2], "max_mem": (None, 0, None)[number % 3]}
        with hpcreader.open(config | {"data_store": store}) as data:
            batch = next(iter(data["train"]))
            assert batch["data"][:, 0].tolist() == [1000 * sample for sample in batch.ids.tolist()]
        if number % 4 == 3:
            with pytest.raises(hpcreader.ReaderError):
                hpcreader.open(broken[number // 4 % len(broken)])
        del data, batch
        if number in (15, 63):
            marks.append(holdings())
    return marks


def many_drops(config):
    """In turn a reader is dropped by all ranks, dropped by one that must still serve, and left by one's exception."""
    from mpi4py import MPI

    rank, marks = MPI.COMM_WORLD.rank, []
    for number in range(10):
        data = hpcreader.open(config | {"data_store": {"exchange": "direct" if number % 3 else "allgather"}})
        if number % 3 and rank == 1:
            next(iter(data["train"]))  # or rank 0's pass would be a lone one
            with suppress(ValueError), data if number % 3 == 2 else nullcontext():
                raise ValueError
            del data
            gc.collect()
        MPI.COMM_WORLD.Barrier()
        if number % 3 == 0 or rank == 0:
            assert sum(batch.global_size for batch in data["train"]) == 103
            data = data.close() if number % 3 else None
        if number in (3, 9):
            hpcreader.open(config).close()
            marks.append(holdings())
    return marks


def soak(config, broken):
    epochs = {name: many_epochs(config | {"data_store": {"exchange": name}}) for name in ("direct", "allgather")}
    return epochs | {"opens": many_opens(config, broken), "drops": many_drops(config)}


def test_memory_threads_descriptors_and_communicators_stay_flat(tmp_path):
    reader = made.hdf5_rows(tmp_path, width=1000)
    config = made.config(reader, reader | {"role": "validate", "shares_samples": True}, batch=24, threads=2)
    (tmp_path / "broken.txt").write_text("part0.h5\nabsent.h5\n")
    images = made.images(tmp_path)
    os.truncate(tmp_path / "7.png", 60)
    broken = [config | {"sede": 1}, made.config(reader | {"sample_list": str(tmp_path / "broken.txt")})]
    outcome = on_ranks(soak, config, [*broken, made.config(images)], ranks=2, nodes=2, timeout=280)
    for marks in outcome.results:
        for name, ((early_memory, early), (late_memory, late)) in marks.items():
            assert late == early, name
            assert late_memory - early_memory < 12 * MIB, name
