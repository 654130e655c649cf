"""The run record: what a job writes, and what `order` and `replay` make of it."""

import json
import shutil

import made
import pytest
from order import kinds
from order.kinds import command

import hpcreader
from hpcreader.config import load_config
from hpcreader.job import run_record as records


def run(folder, reader, **top):
    """The record's path, and the ids and names of epoch 0."""
    with hpcreader.open(made.config(reader, run_record=str(folder / "run.json"), **top)) as data:
        pairs = [pair for batch in data["train"] for pair in zip(batch.ids.tolist(), batch.names, strict=True)]
    return folder / "run.json", pairs


def order_of(record, *words):
    return [row[3:5] for row in command("order", record, "--epoch", 0, *words).rows]


def without_places(value):
    if isinstance(value, dict):
        return {key: without_places(item) for key, item in value.items() if key not in ("where", "folder")}
    return [without_places(item) for item in value] if isinstance(value, tuple | list) else value


@pytest.mark.parametrize("kind", [*kinds.KINDS, kinds.damaged])
def test_it_holds_the_whole_config_and_order_needs_no_data_files(tmp_path, kind):
    keys = {"fraction_of_data_to_use": 0.9, "split_seed": None, "validation_fraction": 0.4, "validation_transforms": []}
    store = {"max_mem": "1GiB", "spill_dir": str(tmp_path), "copies": "node"}
    config = made.config(kind(tmp_path) | keys, seed=2**64 - 1, data_store=store, run_record=str(tmp_path / "run.json"))
    with hpcreader.open(config, overrides=["batch_size_per_rank=3"]) as data:
        pairs = [pair for batch in data["train"] for pair in zip(batch.ids.tolist(), batch.names, strict=True)]
    again = load_config(json.loads((tmp_path / "run.json").read_text())["config"])
    assert without_places(again.model_dump()) == without_places(data.config.model_dump())
    for path in tmp_path.iterdir():
        if path.stem[-1].isdigit():
            path.unlink()
    assert order_of(tmp_path / "run.json") == pairs


def test_the_logs_line_is_a_record(tmp_path, capsys):
    record, pairs = run(tmp_path, made.hdf5_rows(tmp_path))
    [line] = [line for line in capsys.readouterr().err.splitlines() if "run record" in line]
    assert line == f"hpcreader: run record: {record.read_text().strip()}"
    pretty = json.dumps(json.loads(record.read_text()), indent=2, sort_keys=True)
    for text in line, f"\ufeff{'earlier' * 999}\r\n0: {{node7}} {line}\r\nhpcreader: more\r\n", pretty:
        (tmp_path / "pasted.txt").write_text(text, encoding="utf-8")
        assert order_of(tmp_path / "pasted.txt") == pairs
    (tmp_path / "pasted.txt").write_text(f"{line}\n{line}\n")
    assert "holds 2 run records" in command("order", tmp_path / "pasted.txt", "--epoch", 0).err


def test_a_long_record_is_saved_but_not_logged(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(records, "LONGEST_LOGGED", 100)
    record, pairs = run(tmp_path, made.hdf5_rows(tmp_path))
    assert f"too long to log, saved as {record}" in capsys.readouterr().err
    assert order_of(record) == pairs


def test_what_it_says_of_a_reader(tmp_path):
    record, pairs = run(tmp_path, kinds.damaged(tmp_path))
    [reader] = json.loads(record.read_text())["readers"]
    assert (reader["entries"], reader["samples"], reader["skipped"], len(pairs)) == (23, 23, [0, 9, 10], 20)
    record, _ = run(tmp_path, made.hdf5_rows(tmp_path, [5] * 40 + [2]))
    assert json.loads(record.read_text())["readers"][0]["counts"] == [[5, 40], [2, 1]]


def test_an_earlier_jobs_record_is_kept_and_another_file_is_not_touched(tmp_path):
    reader = made.hdf5_rows(tmp_path)
    for seed in 1, 1, 2, 3:
        run(tmp_path, reader, seed=seed)
    seeds = {path.name: json.loads(path.read_text())["config"]["seed"] for path in tmp_path.glob("run.json*")}
    assert seeds == {"run.json.1": 1, "run.json.2": 2, "run.json": 3}
    (tmp_path / "run.json").write_text("results")
    with pytest.raises(hpcreader.ConfigError, match="is not a run record"):
        run(tmp_path, reader)
    assert (tmp_path / "run.json").read_text() == "results"


@pytest.mark.parametrize(
    ("kind", "file", "old", "new"),
    [
        (kinds.pngs, "images.txt", "\n1.png\n2.png", "\n2.png\n1.png"),
        (kinds.pngs, "labels.txt", "\n7.png 2", "\n7.png 3"),
        (kinds.rows, "rows.txt", "part1.h5\n", ""),
        (kinds.rows, "rows.txt", "part1", "part9"),
        (kinds.videos, "list.txt", "1.mp4 7", "1.mp4 6"),
        (kinds.included_groups, "list.txt", "é4 é0 é2", "é3 é0 é2"),
    ],
)
def test_a_changed_list_is_noticed(tmp_path, kind, file, old, new):
    record, _ = run(tmp_path, kind(tmp_path))
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    ran = command("order", record, "--epoch", 0)
    assert (ran.status, ran.out) == (1, "") and "has changed since the run" in ran.err
    with pytest.raises(hpcreader.StateError, match="has changed since the run"):
        hpcreader.replay(record, epoch=0, step=0)


def test_data_that_has_moved_is_found_by_overrides(tmp_path):
    (before := tmp_path / "cost$").mkdir()
    reader = {key: value.replace("$", "$$") for key, value in made.hdf5_rows(before).items() if key != "fields"}
    record, pairs = run(tmp_path, reader)
    batch = hpcreader.replay(record, epoch=0, step=1)
    shutil.move(before, tmp_path / "laptop")
    assert order_of(record, "--set", f"sample_list={tmp_path}/laptop/rows.txt") == pairs
    moved = hpcreader.replay(record, epoch=0, step=1, overrides={"sample_list": f"{tmp_path}/laptop/rows.txt"})
    assert made.samples_of(moved) == made.samples_of(batch)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('record":2', 'record":3', "has version 3"),
        ('"order_version":1', '"order_version":3', "order version 3"),
        ("}]}\n", "", "damaged"),
        ('"skipped":[]', '"skipped":"x"', "damaged"),
        ('"ranks":1', '"ranks":null', "damaged"),
        ('"groups":"', '"groups":"AAAA', "damaged"),
        ('"readers"', '"other"', "damaged"),
    ],
)
def test_a_record_that_cannot_be_trusted_is_refused(tmp_path, old, new, said):
    record, _ = run(tmp_path, kinds.found_groups(tmp_path))
    record.write_text(record.read_text().replace(old, new))
    ran = command("order", record, "--epoch", 0)
    assert ran.status == 1 and said in ran.err and str(record) in ran.err
