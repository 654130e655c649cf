"""The ranks of a job read a stored .npz array once between them, and reach the verdict that one rank would."""

import made
import numpy as np
import psutil
import pytest
from array_tools import overwrite
from launching import on_ranks

import hpcreader

ROWS = 2000
CASES = {
    "held": {},
    "selected": {"fields": {"data": {"select": ["0:2"]}}},
    "partly held": {"data_store": {"max_mem": 2**20}},
    "not held": {"data_store": {"max_mem": 0}},
    "head": {"absolute_sample_count": 500, "split_seed": None},
    "skipped": {"data_file_pattern": "*.npz", "max_bad_samples": ROWS},
    "skipped in a cast": {
        "data_file_pattern": "*.npz",
        "max_bad_samples": ROWS,
        "fields": {"data": {"dtype": "int16"}},
    },
    "refused": {"data_file_pattern": "*.npz"},
}


def run_cases(folder):
    """For each case, the bytes that `open` reads and the epoch's ids, or else the error."""
    found, process = {}, psutil.Process()
    for name, keys in [("imports", {}), *CASES.items()]:
        reader = {"name": "numpy", "data_filedir": str(folder), "data_file_pattern": "0.npz", "sample": "row"} | keys
        config = made.config(reader, batch=250, data_store=reader.pop("data_store", {}))
        before = process.io_counters().read_chars
        try:
            with hpcreader.open(config) as data:
                size = process.io_counters().read_chars - before
                batches = list(data["train"])
        except hpcreader.DataError as error:
            found[name] = str(error)
        else:
            assert all(batch["data"][:, 0].tolist() == batch.ids.tolist() for batch in batches)
            found[name] = size, [sample for batch in batches for sample in batch.ids.tolist()]
    return found


def test_one_reading_and_one_verdict(tmp_path):
    values = np.arange(ROWS, dtype=np.int32).repeat(1000).reshape(ROWS, -1)
    for number in range(2):
        np.savez(tmp_path / f"{number}.npz", data=values)
    overwrite(tmp_path / "1.npz", values.nbytes - 999, b"\x13" * 8)
    results = on_ranks(run_cases, tmp_path, ranks=2).results
    assert all('"data.npy" fails its checksum' in each["refused"] and "1.npz" in each["refused"] for each in results)
    for name in CASES.keys() - {"refused"}:
        sizes, ids = zip(*(each[name] for each in results), strict=True)
        assert sorted(np.concatenate(ids)) == list(range(500 if name == "head" else ROWS))
        if "skipped" not in name:
            assert sum(sizes) == pytest.approx(values.nbytes, rel=0.1), name
