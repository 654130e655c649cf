"""A data set that is read in worker processes gives the same batches, and is held to the same checks."""

import os
import random

import h5py
import numpy as np
import pytest
from worker_tools import eager, workers

import hpcreader
from hpcreader.processes import shared
from hpcreader.processes.pool import Pool

COUNT = 600
VALUES = np.arange(COUNT * 6.0).reshape(COUNT, 6)
RANK = os.getpid()


class Items:
    def __init__(self, item):
        self.item, self.reads = item, 0

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        self.reads += 1
        return self.item(index)


def epoch(dataset, **settings):
    with hpcreader.cache(dataset, mini_batch_size=COUNT, shuffle=False, threads=2, device="cpu", **settings) as train:
        [batch] = train
    return batch


def test_workers_end_with_the_preload_unless_items_are_read_again(monkeypatch):
    by_workers, dataset = eager(monkeypatch), Items(lambda i: (VALUES[i], i))
    earlier = shared.live_blocks()  # which other tests' exceptions may still hold
    with hpcreader.cache(dataset, mini_batch_size=COUNT, threads=2, device="cpu"):
        assert sum(by_workers) > COUNT - 10 and dataset.reads < 80 and not workers()
    with hpcreader.cache(dataset, mini_batch_size=COUNT, threads=2, device="cpu", max_mem=0) as train:
        by_workers.clear()
        [(rows, ids)] = train
        assert sum(by_workers) > COUNT - 40 and len(workers()) == 2
    np.testing.assert_array_equal(rows, VALUES[ids])
    assert not workers() and shared.live_blocks() <= earlier


@pytest.fixture(scope="class")
def warm():
    pool = Pool.join()
    yield
    pool.leave()


class TestInWorkers:
    @pytest.fixture(autouse=True)
    def by_workers(self, monkeypatch, warm):
        return eager(monkeypatch)

    def test_items_may_vary_in_shape_and_type(self, by_workers):
        def item(i):
            return {"row": VALUES[i, : i % 4], "y": 0.5 if i == 501 else i, "z": np.zeros(2 + (i == 301)), "t": f"n{i}"}

        batch = epoch(Items(item))
        for name in "row", "y", "z":
            assert [each.tolist() for each in batch[name]] == [np.array(item(i)[name]).tolist() for i in range(COUNT)]
        assert batch["t"] == [f"n{i}" for i in range(COUNT)] and sum(by_workers) > COUNT

    def test_open_files_are_opened_again(self, by_workers, tmp_path):
        np.save(tmp_path / "a.npy", VALUES)
        with h5py.File(tmp_path / "a.h5", "w") as file:
            file["x"] = VALUES
        with h5py.File(tmp_path / "a.h5") as file:
            array, mapped = file["x"], np.load(tmp_path / "a.npy", mmap_mode="r")[::-1, 1::2]
            first, second = epoch(Items(lambda i: (array[i], mapped[i])))
        np.testing.assert_equal([first.numpy(), second.numpy()], [VALUES, VALUES[::-1, 1::2]])
        assert sum(by_workers) > COUNT - 10

    def test_a_generator_may_be_seeded_from_the_index(self, by_workers):
        seed, draw = random.seed, random.random
        assert epoch(Items(lambda i: seed(i) or draw())).tolist() == [random.Random(i).random() for i in range(COUNT)]
        assert sum(by_workers) > COUNT - 10

    @pytest.mark.parametrize("generator", [random, np.random, np.random.default_rng(0)])
    def test_one_item_that_draws_is_refused(self, generator):
        with pytest.raises(hpcreader.ConfigError, match="item 501 draws from"):
            epoch(Items(lambda i: i + (i == 501 and generator.random() < 1e-9)))

    def test_an_item_that_differs_when_it_is_read_again_is_refused(self):
        with pytest.raises(hpcreader.ConfigError, match="item 501 twice"):
            epoch(Items(lambda i: np.random.default_rng().random() if i == 501 else 0.0), max_mem=0)

    def test_faults_name_the_item(self):
        with pytest.raises(hpcreader.DataError, match="item 501 raised ZeroDivisionError"):
            epoch(Items(lambda i: 1 / (i - 501)))
        with pytest.raises(hpcreader.DataError, match="item 501 of the data set Items: its worker process exited"):
            epoch(Items(lambda i: os._exit(1) if i == 501 and os.getpid() != RANK else i))
