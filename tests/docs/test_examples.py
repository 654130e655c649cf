"""The examples of the README and the reference pages run."""

import re
import shlex
import sys
import textwrap
import types
from pathlib import Path

import numpy as np
import pytest
import yaml
from samples.forms import listed, write

import hpcreader
from hpcreader.cli import main
from hpcreader.config import formats, load_config
from hpcreader.transforms import Pipeline

YEARS = [(year, [f"{year}-01-01T{hour:02}" for hour in range(0, 24, 6)]) for year in (1979, 1980)]
ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    assert found
    return found


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_python_examples(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for block in blocks(page, "python"):
        exec(block, {})


def module_of(name, code, monkeypatch):
    module = types.ModuleType(name)
    exec(code, vars(module))
    monkeypatch.setitem(sys.modules, name, module)
    return module


@pytest.mark.parametrize("page", [page for page in PAGES if "```yaml" in page.read_text()], ids=lambda page: page.name)
def test_yaml_examples(page, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    write_statistics(tmp_path)
    module_of("mypackage.augment", blocks("docs/transforms.md", "python")[0], monkeypatch)
    for block in blocks(page, "yaml"):
        if yaml.safe_load(block).keys().isdisjoint({"data_reader", "reader"}):  # only some keys of a reader
            reader = textwrap.indent(f"name: hdf5\nsample_list: list.txt\n{block}", "    ")
            block = f"mini_batch_size: 1\nreader:\n  -\n{reader}"
        (tmp_path / "config.yaml").write_text(block)
        for reader in load_config(tmp_path / "config.yaml").reader:
            Pipeline(reader.transforms + (reader.validation_transforms or ()))


def write_statistics(folder):
    np.save(folder / "means.npy", np.zeros((1, 21, 1, 1)))
    np.savez(folder / "stats.npz", std=np.ones(21))


@pytest.mark.parametrize("page", ["docs/samples.md", "docs/epochs.md"])
def test_examples_of_samples_and_epochs_suit_their_data(page, tmp_path):
    years = [
        write(tmp_path / f"{year}.h5", fields=np.ones((4, 21, 721, 32), "u1"), time=times) for year, times in YEARS
    ]
    rows = {"data": np.ones((20, 3)), "label": np.arange(20) % 2}
    listed(tmp_path, "years.txt", years)
    listed(tmp_path, "a.txt", [write(tmp_path / name, **rows) for name in ("a0.h5", "a1.h5")])
    listed(tmp_path, "cases.txt", ["x.npy y.npy"])
    write(tmp_path / "orography.h5", z=np.ones((721, 32)))
    write(tmp_path / "runs.h5", u=np.ones((3, 8, 5)), nu=np.ones(3))
    counts = {"num_atoms": [2] * 8, "num_edges": [1] * 8}
    write(tmp_path / "molecules.h5", pos=np.ones((16, 3)), edges=np.ones((8, 2), int), energy=np.ones(8), **counts)
    np.savez(tmp_path / "b.npz", **rows)
    for name in "x.npy", "y.npy":
        np.save(tmp_path / name, np.ones((1, 9, 9, 9), "u1"))
    (tmp_path / "train.bin").write_bytes(bytes(20_000))
    write_statistics(tmp_path)
    for block in blocks(page, "yaml"):
        (tmp_path / "config.yaml").write_text(block)
        assert main(["check", str(tmp_path / "config.yaml"), "--deep"]) == 0, block


def test_a_format_is_one_class_in_the_users_package(tmp_path, monkeypatch):
    (code,), (config,) = blocks("docs/arrays.md", "python"), blocks("docs/arrays.md", "text")
    assert set(re.findall(r"(?:from|import) (hpcreader\S*)", code)) == {"hpcreader.extend"}
    module_of("mypackage", "", monkeypatch)
    module_of("mypackage.events", code, monkeypatch)
    (reader,) = yaml.safe_load(config)["reader"]
    monkeypatch.setitem(formats.FORMATS, "events", formats.Format(reader["name"], formats.ARRAY_KEYS))
    rows = np.arange(24, dtype="<f4").reshape(6, 4)
    (tmp_path / "run.evt").write_bytes(b"EVT1\4\0\0\0" + rows.tobytes())
    (tmp_path / "events.txt").write_text("run.evt\n")
    reader |= {"name": "events", "sample_list": str(tmp_path / "events.txt")}
    with hpcreader.open({"mini_batch_size": 6, "device": "cpu", "reader": [reader]}) as data:
        (batch,) = data["train"]
    np.testing.assert_array_equal(batch["data"], rows[batch.ids])


def test_commands(monkeypatch):
    monkeypatch.chdir(ROOT)
    for line in "".join(blocks("docs/commands.md", "sh")).splitlines():
        assert main(shlex.split(line)[1:]) == 0
