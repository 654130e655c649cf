"""Arrays that hold all their samples end to end."""

import sys

import made
import numpy as np
import pytest
from array_tools import Files, assert_same, numbers, save

import hpcreader
from hpcreader.core.columns import Ragged
from hpcreader.core.errors import ConfigError, DataError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "graphs.h5"


def graphs(count, seed=0):
    rng = np.random.default_rng(seed)
    nodes, edges = rng.integers(0, 6, count, "u1"), rng.integers(0, 9, count)
    x, pairs = numbers((nodes.sum(), 3), ">f4", seed), numbers((edges.sum(), 2), "i4", seed)
    return {"nodes": nodes, "edges": edges[:, None].astype("f8"), "x": x, "pairs": pairs, "y": numbers(count)}


def split(arrays, name, counts):
    return np.split(arrays[name], np.cumsum(arrays[counts], dtype=int)[:-1])


FIELDS = {
    "x": {"counts": "nodes"},
    "some": {"path": "x", "counts": "nodes", "select": [[2, 0]], "dtype": "float64", "scale": [1, 2]},
    "edge_index": {"path": "pairs", "counts": "edges", "dtype": "int64", "transpose": [1, 0]},
    "all": {"pack": [{"path": "x", "counts": "nodes"}, {"path": "y"}, {"path": "pairs", "counts": "edges"}]},
    "y": {},
}


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}], ids=str)
@pytest.mark.parametrize("rows", [range(300), range(120, 140), [0, 5, 6, 127, 128, 299], [17]], ids=str)
def test_each_sample_gets_its_own_rows(path, options, rows):
    arrays = graphs(300)
    data = Files(save(path, arrays, **options), fields=FIELDS).read(rows)
    x, pairs = split(arrays, "x", "nodes"), split(arrays, "pairs", "edges")
    assert_same(data.pop("y"), arrays["y"][rows])
    assert all(len(column) == 1 and isinstance(column[0], Ragged) for column in data.values())
    for at, row in enumerate(rows):
        assert_same(data["x"][0][at], x[row])
        assert_same(data["some"][0][at], x[row][:, [2, 0]] * np.float64([1, 2]))
        assert_same(data["edge_index"][0][at], pairs[row].T.astype("i8"))
        assert_same(data["all"][0][at], np.concatenate([x[row], arrays["y"][row], pairs[row]], axis=None))


def test_no_python_runs_for_each_sample(path):
    files, calls = Files(save(path, graphs(50_000)), fields=FIELDS), []
    sys.setprofile(lambda *event: calls.append(1))
    try:
        files.read()
    finally:
        sys.setprofile(None)
    assert len(calls) < 10_000
    assert files.catalog.grain == 50_000  # so that a job makes long reads


def test_a_box_of_a_sample(path):
    arrays = graphs(50)
    files, row = Files(save(path, arrays), fields=FIELDS), int(arrays["edges"].argmax())
    part = files.source.read_part(files.catalog, 0, row, {"edge_index": np.s_[1:, 2:5]})
    assert_same(part["edge_index"], split(arrays, "pairs", "edges")[row].T[1:, 2:5].astype("i8"))
    assert_same(part["x"], split(arrays, "x", "nodes")[row])


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([2, 2], 'counts "n" add up to 4, but "x" has 5 rows'),
        ([0, 2, 5], "add up to 7.*not where it starts"),
        ([6, -1], "have -1 for sample 1"),
        ([2.5, 2.5], "have 2.5 for sample 0"),
        (np.uint64([2**64 - 1, 6]), "for sample 0"),
        ([[1, 4]], "one number for each sample"),
        ([1, 1, 3], r'differ in their number of rows \("n" has 3, "y" has 2\)'),
    ],
)
def test_wrong_counts_are_errors(path, counts, message):
    with pytest.raises(DataError, match=message):
        Files(save(path, {"x": np.ones(5), "y": np.ones(2), "n": counts}), fields={"x": {"counts": "n"}, "y": {}})


def test_other_faults(path):
    save(path, {"label": [0, 1, 2, 9, 0], "n": [2, 3]})
    with pytest.raises(DataError, match='did you mean "n"'):
        Files(path, fields={"label": {"counts": "nn"}})
    with pytest.raises(ConfigError, match='set "sample: row"'):
        Files(path, sample="file", fields={"label": {"counts": "n"}})
    with pytest.raises(DataError, match=r'graphs.h5:1" has the label 9'):
        Files(path, fields={"label": {"counts": "n"}}, num_labels=3).read()


@pytest.mark.parametrize("max_mem", ["1GiB", 0])
def test_a_job_delivers_them(tmp_path, max_mem):
    parts = [graphs(40, seed) for seed in range(2)]
    for number, arrays in enumerate(parts):
        np.savez(tmp_path / f"{number}.npz", **arrays)
    reader = {
        "name": "numpy",
        "data_filedir": tmp_path,
        "data_file_pattern": "*.npz",
        "sample": "row",
        "fields": FIELDS,
    }
    expected, seen = [pairs.T for arrays in parts for pairs in split(arrays, "pairs", "edges")], []
    with hpcreader.open(made.config(reader, data_store={"max_mem": max_mem})) as data:
        for batch in data["train"]:
            seen += batch.ids.tolist()
            assert [each.tolist() for each in batch["edge_index"]] == [expected[i].tolist() for i in batch.ids]
    assert sorted(seen) == list(range(80))
