"""Replayed batches against those that a job delivered."""

import os
import sys

import made
import numpy as np
import pytest
from launching import launch
from order import kinds
from order.kinds import command, saved
from PIL import Image

import hpcreader


def delivered(config, epoch=3, **overrides):
    with hpcreader.open(config, overrides=overrides) as data:
        data["train"].set_epoch(epoch)
        batches = list(data["train"])
    assert batches
    return batches


def everything(batch):
    return made.samples_of(batch), batch.names, batch.valid.tolist(), batch.epoch, batch.step, batch.global_size


def containers(batch):
    return {name: type(column) for name, column in batch.items()}


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_every_reader_replays_to_the_byte(tmp_path, kind):
    config, record = saved(tmp_path, made.config(kind(tmp_path), batch=4, seed=6)), tmp_path / "run.json"
    runs = {False: delivered(config, run_record=str(record)), True: delivered(config, transforms=[])}
    assert made.samples_of(runs[False][0]) != made.samples_of(runs[True][0])
    for raw, batches in runs.items():
        for batch in batches:
            replayed = hpcreader.replay(record, epoch=3, step=batch.step, raw=raw)
            assert (everything(replayed), containers(replayed)) == (everything(batch), containers(batch))
            if kind is not kinds.found_groups:  # one group's wider type is known only to a job that read it
                assert everything(hpcreader.replay(config, epoch=3, step=batch.step, raw=raw)) == everything(batch)

        words = ["replay", record, "--epoch", 3, "--step", 1, *["--raw"] * raw, "--out", tmp_path / "batch.npz"]
        assert command(*words).status == 0
        expected = {"ids": batches[1].ids}
        for name, column in batches[1].items():
            expected |= {f"{name}/{k}": x for k, x in enumerate(column)} if isinstance(column, list) else {name: column}
        with np.load(tmp_path / "batch.npz") as arrays:
            assert arrays.keys() == expected.keys()
            for name, tensor in expected.items():
                np.testing.assert_array_equal(arrays[name], tensor.numpy(), strict=True)


@pytest.mark.parametrize("kind", [kinds.jpegs, kinds.videos])
def test_how_the_job_held_its_data_makes_no_difference(tmp_path, kind):
    config = made.config(kind(tmp_path), batch=16)
    replayed = everything(hpcreader.replay(config, epoch=3, step=0))
    for hold in "encoded", "decoded":
        assert everything(delivered(config | {"data_store": {"hold": hold}})[0]) == replayed


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_only_the_steps_files_are_needed(tmp_path, kind):
    config = made.config(kind(tmp_path), batch=1, run_record=str(tmp_path / "run.json"))
    batch = delivered(config)[2]
    stem = batch.names[0].partition(".")[0]
    others = [path for path in tmp_path.iterdir() if path.stem[-1].isdigit() and path.stem != stem]
    assert others
    for path in others:
        path.unlink()
    needs_record = kind.__name__.endswith(("rows", "groups", "jpegs"))  # for the counts, or what the pattern matched
    for source in [tmp_path / "run.json"] + [config] * (not needs_record):
        assert everything(hpcreader.replay(source, epoch=3, step=2)) == everything(batch)


def test_only_the_ranks_own_rows_are_read(tmp_path, monkeypatch):
    from hpcreader.formats.hdf5 import Hdf5Source

    read, original = [], Hdf5Source.read

    def spy(self, catalog, entry, rows, out):
        read.extend(catalog.starts[entry] + rows)
        original(self, catalog, entry, rows, out)

    monkeypatch.setattr(Hdf5Source, "read", spy)
    batch = hpcreader.replay(made.config(made.hdf5_rows(tmp_path), batch=12), epoch=10**9, step=4, ranks=4, rank=2)
    assert sorted(read) == sorted(batch.ids.tolist()) and len(read) == 3
    assert np.array_equal(batch["data"], [made.row(sample) for sample in batch.ids.tolist()])


@pytest.mark.parametrize("last_batch", ["short", "pad"])
def test_holes_are_found_again_with_or_without_a_record(tmp_path, last_batch):
    reader = kinds.damaged(tmp_path) | {"shuffle": False, "last_batch": last_batch}
    config = made.config(reader, batch=5, run_record=str(tmp_path / "run.json"))
    for batch in delivered(config):
        for source in config, tmp_path / "run.json":
            assert everything(hpcreader.replay(source, epoch=3, step=batch.step)) == everything(batch)


def test_a_sample_that_was_damaged_after_the_run_is_an_error_not_a_hole(tmp_path):
    delivered(made.config(kinds.damaged(tmp_path), batch=23, run_record=str(tmp_path / "run.json")))
    (tmp_path / "5.png").write_bytes(b"")
    with pytest.raises(hpcreader.DataError, match=r"5\.png"):
        hpcreader.replay(tmp_path / "run.json", epoch=0, step=0)


def test_raw_needs_no_module_that_a_transform_names(tmp_path):
    reader = made.hdf5_rows(tmp_path) | {"transforms": [{"call": {"function": "not_on_this_laptop:f"}}]}
    assert len(hpcreader.replay(made.config(reader), epoch=0, step=0, raw=True).ids) == 8
    with pytest.raises(hpcreader.ConfigError, match="not_on_this_laptop"):
        hpcreader.replay(made.config(reader), epoch=0, step=0)


def test_a_split_role_has_its_own_transforms(tmp_path):
    split = {"validation_fraction": 0.3, "validation_transforms": [{"center_crop": {"height": 5, "width": 5}}]}
    config = made.config(kinds.pngs(tmp_path) | split, batch=4)
    with hpcreader.open(config) as data:
        replayed = [hpcreader.replay(data.record, epoch=0, step=step, role="validate") for step in (0, 1)]
        assert list(map(everything, replayed)) == list(map(everything, data["validate"]))


def test_neither_mpi_nor_torch_is_needed(tmp_path):
    config = saved(tmp_path, made.config(kinds.pngs(tmp_path)))
    script = """if True:
        import sys
        sys.modules["mpi4py"] = sys.modules["torch"] = None
        import hpcreader.cli
        for words in ["order"], ["replay", "--out", "batch.npz"], ["replay", "--out", "batch.png"]:
            assert hpcreader.cli.main([*words, "job.yaml", "--epoch", "3", "--step", "1"]) == 0
        del sys.modules["torch"]
        print(hpcreader.replay("job.yaml", epoch=3, step=1).ids.tolist())
    """
    outcome, batch = launch([sys.executable, "-c", script], ranks=None, cwd=tmp_path), delivered(config)[1]
    assert outcome.out.endswith(f"{batch.ids.tolist()}\n"), outcome.err
    assert np.array_equal(np.load(tmp_path / "batch.npz")["data"], batch["data"])


@pytest.mark.parametrize("kind", [kinds.pngs, kinds.videos, kinds.detections])
def test_each_step_has_its_own_sheet(tmp_path, kind):
    config, sheets = saved(tmp_path, made.config(kind(tmp_path), batch=4)), []
    for step in 0, 1, 0:
        assert command("replay", config, "--epoch", 0, "--step", step, "--out", tmp_path / "sheet.PNG").status == 0
        with Image.open(tmp_path / "sheet.PNG", formats=["PNG"]) as sheet:
            sheets.append(sheet.tobytes())
    assert sheets[0] == sheets[2] != sheets[1]


def test_a_sheet_is_told_the_labels_and_the_final_type(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr("hpcreader.cli.sheet.write_sheet", lambda *arguments: calls.append(arguments))
    config = saved(tmp_path, made.config(kinds.pngs(tmp_path) | {"shuffle": False}, batch=2))
    command("replay", config, "--epoch", 0, "--step", 3, "--out", tmp_path / "sheet.png")
    [(_, columns, fields, captions)] = calls
    assert captions == ["id 6, label 1, 6.png", "id 7, label 2, 7.png"]
    assert fields["data"].dtype == columns["data"].dtype == np.float32


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--step 3", 'no step 3: role "train" has 3'),
        ("--step -1", "no step -1"),
        ("--epoch -1", "no epoch -1"),
        ("--ranks 2 --rank 2", "no rank 2 among 2"),
        ("--role trian", 'did you mean "train"'),
        ("--set batch_size_per_rank=2", "say how many"),
        ("--out batch.jpg", "should end in .npz or .png"),
        ("--out 4.png", "one of the data files"),
        ("--out ./nowhere/../4.png", "one of the data files"),
        ("--out linked/4.png", "one of the data files"),
        ("--out missing/batch.npz", "cannot write"),
        ("--ranks 16 --rank 15 --out batch.png", "no samples"),
    ],
)
def test_mistakes(tmp_path, monkeypatch, words, said):
    config = saved(tmp_path, made.config(kinds.pngs(tmp_path)))
    monkeypatch.chdir(tmp_path)
    os.mkdir("nowhere")
    os.symlink(tmp_path, "linked")
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    ran = command("replay", config, "--epoch", 0, "--step", 0, "--out", "batch.npz", *words.split())
    assert ran.status == 1 and said in ran.err
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == before
