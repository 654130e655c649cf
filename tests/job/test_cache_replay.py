"""`order` and `replay` for a job of hpcreader.cache."""

import random
import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import torch

import hpcreader
from hpcreader.cli import main

SETTINGS = {
    "mini_batch_size": 16,
    "seed": 5,
    "device": "cpu",
    "validation_fraction": 0.2,
    "exclude": ["Items:3"],
    "transforms": [{"random_crop": {"height": 2, "width": 3}}],
    "validation_transforms": [],
}


class Items:
    def __init__(self, size=100, offset=0):
        self.size, self.offset = size, offset

    def __len__(self):
        return self.size

    def __getitem__(self, i):
        random.seed(i)
        return torch.arange(20.0).view(1, 4, 5) + i + self.offset, {"y": 0.5 if i == 50 else i, "text": f"n{i}"}


def plain(batch):
    images, others = batch
    return images.tolist(), others["y"].tolist(), others["text"], batch.names, batch.step, batch.global_size


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    record = tmp_path_factory.mktemp("run") / "record.json"
    with hpcreader.cache(Items(), **SETTINGS, run_record=str(record)) as train:
        list(train)
        return record, list(train), list(train.data["validate"])


def test_every_batch_comes_again_in_the_items_structure(run):
    record, train, validate = run
    state = random.getstate()
    for source in record, SETTINGS:
        for role, epoch, batches in ("train", 1, train), ("validate", 0, validate):
            for batch in batches:
                again = hpcreader.replay(source, dataset=Items(), role=role, epoch=epoch, step=batch.step)
                assert plain(again) == plain(batch)
                assert source is SETTINGS or again[1]["y"].dtype == torch.float64
    assert random.getstate() == state
    raw = hpcreader.replay(record, dataset=Items(), epoch=1, step=2, raw=True, ranks=2, rank=1)
    assert raw[0].tolist() == [Items()[i][0].tolist() for i in train[2].ids[-len(raw.ids) :].tolist()]


def test_the_commands_take_the_data_set_and_order_can_do_without(run, monkeypatch, capsys, tmp_path):
    record, train, _ = run
    monkeypatch.setitem(sys.modules, "mine", module := ModuleType("mine"))
    module.items, module.make = Items(), Items
    for name, given in ("dataset", []), ("Items", ["--dataset", "mine:items"]), ("Items", ["--dataset", "mine:make"]):
        assert main(["order", str(record), "--epoch", "1", *given]) == 0
        rows = [line.split("\t") for line in capsys.readouterr().out.splitlines()[1:]]
        assert [(int(row[1]), row[4]) for row in rows] == [(b.step, f"{name}:{i}") for b in train for i in b.ids]
    assert main(["replay", str(record), "--epoch=1", "--step=2", f"--out={tmp_path}/a.npz", *given]) == 0
    np.testing.assert_array_equal(np.load(tmp_path / "a.npz")["data"], train[2][0])


@pytest.mark.parametrize(
    ("dataset", "words"),
    [(None, "give it as dataset="), (Items(99), "not the run's data set"), (Items(offset=1), "not what the run read")],
)
def test_another_data_set_is_refused(run, dataset, words):
    with pytest.raises(hpcreader.ReaderError, match=words):
        hpcreader.replay(run[0], dataset=dataset, epoch=0, step=0)


def test_the_class_of_a_pair_is_its_second_part():
    items, settings = [(float(i), int(i > 1)) for i in range(12)], {"mini_batch_size": 12, "weights": "balanced"}
    with hpcreader.cache(items, **settings) as train:
        [(_, labels)] = train
    assert sorted(labels.tolist()) == [0] * 6 + [1] * 6
    for source in settings, train.data.record:
        assert hpcreader.replay(source, dataset=items, epoch=0, step=0)[1].tolist() == labels.tolist()


def test_weights_come_from_the_items():
    items, settings = [{"x": i, "w": i % 3} for i in range(30)], {"mini_batch_size": 10, "weights": {"field": "w"}}
    with hpcreader.cache(items, **settings, device="cpu") as train:
        batch, record = list(train)[1], train.data.record
    for source in record, settings:
        assert hpcreader.replay(source, dataset=items, epoch=0, step=1)["x"].tolist() == batch["x"].tolist()


def test_the_manuals_examples_run():
    blocks = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/cache.md").read_text(), re.DOTALL)
    assert len(blocks) == 3
    for block in blocks:
        exec(block, {})
