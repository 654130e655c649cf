"""docs/transforms.md: its new transform runs, and it leaves none out."""

import re
import sys
import types
from pathlib import Path

import pytest
import torch

import hpcreader
from hpcreader.transforms.table import TRANSFORMS, transform_class

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/transforms.md").read_text()


def first_batch(*transforms):
    overrides = {"reader.train.transforms": [{"resize": {"height": 8, "width": 8}}, *transforms], "device": "cpu"}
    with hpcreader.open(ROOT / "sample_lists/example.yaml", overrides=overrides) as data:
        return next(iter(data["train"]))["data"]


def test_a_transform_lives_in_the_users_own_package(monkeypatch):
    (file,) = re.findall(r"```python\n(.*?)```", PAGE.partition("## A transform of your own")[2], re.DOTALL)
    module = types.ModuleType("mypackage.invert")
    exec(file, vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(sys.modules, "mypackage", types.ModuleType("mypackage"))
    name = "mypackage.invert:RandomInvert"

    plain, mixed = first_batch(), first_batch(name)
    inverted = (mixed == 255 - plain).flatten(1).all(1)
    assert 0 < inverted.sum() < len(plain) and torch.equal(mixed[~inverted], plain[~inverted])
    with pytest.raises(hpcreader.ConfigError, match=r"RandomInvert: .*uint8 is needed"):
        first_batch("sample_normalize", name)


def test_every_transform_and_argument_is_named():
    words = set(re.findall(r"`(\w+)", PAGE + (ROOT / "docs/video-and-detection.md").read_text()))
    names = {*TRANSFORMS, *(argument for name in TRANSFORMS for argument in transform_class(name).model_fields)}
    alike = {f"{end}_{what}_factor" for end in ("min", "max") for what in ("contrast", "saturation", "hue")}
    assert names - words == alike


@pytest.mark.parametrize(("name", "words"), [("os:getcwd", "goes in a `call`"), ("nowhere:Nothing", "cannot import")])
def test_a_name_that_is_no_transform_is_explained(name, words):
    with pytest.raises(hpcreader.ConfigError, match=words):
        first_batch(name)


def test_the_example_with_torchvision_replays():
    (code,) = [block for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if "torchvision" in block]
    exec(code, names := {})
    step = {"call": {"function": names["with_torchvision"], "workers": False}}
    assert torch.equal(once := first_batch(step), first_batch(step)) and not torch.equal(once, first_batch())
