"""The user's own function, and the steps around it."""

import h5py
import made
import numpy as np
import pytest
import torch
from transform_tools import run

import hpcreader
from hpcreader import ConfigError, DataError

NORMALIZE = {"normalize": {"means": 0.5, "stddevs": 0.25}}
PICTURES = np.stack([made.picture(sample, (9, 12)).transpose(2, 0, 1) for sample in range(70)])


def call(function, **arguments):
    return {"call": {"function": function, **arguments}}


@pytest.fixture
def config(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"], file["label"] = PICTURES, np.arange(70)
    reader = {"name": "hdf5", "data_filename": str(tmp_path / "a.h5"), "sample": "row", "shuffle": False}
    return lambda *steps, **top: made.config(reader | {"transforms": list(steps)}, **{"batch": 70} | top)


def batches(config):
    with hpcreader.open(config) as data:
        return list(data["train"])


def add_noise(sample, rng, amount):
    sample["data"] //= 2
    return {"data": sample["data"] / 255, "noise": rng.random() * amount}


def test_it_gets_copies_and_a_keyed_generator(config):
    steps = call(add_noise, args={"amount": 5}), NORMALIZE, {"center_crop": {"height": 9, "width": 2}}
    with hpcreader.open(config(*steps)) as data:
        (first,), (second,) = data["train"], data["train"]
    assert len({*first["noise"].tolist(), *second["noise"].tolist()}) == 140
    assert made.samples_of(second) == made.samples_of(hpcreader.replay(config(*steps), epoch=1, step=0))
    np.testing.assert_allclose(second["data"], (PICTURES[..., 5:7] // 2 / 255 - 0.5) / 0.25, atol=1e-6)


def test_with_fields_it_sees_only_those(config):
    (batch,) = batches(config(call(lambda sample, rng: {"label": len(sample)}, fields=["label"]), NORMALIZE))
    assert batch["label"].tolist() == [1] * 70
    np.testing.assert_array_equal(batch["data"][3], run(PICTURES[3], ("normalize", NORMALIZE["normalize"])))


def test_it_leaves_fetches_long_and_the_last_steps_fused(config):
    with hpcreader.open(config("horizontal_flip", call(lambda sample, rng: sample), NORMALIZE, batch=2)) as data:
        tensors = [batch["data"] for batch in data["train"]]
        assert list(data["train"]._fetcher.delivery.coefficients) == ["data"]
    assert np.diff([tensor.data_ptr() for tensor in tensors]).tolist() == [tensors[0].nbytes] * 34


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda sample, rng: 1 / 0, r"ZeroDivisionError: .*test_call.py:\d+"),
        (lambda sample, rng: None, "returned NoneType"),
        (lambda sample, rng: {"data": "text"}, "only numbers"),
        ("os:getcwd", "TypeError"),
        (lambda sample, rng: {"a" if sample["label"] else "b": 1}, "same keys"),
        (lambda sample, rng: {"a" if sample["label"] != 1 else "b": 1}, "same keys"),
        (lambda sample, rng: {"a": 1 if sample["label"] else 0.5}, "one type"),
        (lambda sample, rng: {"a": 1 if sample["label"] != 1 else 0.5}, "one type"),
        (lambda sample, rng: {"a": np.zeros(1 + (sample["label"] == 1))}, r"ragged: \[a\]"),
    ],
)
def test_a_failing_call_is_explained(config, function, words):
    with pytest.raises(DataError, match=f"call: .*{words}"):
        batches(config(call(function)))


@pytest.mark.parametrize(("varies", "ragged"), [(lambda label: label > 40, []), (lambda label: label == 1, ["a"])])
def test_a_field_has_one_type_in_every_step_and_in_replay(config, varies, ragged):
    job = config(call(lambda sample, rng: {"a": np.ones(1 + varies(sample["label"])), "b": 2}, ragged=ragged), batch=2)
    steps = [*batches(job), hpcreader.replay(job, epoch=0, step=5)]
    assert {(type(batch["a"]), type(batch["b"])) for batch in steps} == {(list, torch.Tensor)}
    assert [len(each) for batch in steps[:-1] for each in batch["a"]] == [1 + varies(label) for label in range(70)]


def test_a_result_that_is_written_over_by_the_next_is_kept(config):
    room = np.zeros(1)

    def reuse(sample, rng):
        room[0] = sample["label"]
        return {"a": room, "b": room}

    (batch,) = batches(config(call(reuse, ragged="b"), threads=1))
    assert batch["a"].ravel().tolist() == torch.cat(batch["b"]).tolist() == list(range(70))


def test_steps_after_each_call_follow_what_it_returned(config):
    keep, to_unit = call(lambda sample, rng: sample), call(lambda sample, rng: {"data": sample["data"] / 255})
    (ours,), (plain,) = batches(config(keep, "bgr", to_unit, NORMALIZE)), batches(config("bgr", NORMALIZE))
    np.testing.assert_allclose(ours["data"], plain["data"], atol=1e-6)
    with pytest.raises(ConfigError, match=r"horizontal_flip: .*channels last"):
        batches(config(call(lambda sample, rng: {"data": sample["data"].T}), "horizontal_flip"))


@pytest.mark.parametrize("times", [1, 2])
def test_pixels_that_come_back_as_floats_need_max_value(config, times):
    steps = [call(lambda sample, rng: {"data": np.float32(sample["data"])}), "vertical_flip"] * times
    with pytest.raises(ConfigError, match=r"as floats up to 240, .*state `max_value`"):
        batches(config(*steps, NORMALIZE))
    (batch,) = batches(config(*steps, {"normalize": NORMALIZE["normalize"] | {"max_value": 255}}))
    np.testing.assert_allclose(batch["data"].mean(2), (PICTURES.mean(2) / 255 - 0.5) / 0.25, atol=1e-5)
