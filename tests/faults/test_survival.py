"""Jobs that look odd but are sound. None may be killed, and each gets the right data."""

import ctypes
import random
import subprocess
import threading
import time
from contextlib import suppress

import made
import numpy as np
import psutil
import pytest
from launching import on_ranks

import hpcreader

TIMEOUT = 2
EXCHANGES = ("direct", "allgather")


def two_roles(folder, **top):
    reader = made.hdf5_rows(folder)
    return made.config(reader, reader | {"role": "validate", "shares_samples": True}, threads=1, **top)


def using(config, exchange, **store):
    return config | {"data_store": {"exchange": exchange, **store}}


def read(role, steps=None):
    """The ids of a pass, or of its first steps, whose data has been checked."""
    ids = []
    for batch in role:
        assert batch["data"].tolist() == [made.row(sample).tolist() for sample in batch.ids.tolist()]
        ids += batch.ids.tolist()
        if batch.step + 1 == steps:
            break
    return ids


def world():
    from mpi4py import MPI

    return MPI.COMM_WORLD


def whole_epoch(ids):
    return sorted(sum(world().allgather(ids), [])) == list(range(103))  # noqa: RUF017


def slow_transform(sample, rng):
    time.sleep(0.08)
    return sample


class SlowItems:
    def __len__(self):
        return 120

    def __getitem__(self, index):
        time.sleep(0 if index in np.linspace(0, 119, 24).astype(int) else 0.08)  # indexing looks at those
        return np.array([index])


def patience(config):
    rank, busy = world().rank, {}
    for sleeper, exchange in enumerate(EXCHANGES):
        with hpcreader.open(using(config, exchange)) as data:
            read(data["train"])
            time.sleep(2 * TIMEOUT * (rank == sleeper))
            began = time.process_time(), time.monotonic()
            ids = read(data["validate"])  # in allgather, a role that rank 0 begins long before the other does
        busy[exchange] = (time.process_time() - began[0]) / (time.monotonic() - began[1])
        assert whole_epoch(ids)

    slow = config["reader"][0] | {"transforms": [{"call": {"function": slow_transform}}], "absolute_sample_count": 64}
    with hpcreader.open(config | {"reader": [slow], "mini_batch_size": 64}) as data:
        assert len(read(data["train"])) == 32  # one window, which takes longer than the timeout
    with hpcreader.cache(SlowItems(), mini_batch_size=8, stall_timeout=TIMEOUT, threads=1) as items:
        assert sum(batch.global_size for batch in items) == 120

    with hpcreader.open(using(config, "direct")) as data:
        if rank == 0:
            assert len(read(data["validate"].whole())) == 103
        world().Barrier()
        read(data["train"], steps=2 + 7 * rank)
        assert whole_epoch(read(data["train"]))

    for exchange in EXCHANGES:
        with suppress(ValueError), hpcreader.open(using(config, exchange)) as data:
            read(data["train"], steps=3)
            raise ValueError
    with suppress(ValueError), hpcreader.open(using(config, "direct")) as data:
        if rank == 1:
            raise ValueError
        assert len(read(data["train"])) == 52
    with hpcreader.open(config) as data:
        assert whole_epoch(read(data["train"]))
    return busy


def test_slow_ranks_uneven_use_and_caught_exceptions_are_no_fault(tmp_path):
    outcome = on_ranks(patience, two_roles(tmp_path, stall_timeout=TIMEOUT), ranks=2, nodes=2)
    first, second = outcome.results
    assert second["direct"] < 0.25  # of a core, while it waited to close
    assert first["allgather"] < 0.25  # while it waited for a window
    assert "Ending the job" not in outcome.err


def frozen(config):
    def transform(sample, rng):
        until = time.monotonic() + 0.02
        while time.monotonic() < until:
            pass
        return sample

    config["reader"][0]["transforms"] = [{"call": {"function": transform}}]
    with hpcreader.open(config) as data:
        train = data["train"]
        read(train, steps=1)
        ctypes.PyDLL(None).sleep(2 * TIMEOUT)  # keeps the GIL from a transform that is under way
        read(train, steps=1)
        job = " ".join(str(process.pid) for process in (psutil.Process(), *psutil.Process().children()))
        subprocess.run(f"kill -STOP {job}; sleep {2 * TIMEOUT}; kill -CONT {job}", shell=True, check=True)
        return sorted(read(train))


def test_neither_the_scripts_hold_on_the_gil_nor_a_suspension_is_a_stall(tmp_path):
    outcome = on_ranks(frozen, two_roles(tmp_path, stall_timeout=TIMEOUT), ranks=None)
    assert outcome.results == [list(range(103))]


def beside_collectives(config):
    from mpi4py import MPI

    total, epochs = np.zeros(1), []
    with hpcreader.open(config) as data:
        for _ in range(3):
            epochs.append([])
            for batch in data["train"]:
                time.sleep(random.random() / 200)
                world().Allreduce(np.array([float(len(batch.ids))]), total)
                assert total == batch.global_size
                epochs[-1].append(made.samples_of(batch))
                if batch.step == 4:
                    assert whole_epoch(read(data["validate"]))
        seconds = data["train"].stats()["seconds"]
    threads = threading.active_count()
    read(hpcreader.open(config)["train"])  # and dropped, so the next open closes it
    other = hpcreader.open(config)
    if other.rank == 0:
        other.close()
    del other  # while rank 0 waits in close
    hpcreader.open(config).close()
    assert threading.active_count() == threads
    return epochs, data.exchange, MPI.Query_thread() == MPI.THREAD_MULTIPLE, seconds


@pytest.mark.parametrize("level", ["single", "multiple"])
def test_with_threads_or_without_batches_are_the_same_and_dropped_readers_go(level, tmp_path):
    config = two_roles(tmp_path)
    outcome = on_ranks(beside_collectives, config, ranks=2, nodes=2, env={"MPI4PY_RC_THREAD_LEVEL": level})
    (first, exchange, threads, seconds), (second, *_) = outcome.results
    for epoch in range(3):
        expected = [made.samples_of(hpcreader.replay(config, epoch=epoch, step=step)) for step in (0, 12)]
        assert made.joined([first[epoch], second[epoch]])[::12] == expected
    assert threads == (level == "multiple")
    assert exchange == ("direct" if threads else "allgather")
    assert outcome.err.count("did not grant THREAD_MULTIPLE") == 4 * (not threads)  # once for each open
    assert threads or seconds["wait"] >= seconds["exchange"] > 0
