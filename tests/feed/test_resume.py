"""State, and which epoch a pass is, on one rank."""

import io
import json
import shutil
from itertools import islice

import made
import pytest
import torch
import torch.distributed.checkpoint as dcp
from order import kinds

import hpcreader
from hpcreader.feed.state import read_state
from hpcreader.order import Order, Steps


@pytest.fixture
def config(tmp_path):
    return made.config(made.hdf5_rows(tmp_path, [9, 1, 13]), batch=5, seed=2**64 - 1)


@pytest.fixture
def train(config):
    with hpcreader.open(config) as data:
        yield data["train"]


def places(batches):
    return [(batch.epoch, batch.step) for batch in batches]


def whole(epoch, first=0):
    return [(epoch, step) for step in range(first, 5)]


def state_at(train, epoch, steps):
    train.set_epoch(epoch)
    list(islice(train, steps))
    return train.state_dict()


def rest(train, epochs):
    return [(batch.epoch, sample) for _ in train.epochs(epochs) for batch in train for sample in made.samples_of(batch)]


@pytest.mark.parametrize("kind", [kinds.pngs, kinds.rows, kinds.videos, kinds.detections, kinds.damaged])
@pytest.mark.parametrize("last_batch", ["short", "pad"])
def test_a_restore_at_every_step_gives_the_rest_of_the_run(tmp_path, kind, last_batch):
    config = made.config(kind(tmp_path), batch=5, last_batch=last_batch)
    with hpcreader.open(config) as data:
        train, run = data["train"], []
        states = [(0, train.state_dict())]
        for _ in train.epochs(2):
            for batch in train:
                run += [(batch.epoch, sample) for sample in made.samples_of(batch)]
                states.append((len(run), train.state_dict()))
            assert train.state_dict() == states[-1][1]
    with hpcreader.open(config, overrides={"threads": 3}) as data:
        for done, state in states:
            data["train"].load_state_dict(state)
            assert data["train"].state_dict() == state
            assert rest(data["train"], 2) == run[done:]


def through_json(state):
    return json.loads(json.dumps(state))


def through_torch(state):
    torch.save({"data": state}, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)["data"]


@pytest.mark.parametrize("store", [through_json, through_torch])
def test_a_state_can_be_stored(train, store):
    state = store(state_at(train, 3, 2))
    train.set_epoch(0)
    train.load_state_dict(state)
    assert places(train) == whole(3, 2)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_distributed_checkpoint_takes_the_role_itself(config, train, tmp_path):
    state_at(train, 3, 2)
    dcp.save({"data": train}, checkpoint_id=tmp_path / "saved")
    with hpcreader.open(config) as data:
        dcp.load({"data": data["train"]}, checkpoint_id=tmp_path / "saved")
        assert places(data["train"]) == whole(3, 2)
    with hpcreader.open(config | {"seed": 1}) as data, pytest.raises(hpcreader.StateError, match="another seed"):
        dcp.load({"data": data["train"]}, checkpoint_id=tmp_path / "saved")


def test_a_pass_is_the_next_epoch_and_begins_at_its_first_next(train):
    iter(train)
    assert places(train) == whole(0)
    assert places(islice(train, 2)) == [(1, 0), (1, 1)]
    assert places(islice(train, 5)) == whole(2)  # a break at the last batch skips no epoch
    waiting = iter(train)
    train.sampler.set_epoch(9)
    assert places(waiting) == whole(9)
    assert places(train) == whole(10)


def test_state_counts_what_was_delivered(train):
    for steps, expected in [(0, (4, 0)), (1, (4, 0)), (2, (4, 10)), (4, (4, 20)), (5, (5, 0))]:
        state = state_at(train, 4, steps)
        assert (state["epoch"], state["position"]) == expected


def test_set_epoch_keeps_a_loaded_step_only_in_its_epoch_and_only_once(train):
    state = state_at(train, 3, 2)
    train.load_state_dict(state)
    train.set_epoch(3)
    train.set_epoch(3)
    assert places(train) == whole(3, 2)
    train.set_epoch(3)
    assert places(train) == whole(3)
    train.load_state_dict(state)
    train.set_epoch(2)
    assert places(train) == whole(2)


def test_epochs_starts_where_the_state_says_whatever_the_loop_does(train):
    train.load_state_dict(state_at(train, 3, 2))
    assert [places(islice(train, 2))[0] for _ in train.epochs(6)] == [(3, 2), (4, 0), (5, 0)]
    assert list(train.epochs(6)) == []
    train.load_state_dict(state_at(train, 3, 5))
    assert list(train.epochs(6)) == [4, 5]


def test_an_iterator_does_not_outlive_a_jump(train):
    next(batches := iter(train))
    train.load_state_dict(train.state_dict())
    with pytest.raises(hpcreader.ReaderError, match="load_state_dict"):
        next(batches)


def test_an_epoch_whose_rest_is_dropped_is_not_done_again(config, train):
    state = state_at(train, 3, 4)
    with hpcreader.open(config, overrides=["mini_batch_size=9", "last_batch=drop"]) as data:
        train = data["train"]
        train.load_state_dict(state)
        assert list(train.epochs(5)) == [4]
        train.load_state_dict(state)
        train.set_epoch(3)
        assert places(train) == []
        assert places(train) == [(4, 0), (4, 1)]


def test_a_state_never_leaves_a_rank_with_nothing_unasked(train):
    state = train.state_dict() | {"position": 22}
    assert read_state(state, state, Steps(24, 8, 4, "short")) == (0, 22)
    assert read_state(state, state, Steps(24, 8, 4, "drop")) == (0, 24)
    for rule in None, "pad":
        assert read_state(state, state, Steps(24, 8, 2, rule)) == (0, 22)
        with pytest.raises(hpcreader.StateError, match=r'2 samples.*4 ranks.*"drop".*"short"'):
            read_state(state, state, Steps(24, 8, 4, rule))


def test_resuming_works_out_nothing_before_its_position(train, monkeypatch):
    asked, keys_at = [], Order.keys_at
    monkeypatch.setattr(Order, "keys_at", lambda self, e, p: asked.append((e, int(p[0]))) or keys_at(self, e, p))
    train.load_state_dict(train.state_dict() | {"epoch": 10**12, "position": 15})
    assert places(train) == whole(10**12, 3)
    assert min(asked) == (10**12, 15)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"seed": 1}, f"seed: {2**64 - 1} then, 1 now"),
        ({"shuffle": False}, "shuffle setting"),
        ({"absolute_sample_count": 20}, "selection"),
        ({"validation_fraction": 0.2}, "selection"),
        ({"role": "test", "shuffle": True}, "role: train then, test now"),
        ("part2.h5\npart1.h5\npart0.h5\n", "sample list"),
        ("part0.h5\npart2.h5\n", "sample list"),
    ],
)
def test_a_refusal_says_what_changed_and_changes_nothing(tmp_path, config, train, change, said):
    state = state_at(train, 1, 1)
    if isinstance(change, str):
        (tmp_path / "rows.txt").write_text(change)
    with hpcreader.open(config, overrides=None if isinstance(change, str) else change) as data:
        role = data[data.roles[0]]
        with pytest.raises(hpcreader.StateError, match=f"^the state was saved with another {said}[^;]*$"):
            role.load_state_dict(state)
        assert places(islice(role, 1)) == [(0, 0)]


def test_another_split_or_label_is_refused(tmp_path):
    config = made.config(made.images(tmp_path) | {"validation_fraction": 0.2})
    with hpcreader.open(config) as data:
        state = data["train"].state_dict()
    with hpcreader.open(config, overrides=["split_seed=1"]) as data, pytest.raises(hpcreader.StateError, match="split"):
        data["train"].load_state_dict(state)
    (tmp_path / "labels.txt").write_text((tmp_path / "labels.txt").read_text().replace("\n7.png 2", "\n7.png 3"))
    with hpcreader.open(config) as data, pytest.raises(hpcreader.StateError, match="their labels"):
        data["train"].load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"version": 3}, "has version 3"),
        ({"order_version": 3}, "order version 3"),
        ({"position": 24}, "damaged"),
        ({"position": "5"}, "damaged"),
        ({"epoch": -1}, "damaged"),
        (None, "not a state"),
    ],
)
def test_a_foreign_state_is_refused(train, change, said):
    with pytest.raises(hpcreader.StateError, match=said):
        train.load_state_dict(train.state_dict() | change if change else {"data": train.state_dict()})


@pytest.mark.parametrize("form", ["{}", "{folder}/{}"])
def test_data_may_move(tmp_path, form):
    def job(folder):
        names = [form.format(f"part{number}.h5", folder=folder) for number in range(3)]
        return made.config({"name": "hdf5", "sample": "row", "sample_list": kinds.listed(folder, names)})

    (first := tmp_path / "first").mkdir()
    made.hdf5_rows(first)
    with hpcreader.open(job(first)) as data:
        run, state = rest(data["train"], 1), state_at(data["train"], 0, 2)
    shutil.move(first, tmp_path / "second")
    with hpcreader.open(job(tmp_path / "second")) as data:
        data["train"].load_state_dict(state)
        assert rest(data["train"], 1) == run[16:]
