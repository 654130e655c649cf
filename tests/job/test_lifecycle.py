"""Breaking off, switching roles, closing early and keeping batches."""

import gc
import pickle
import subprocess
import sys
import threading

import made
import numpy as np
import psutil
import pytest
import torch
from launching import on_ranks

import hpcreader

WIDE = 5000  # values a row: enough that batches come from the pool


def is_right(batch):
    expected = np.array([made.row(sample, WIDE) for sample in batch.ids.tolist()]).reshape(-1, WIDE)
    return np.array_equal(batch["data"], expected) and torch.equal(batch["label"], batch.ids % 10)


def eventful_job(reader):
    from hpcreader.feed import prefetch

    prefetch.FETCH_BYTES = 100_000
    seen = {}
    for exchange in ("direct", "allgather"):
        config = made.config(reader | {"validation_fraction": 0.2}, batch=12, data_store={"exchange": exchange})
        data = hpcreader.open(config)
        train, validate, kept = data["train"], data["validate"], []
        for batch in train:
            kept.append(batch)
            if batch.step == 1:
                break
        for batch in train:
            kept.append(batch)
            if batch.step == 3:
                kept += list(validate)
        for _ in range(3):  # dropped at once, so their memory is reused
            assert all(is_right(batch) for batch in train)
        unfinished = iter(train)
        kept.append(next(unfinished))
        data.close()
        data.close()
        with pytest.raises(hpcreader.ReaderError, match="closed"):
            next(unfinished)
        del data, train, validate, unfinished
        gc.collect()
        assert all(is_right(batch) for batch in kept)
        seen[exchange] = [(batch.epoch, batch.step) for batch in kept]
    return seen


def test_break_interleave_close_and_keep(tmp_path):
    second = [(1, step) for step in range(7)]
    expected = [(0, 0), (0, 1), *second[:4], (0, 0), (0, 1), *second[4:], (5, 0)]
    for seen in on_ranks(eventful_job, made.hdf5_rows(tmp_path, width=WIDE), ranks=3, nodes=2).results:
        assert seen == {"direct": expected, "allgather": expected}


def few_samples(readers):
    seen = []
    for exchange in ("direct", "allgather"):
        for last_batch in ("short", "pad", None):
            own = [reader | {"last_batch": last_batch} for reader in readers]
            config = made.config(*own, batch=4, last_batch=None, data_store={"exchange": exchange})
            if last_batch is None:
                with pytest.raises(hpcreader.ConfigError, match=r'"drop".*"pad".*"short"'):
                    hpcreader.open(config)
                continue
            with hpcreader.open(config) as data:
                for role in data:
                    [batch] = data[role]
                    shape = tuple(batch["data"].shape)
                    seen.append((last_batch, shape, batch.ids.tolist(), batch.valid.tolist(), batch.global_size))
    return seen


def test_more_ranks_than_samples(tmp_path):
    rows, pictures = made.hdf5_rows(tmp_path, counts=(3,)), made.images(tmp_path, count=3, size=(4, 5))
    readers = [rows | {"shuffle": False}, pictures | {"role": "test"}]
    for rank, seen in enumerate(on_ranks(few_samples, readers, ranks=4, nodes=2).results):
        own = [rank][: rank < 3]
        short = [("short", (len(own), *shape), own, [True] * len(own), 3) for shape in ((6,), (3, 4, 5))]
        padded = [("pad", (1, *shape), [rank % 3], [rank < 3], 3) for shape in ((6,), (3, 4, 5))]
        assert seen == (short + padded) * 2


def trainers(reader):
    from mpi4py import MPI

    comm = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank % 2)
    with hpcreader.open(made.config(reader | {"sample_list_per_trainer": True}), comm=comm) as data:
        return [name for batch in data["train"] for name in batch.names]


def test_each_trainer_reads_its_own_list(tmp_path):
    reader = made.hdf5_rows(tmp_path, counts=(9, 5))
    for trainer in range(2):
        (tmp_path / f"t{trainer}_rows.txt").write_text(f"part{trainer}.h5\n")
    names = on_ranks(trainers, reader, ranks=4).results
    for trainer, count in enumerate((9, 5)):
        assert sorted(names[trainer] + names[trainer + 2]) == [f"part{trainer}.h5:{row}" for row in range(count)]


def test_a_dropped_reader_is_freed_and_a_kept_iterator_keeps_it(tmp_path):
    def holdings():
        gc.collect()
        return threading.active_count(), psutil.Process().num_fds(), len(psutil.Process().children())

    config = made.config(made.hdf5_rows(tmp_path, width=WIDE), threads=2)
    hpcreader.open(config).close()  # MPI starts
    before = holdings()
    batches = iter(hpcreader.open(config)["train"])
    kept = [next(batches)]
    assert holdings() > before
    kept += [next(batches) for _ in range(5)]
    del batches
    assert holdings() == before
    assert all(map(is_right, kept))


def test_a_batch_moves_and_saves_with_its_attributes(tmp_path):
    with hpcreader.open(made.config(made.hdf5_rows(tmp_path, ragged=True) | {"shuffle": False})) as data:
        batch = list(data["train"])[5]
    for copy in (batch.to(torch.float64), pickle.loads(pickle.dumps(batch))):
        assert (copy.epoch, copy.step, copy.global_size, copy.ids.tolist()) == (0, 5, 8, list(range(40, 48)))
        assert copy.names[:2] == ["part1.h5:0", "part2.h5:0"]
        assert copy["ragged"][1].tolist() == made.ragged_row(41).tolist()
    assert batch.to(torch.float64)["ragged"][0].dtype == torch.float64


def test_an_unknown_role_names_the_nearest(tmp_path):
    with hpcreader.open(made.config(made.hdf5_rows(tmp_path))) as data, pytest.raises(hpcreader.ConfigError) as error:
        data["trian"]
    assert 'did you mean "train"' in str(error.value)


def test_importing_starts_neither_mpi_nor_torch():
    code = "import sys, hpcreader; print({'torch', 'mpi4py'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
