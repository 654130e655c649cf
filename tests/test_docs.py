"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import sys
import textwrap
import types
from pathlib import Path

import numpy as np
import pytest
import yaml

import hpcreader
from hpcreader.cli import main
from hpcreader.config import formats, load_config
from hpcreader.transforms import Pipeline

ROOT = Path(__file__).parents[1]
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
    module_of("mypackage.augment", blocks("docs/transforms.md", "python")[0], monkeypatch)
    for block in blocks(page, "yaml"):
        if yaml.safe_load(block).keys().isdisjoint({"data_reader", "reader"}):  # only some keys of a reader
            reader = textwrap.indent(f"name: hdf5\nsample_list: list.txt\n{block}", "    ")
            block = f"mini_batch_size: 1\nreader:\n  -\n{reader}"
        (tmp_path / "config.yaml").write_text(block)
        for reader in load_config(tmp_path / "config.yaml").reader:
            Pipeline(reader.transforms + (reader.validation_transforms or ()))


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
