"""What indexing makes of the contents that a source reports, with readers of the user's own."""

import json
import sys
import tracemalloc
import types

import made
import numpy as np
import pytest

import hpcreader
from hpcreader.catalog.finding import SampleFinder
from hpcreader.catalog.indexing import build_catalog
from hpcreader.catalog.lists import fingerprint
from hpcreader.cli import main
from hpcreader.config import load_config
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.extend import ArraySource, Contents, Field, MediaSource


class Described(ArraySource):
    """Each file says what it holds. A row's value is its number."""

    def index(self, entry):
        with open(self.listing.path(entry)) as file:
            said = json.load(file)
        times = np.array(said["times"], said["type"]) if "times" in said and self.reader.window.time else None
        fields = {name: Field(np.dtype(np.int64), ()) for name in self.reader.fields or ["data"]}
        constants = tuple(said.get("constants", ()))
        return Contents(said["rows"], fields, times=times, sequence=said.get("sequence"), per_sequence=constants)

    def read(self, catalog, entry, rows, out):
        for column in out.values():
            column[:] = rows


class Letters(MediaSource):
    fields = encoded_fields = {"data": Field(np.dtype(np.uint8), (None,))}  # noqa: RUF012

    def load(self, entry):
        return {"data": np.fromfile(self.listing.path(entry), np.uint8)}

    def decode(self, encoded):
        return {"data": encoded["data"] - ord("a")}


@pytest.fixture(autouse=True)
def module(monkeypatch):
    module = types.ModuleType("MyFormats")
    module.Described, module.Letters, module.Unfinished = Described, Letters, ArraySource
    monkeypatch.setitem(sys.modules, "MyFormats", module)


def described(folder, *files, per_line=1, **keys):
    for k, said in enumerate(files):
        (folder / f"{k}.said").write_text(json.dumps(said))
    names = [f"{k}.said" + " \n"[(k + 1) % per_line == 0] for k in range(len(files))]
    (folder / "list.txt").write_text("".join(names))
    return {"name": "MyFormats:Described", "sample_list": str(folder / "list.txt"), "sample": "row"} | keys


def catalog_of(reader):
    return build_catalog(load_config(made.config(reader)).reader[0])


def test_times_and_sequences_are_joined_in_list_order(tmp_path):
    keys = {"sample": "window", "window": {"time": "t"}}
    first = {"rows": 2, "times": [5, 6], "type": "M8[us]", "sequence": 2, "constants": ["mass"]}
    last = first | {"rows": 1, "times": [3], "sequence": 1}
    catalog = catalog_of(described(tmp_path, first, {"rows": 0}, last, **keys))
    np.testing.assert_array_equal(catalog.times, np.array([5, 6, 3], "M8[us]"), strict=True)
    assert (catalog.sequences.tolist(), catalog.per_sequence) == ([2, 0, 1], ("mass",))
    with pytest.raises(DataError, match=r"list.txt:2: .* has numbers for times, but .*0.said has dates"):
        catalog_of(described(tmp_path, first, last | {"type": "f8"}, **keys))

    keys |= {"per_line": 2, "fields": {"x": {"column": 0}, "y": {"column": 1}}}
    catalog = catalog_of(described(tmp_path, first, {"rows": 2, "sequence": 2, "constants": ["size"]}, **keys))
    assert (catalog.times.astype(int).tolist(), catalog.per_sequence) == ([5, 6], ("mass", "size"))
    with pytest.raises(DataError, match="their trajectories have 2 and 1 rows"):
        catalog_of(described(tmp_path, first, {"rows": 2, "sequence": 1}, **keys))


def test_rows_cost_no_memory(tmp_path):
    reader, parts = described(tmp_path, *[{"rows": 10**11}] * 2), [str(tmp_path / name) for name in ("a.txt", "b.txt")]
    (tmp_path / "config.json").write_text(json.dumps(made.config(reader)))
    tracemalloc.start()
    try:
        catalog = catalog_of(reader)
        assert len(fingerprint(catalog)) == 32
        assert SampleFinder(catalog, ["1.said:7"]).find("1.said:7").tolist() == [10**11 + 7]
        assert main(["list", "split", str(tmp_path / "config.json"), "--fractions", ".5", ".5", "--out", *parts]) == 0
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


def test_readers_of_the_users_own(tmp_path):
    record = str(tmp_path / "run.json")
    with hpcreader.open(made.config(described(tmp_path, {"rows": 2}, {"rows": 3}), run_record=record)) as data:
        [batch] = data["train"]
    assert batch["data"].tolist() == [[0, 1, 0, 1, 2][k] for k in batch.ids]
    assert made.samples_of(hpcreader.replay(record, epoch=0, step=0)) == made.samples_of(batch)

    for name in "abc", "ba":
        (tmp_path / name).write_text(name)
    (tmp_path / "pairs.csv").write_text("question,answer\nabc,ba\n")
    fields = {"q": {"column": 0}, "a": {"column": 1}}
    reader = {"name": "MyFormats:Letters", "sample_list": str(tmp_path / "pairs.csv"), "fields": fields}
    for hold in "decoded", "encoded":
        with hpcreader.open(made.config(reader, data_store={"hold": hold})) as data:
            [batch] = data["train"]
        assert (batch["q"][0].tolist(), batch["a"][0].tolist()) == ([0, 1, 2], [1, 0])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("myformats:Described", 'cannot import "myformats:Described"'),
        ("json:loads", "should be a subclass of ArraySource or MediaSource"),
        ("MyFormats:Unfinished", "needs to define index and read"),
        ("MyFormats:Letters", '"sample" has no meaning'),
    ],
)
def test_what_is_no_reader(tmp_path, name, message):
    (tmp_path / "a.yaml").write_text(f"mini_batch_size: 1\nreader:\n- {{name: '{name}', sample_list: a, sample: row}}")
    with pytest.raises(ConfigError, match=f"a.yaml:3: .*{message}"):
        load_config(tmp_path / "a.yaml")
