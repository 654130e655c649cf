"""Looks, `whole`, `sample` and `repr`; last steps; and data that was made anew."""

import resource
import shutil

import h5py
import made
import numpy as np
import pytest
from launching import on_ranks
from order import kinds

import hpcreader
from hpcreader.cli import main


@pytest.fixture
def rows(tmp_path):
    return made.hdf5_rows(tmp_path)


def ids_of(batches):
    return [sample for batch in batches for sample in batch.ids.tolist()]


def test_a_look_changes_nothing_that_follows(rows):
    with hpcreader.open(made.config(rows)) as data:
        epochs, state = (
            [ids_of(data["train"]) for _ in range(3)],
            data["train"].state_dict() | {"epoch": 1, "position": 16},
        )
    with hpcreader.open(made.config(rows)) as data:
        train = data["train"]
        assert ids_of([next(iter(train))]) == epochs[0][:8]
        assert ids_of(train) == epochs[0]
        train.load_state_dict(state)
        next(iter(train))
        assert train.state_dict() == state
        assert ids_of(train) == epochs[1][16:]
        for batch in train:
            if batch.step == 3:
                next(iter(train))
        assert (batch.epoch, batch.step) == (2, 12)


def test_no_number_of_looks_costs_a_resumed_epoch(rows):
    with hpcreader.open(made.config(rows)) as data:
        train = data["train"]
        epoch, state = ids_of(train), train.state_dict() | {"epoch": 0, "position": 16}
        train.load_state_dict(state)
        seen = []
        for _ in range(6):  # as a GAN's two steps do
            seen.append(next(iter(train)).epoch)
            seen.append(next(iter(train)).epoch)
        assert seen == [0, 0, 0, 0, *range(1, 9)]
        assert train.state_dict() == state and ids_of(train) == epoch[16:]


def test_a_whole_role_can_be_looped_over_again(rows):
    with hpcreader.open(made.config(rows)) as data:
        whole = data["train"].whole()
        assert ids_of(whole) == ids_of(whole) and len(list(whole)) == len(whole) == 13


def test_a_loop_of_first_batches_gets_new_data_and_a_longer_pass_counts(rows):
    with hpcreader.open(made.config(rows)) as data:
        firsts = [tuple(ids_of([next(iter(data["train"]))])) for _ in range(12)]
        assert len(set(firsts)) >= 11
        data["train"].set_epoch(0)
        for batch in data["train"]:
            if batch.step == 1:
                break
        assert next(iter(data["train"])).epoch == 1


def test_one_sample_is_the_one_that_the_next_pass_will_have(tmp_path):
    reader = made.images(tmp_path) | {"transforms": [{"random_resized_crop": {"height": 5, "width": 7}}]}
    with hpcreader.open(made.config(reader | {"validation_fraction": 0.2, "validation_transforms": []})) as data:
        train, [held_out, *_] = data["train"], ids_of(data["validate"])
        batch = next(iter(train))
        assert np.array_equal(train.sample(batch.names[2])["data"], batch["data"][2])
        raw = train.sample(sample := int(batch.ids[2]), raw=True)
        assert np.array_equal(raw["data"], made.picture(sample).transpose(2, 0, 1)) and raw["label"] == sample % 5
        for missing in held_out, -1, 23, "a.png":
            with pytest.raises(hpcreader.ConfigError, match="has no samples by"):
                train.sample(missing)
        assert "data: uint8 (3, 5, 7)" in repr(train) and "23 in memory" in repr(train)


def last_steps(reader):
    with hpcreader.open(made.config(reader, batch=10, last_batch="drop")) as data:
        return {role: [batch.ids.tolist() for batch in data[role]] for role in data}


def test_validation_loses_nothing_and_no_rank_is_left_idle(rows):
    reader = rows | {"absolute_sample_count": 84, "validation_fraction": 0.25, "last_batch": "drop"}
    per_rank = on_ranks(last_steps, reader, ranks=2).results
    train, held_out = (made.joined([steps[role] for steps in per_rank]) for role in ("train", "validate"))
    assert (list(map(len, train)), list(map(len, held_out))) == ([10] * 6, [10, 11])
    assert all(step for steps in per_rank for step in steps["validate"])


@pytest.mark.parametrize("kind", ["rows", "images"])
def test_data_that_was_made_anew_is_refused_and_data_that_moved_is_not(tmp_path, kind):
    (first := tmp_path / "first").mkdir()
    reader = made.hdf5_rows(first) if kind == "rows" else made.images(first)
    with hpcreader.open(made.config(reader)) as data:
        state, record = data["train"].state_dict(), data.record
    moved = made.config(
        reader | {"data_filedir": str(shutil.copytree(first, tmp_path / "second", copy_function=shutil.copy))}
    )
    with hpcreader.open(moved) as data:
        data["train"].load_state_dict(state)

    for path in first.glob("*.h5"):
        with h5py.File(path, "a") as file:
            file["data"][...] = file["data"][()] + 1
    for path in first.glob("*.png"):
        shutil.copy(tmp_path / "second" / f"{(int(path.stem) + 1) % 23}.png", path)
    with pytest.raises(hpcreader.StateError, match="written again"):
        hpcreader.replay(record, epoch=0, step=0)
    with hpcreader.open(made.config(reader)) as data:
        with pytest.raises(hpcreader.StateError, match="data_changed=True"):
            data["train"].load_state_dict(state)
        data["train"].load_state_dict(state, data_changed=True)
        data["train"].load_state_dict(state | {"version": 1, "list": state["list"].partition(":")[0]})


def relabel(folder):
    (folder / "map.prototxt").write_text('item { name: "dog" label: 5 }')


def add_an_array(folder):
    for path in folder.glob("*.h5"):
        with h5py.File(path, "a") as file:
            file["more"] = file["data"][()]
            file["data"][...] = 0


@pytest.mark.parametrize(("make", "change"), [(kinds.detections, relabel), (made.hdf5_rows, add_an_array)])
def test_new_annotations_or_arrays_are_noticed_too(tmp_path, make, change):
    config = made.config({key: value for key, value in make(tmp_path).items() if key != "fields"})
    with hpcreader.open(config) as data:
        state = data["train"].state_dict()
    change(tmp_path)
    with hpcreader.open(config) as data, pytest.raises(hpcreader.StateError, match="data_changed=True"):
        data["train"].load_state_dict(state)


def under_a_limit_on_addresses(reader):
    with hpcreader.open(made.config(reader)) as data:  # so that all is imported
        list(data["train"])
    with open("/proc/self/statm") as file:
        mapped = int(file.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**30, resource.RLIM_INFINITY))
    for preload in "whole", "background":
        with hpcreader.open(made.config(reader, threads=2, data_store={"max_mem": "4GiB", "preload": preload})) as data:
            assert len(ids_of(data["train"])) == 23


def test_the_store_maps_only_what_it_fills(tmp_path):
    on_ranks(under_a_limit_on_addresses, made.images(tmp_path), ranks=None)


def test_the_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"hpcreader {hpcreader.__version__}\n"
    assert hpcreader.__version__.count(".") == 2
