"""Memory outside the store stays bounded, however large the rows and the chunks are."""

import gc
import tracemalloc
from pathlib import Path

import h5py
import made
import numpy as np
import pytest
from launching import on_ranks

import hpcreader
from hpcreader.core import buffers

ROWS, SIDE = 400, 256  # 25 MiB
LIMIT = 8 * 2**20


@pytest.fixture
def peak(monkeypatch):
    """The most bytes that an epoch of a config takes, preload included, and the first value of each sample."""
    monkeypatch.setattr(buffers, "SCRATCH_BYTES", 2**20)
    monkeypatch.setattr(buffers, "HUGE_PAGE", 2**40)  # so that all blocks are NumPy's, which are traced

    def read(config):
        with hpcreader.open(config) as data:
            return {i: int(x.max()) for b in data["train"] for i, x in zip(b.ids.tolist(), b["data"], strict=True)}

    def measure(config):
        config = config | {"threads": 1}
        read(config)  # for the imports
        tracemalloc.start()
        try:
            assert read(config) == {i: i % 256 for i in range(ROWS)}
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    return measure


def squares(folder, sides, **storage):
    """A file for each side, whose rows are filled with their id."""
    for number, (side, ids) in enumerate(zip(sides, np.split(np.arange(ROWS), len(sides)), strict=True)):
        with h5py.File(folder / f"{number}.h5", "w") as file:
            values = np.broadcast_to(ids.astype(np.uint8)[:, None, None, None], (len(ids), 1, side, side))
            file.create_dataset("data", data=values, **storage)
    (folder / "list.txt").write_text("".join(f"{number}.h5\n" for number in range(len(sides))))
    crop = [{"center_crop": {"height": 2, "width": 2}}]
    return {"name": "hdf5", "sample_list": folder / "list.txt", "sample": "row", "transforms": crop}


@pytest.mark.parametrize("sides", [[SIDE], [SIDE, SIDE + 1]], ids=["fixed", "ragged"])
@pytest.mark.parametrize("max_mem", [None, 0])
def test_small_crops_of_large_rows(sides, max_mem, peak, tmp_path):
    reader = squares(tmp_path, sides) | {"max_bad_samples": 1}
    assert peak(made.config(reader, data_store={"max_mem": max_mem})) < LIMIT


@pytest.mark.parametrize("sides", [[SIDE], [SIDE, SIDE + 1]], ids=["fixed", "ragged"])
def test_spilling_chunks_that_span_a_file(sides, peak, tmp_path):
    reader = squares(tmp_path, sides, chunks=(ROWS // len(sides), 1, 16, SIDE), compression="gzip")
    assert peak(made.config(reader, data_store={"max_mem": 0, "spill_dir": str(tmp_path)})) < LIMIT


def held(config):
    with hpcreader.open(config) as data:
        return data["train"].stats()["store"]["in_memory"]


def test_chunks_that_span_the_data_are_shared_among_nodes(tmp_path):
    reader = made.hdf5_rows(tmp_path, counts=[100], chunks=(100, 1), compression="gzip")
    assert on_ranks(held, made.config(reader), ranks=2, nodes=2).results == [50, 50]


class WiderAtTheEnd:
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        return np.zeros(4096, np.float32 if index == 998 else np.float16)


def shared_bytes():
    paths = [path for path in Path("/proc/self/fd").iterdir() if "memfd:hpcreader" in str(path.resolve())]
    return sum(path.stat().st_size for path in paths)


def test_a_restarted_preload_gives_back_its_first_store():
    gc.collect()
    gc.disable()
    try:
        before = shared_bytes()
        with hpcreader.cache(WiderAtTheEnd(), mini_batch_size=10, device="cpu"):
            assert shared_bytes() - before < 1.1 * 1000 * 4096 * 4
    finally:
        gc.enable()


def ragged_copies():
    dataset = [(np.full(1000 + i, i, np.int32), i) for i in range(100)]
    with hpcreader.cache(dataset, mini_batch_size=10, device="cpu", copies="node", max_mem=300_000) as train:
        assert all(np.array_equal(x, dataset[i][0]) for xs, ids in train for x, i in zip(xs, ids, strict=True))
        return train.stats()["read_again"]


def test_ragged_samples_too_large_for_a_copy_a_node_are_still_held():
    outcome = on_ranks(ragged_copies, ranks=2, nodes=2)
    assert outcome.results == [0, 0]
    assert outcome.err.count("keeping one copy") == 1
