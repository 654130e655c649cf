"""`preload: background` gives the batches of a whole preload, and finds its faults."""

import shutil
import sys
import time
from collections import Counter
from pathlib import Path

import made
import numpy as np
import pytest
from launching import on_ranks
from PIL import Image

import hpcreader

BACKGROUND = {"preload": "background"}
CROP = [{"random_resized_crop": {"height": 8, "width": 8}}]


def npy_files(folder, shape_of, count=30):
    for sample in range(count):
        np.save(folder / f"{sample}.npy", np.full(shape_of(sample), sample, np.int32))
    return {"name": "numpy", "data_filedir": str(folder), "data_file_pattern": "*.npy", "sample": "file"}


@pytest.fixture
def config(tmp_path):
    def folder(name):
        (tmp_path / name).mkdir()
        return tmp_path / name

    readers = {
        "train": made.images(folder("crops"), 90) | {"transforms": CROP},
        "sizes": made.images(folder("sizes")),
        "alike": made.images(folder("alike"), 50, size=(5, 6)),
        "rows": made.hdf5_rows(folder("rows")),
        "ragged": made.hdf5_rows(folder("ragged"), ragged=True),
        "files": npy_files(folder("files"), lambda sample: 3),
        "lengths": npy_files(folder("lengths"), lambda sample: sample % 4 + 1),
    }
    return made.config(*(reader | {"role": role, "shuffle": True} for role, reader in readers.items()), batch=9)


def epoch_of(data):
    return {role: [(type(batch["data"]), made.samples_of(batch)) for batch in data[role]] for role in data}


def wait_until_full(data):
    deadline = time.monotonic() + 60
    while any(data[role].stats()["store"]["not_held"] for role in data):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def read_both_ways(config, folder):
    from hpcreader.store import filling

    filling.EXTENT_BYTES, opened = 200, []
    with hpcreader.open(config) as data:
        expected = [epoch_of(data), epoch_of(data)]
    for settings in {"max_mem": 3000}, {"max_mem": 3000, "spill_dir": str(folder), "exchange": "allgather"}:
        with hpcreader.open(config | {"data_store": BACKGROUND | settings}) as data:
            assert [epoch_of(data), epoch_of(data)] == expected
    sys.addaudithook(lambda event, args: opened.append(str(args[0])) if event == "open" else None)
    with hpcreader.open(config | {"data_store": BACKGROUND}) as data:
        assert epoch_of(data) == expected[0]
        wait_until_full(data)
        data.cluster.barrier()
        counts = Counter(path for path in opened if Path(path).parent == folder / "crops" and path.endswith(".png"))
        if data.rank == 0:
            shutil.rmtree(folder)
        data.cluster.barrier()
        assert epoch_of(data) == expected[1]
    return counts


def test_batches_are_the_same_and_each_image_is_read_once(config, tmp_path):
    counts = sum(on_ranks(read_both_ways, config, tmp_path, ranks=3, nodes=2).results, Counter())
    assert list(counts.values()) == [1] * 90


def test_the_store_fills_with_no_loop_and_a_state_serves_both_ways(config):
    with hpcreader.open(config) as data:
        state, usage = data["train"].state_dict(), data["rows"].stats()["store"]
    with hpcreader.open(config | {"data_store": BACKGROUND}) as data:
        wait_until_full(data)
        assert (data["train"].state_dict(), data["rows"].stats()["store"]) == (state, usage)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:60]), "1.png"),
        (lambda path: Image.new("RGB", (7, 7)).save(path), r'1.png.*\(3, 7, 7\).*remove "preload: background"'),
    ],
)
def test_what_a_whole_preload_would_find_is_an_error_unless_it_is_excluded(tmp_path, spoil, cause):
    reader = made.images(tmp_path, 200, size=(5, 6))
    spoil(tmp_path / "1.png")
    with hpcreader.open(made.config(reader, data_store=BACKGROUND)) as data:  # noqa: SIM117
        with pytest.raises(hpcreader.DataError, match=cause):
            for batch in data["train"]:
                assert 1 not in batch.ids
    with hpcreader.open(made.config(reader | {"exclude": ["1.png"]}, data_store=BACKGROUND)) as data:
        assert sum(len(batch["data"]) for batch in data["train"]) == 199


def test_holes_cannot_be_known_in_time(tmp_path):
    with pytest.raises(hpcreader.ConfigError, match='cannot go with "max_bad_samples"'):
        hpcreader.open(made.config(made.images(tmp_path) | {"max_bad_samples": 1}, data_store=BACKGROUND))


def leave_while_a_fetch_waits(config):
    """Rank 0 reads slowly and fetches nothing, so it is ready to close while rank 1 waits for its files."""
    from hpcreader.feed import prefetch
    from hpcreader.store.background import FileQueue

    def load(queue, slots, usual=FileQueue._load):
        time.sleep(0.05 * (queue._rank == 0))
        usual(queue, slots)

    FileQueue._load, prefetch.FETCH_BYTES = load, 1
    with hpcreader.open(config) as data:
        if data.rank == 1:
            return next(iter(data["train"])).ids.tolist()


def test_a_rank_goes_on_preloading_until_no_fetch_on_its_node_waits(tmp_path):
    reader = npy_files(tmp_path, lambda sample: sample % 4 + 1, 200)
    config = made.config(reader, batch=16, threads=1, data_store=BACKGROUND)
    assert len(on_ranks(leave_while_a_fetch_waits, config, ranks=2).results[1]) == 8
