"""Promise 4: who opens what, and how often."""

import shutil
import sys
from collections import Counter
from pathlib import Path

import h5py
import made
import numpy as np
import pytest
import yaml
from launching import on_ranks

import hpcreader


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def opens_then_epochs(config, folder):
    opened = []
    sys.addaudithook(lambda event, args: opened.append(str(args[0])) if event == "open" else None)
    with hpcreader.open(config) as data:
        in_open = Counter(Path(path).name for path in opened if path.startswith(str(folder)))
        data.cluster.barrier()
        if data.rank == 0:
            shutil.rmtree(folder)
        data.cluster.barrier()
        left_open = [link for link in Path("/proc/self/fd").iterdir() if str(folder) in str(link.resolve())]
        ids = {role: [i for _ in range(2) for batch in data[role] for i in batch.ids.tolist()] for role in data}
    return in_open, left_open, ids


def test_rank_0_alone_opens_the_lists_and_nothing_is_read_after_preload(tmp_path):
    config = made.config(made.images(tmp_path, count=40), made.hdf5_rows(tmp_path) | {"role": "test"})
    (path := tmp_path / "config.yaml").write_text(yaml.safe_dump({"data_reader": config}))
    opens, left_open, ids = zip(*on_ranks(opens_then_epochs, path, tmp_path, ranks=3, nodes=2).results, strict=True)
    for name in ("config.yaml", "images.txt", "labels.txt", "rows.txt"):
        assert [counts[name] for counts in opens] == [1, 0, 0]
    assert [sum(counts[f"{sample}.png"] for counts in opens) for sample in range(40)] == [1] * 40
    assert not any(left_open)
    for role, size in {"train": 40, "test": 103}.items():
        assert sorted(i for rank in ids for i in rank[role]) == sorted([*range(size)] * 2)


def test_only_a_subset_is_read(tmp_path):
    reader = made.images(tmp_path, count=40) | {"absolute_sample_count": 10, "validation_fraction": 0.2}

    def ids():
        with hpcreader.open(made.config(reader)) as data:
            return {role: {sample for batch in data[role] for sample in batch.ids.tolist()} for role in data}

    chosen = ids()
    assert (len(chosen["train"]), len(chosen["validate"] - chosen["train"])) == (8, 2)
    for sample in set(range(40)) - chosen["train"] - chosen["validate"]:
        (tmp_path / f"{sample}.png").unlink()
    assert ids() == chosen


def test_a_split_reads_its_file_once(tmp_path):
    config = made.config(made.hdf5_rows(tmp_path, counts=(2000,), width=2000) | {"validation_fraction": 0.5})
    hpcreader.open(config).close()  # imports read files too
    before = bytes_read()
    with hpcreader.open(config) as data:
        assert sum(len(batch.ids) for role in data for batch in data[role]) == 2000
    assert bytes_read() - before == pytest.approx(2000 * 2000 * 4, rel=0.05)


def read_in_open(config):
    from hpcreader.formats.arrays import zipped
    from hpcreader.store import filling

    filling.EXTENT_BYTES, zipped.AT_ONCE, zipped.BLOCK = 2**16, 0, 2**14  # so that small files act as large ones
    hpcreader.open(config).close()  # imports read files too
    before = bytes_read()
    with hpcreader.open(config) as data:
        read = bytes_read() - before
        assert all(batch["data"][:, 0].tolist() == batch.ids.tolist() for batch in data["train"])
    return read


def test_each_deflated_array_is_inflated_once_by_one_rank(tmp_path):
    values = np.random.default_rng(0).integers(2**31, size=(4000, 500), dtype=np.int32)
    values[:, 0] = np.arange(4000)
    for number, part in enumerate(np.split(values, 4)):
        np.savez_compressed(tmp_path / f"{number}.npz", data=part)
    reader = {"name": "numpy", "data_filedir": str(tmp_path), "data_file_pattern": "*.npz", "sample": "row"}
    assert sum(on_ranks(read_in_open, made.config(reader, batch=500), ranks=2).results) < 1.2 * values.nbytes


@pytest.mark.parametrize("max_mem", ["1GiB", 0])
def test_samples_wider_than_the_first_are_found_before_any_batch(tmp_path, max_mem):
    values = {f"g{k:02}": np.full(2, k, np.int8) for k in range(30)} | {"g17": np.array([300, 301, 302], np.int16)}
    with h5py.File(tmp_path / "groups.h5", "w") as file:
        for name, array in values.items():
            file[f"{name}/x"] = array
    reader = {"name": "hdf5", "data_filename": tmp_path / "groups.h5", "sample": "group", "fields": ["x"]}
    with hpcreader.open(made.config(reader, data_store={"max_mem": max_mem})) as data:
        got = {name: x.numpy() for batch in data["train"] for name, x in zip(batch.names, batch["x"], strict=True)}
    assert {x.dtype.name for x in got.values()} == {"int16"}
    assert {name[-3:]: x.tolist() for name, x in got.items()} == {name: x.tolist() for name, x in values.items()}
