"""The user's own function, and the steps around it."""

import random

import h5py
import made
import numpy as np
import pytest
import torch
from torchvision import transforms
from torchvision.transforms import v2
from transform_tools import run
from worker_tools import eager

import hpcreader
from hpcreader import ConfigError, DataError
from hpcreader.feed import spreading, user_steps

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


def test_it_knows_its_samples_name_and_id(config):
    def told(sample, rng):
        return {"id": sample.id, "name": np.frombuffer(sample.name.encode(), np.uint8)}

    job = config(call(told, fields=["label"]), batch=9)
    job["reader"][0] |= {"shuffle": True, "samples_per_epoch": 100}
    for batch in *batches(job), hpcreader.replay(job, epoch=3, step=1):
        assert batch["id"].tolist() == batch.ids.tolist()
        assert [name.numpy().tobytes().decode() for name in batch["name"]] == batch.names


def test_with_p_only_some_samples_get_it(config):
    job = config(call(lambda sample, rng: sample | {"data": sample["data"][:, :4]}, p=0.3), "vertical_flip")
    (batch,) = batches(job)
    assert 10 < [each.shape[1] for each in batch["data"]].count(4) < 32
    assert {each.shape[1] for each in batch["data"]} == {4, 9}
    assert made.samples_of(batch) == made.samples_of(hpcreader.replay(job, epoch=0, step=0))
    with pytest.raises(ConfigError, match='with `p`, field "more"'):
        batches(config(call(lambda sample, rng: sample | {"more": 1}, p=0.3)))


def random_transforms(module):
    size, flips = (9, 12), [module.RandomHorizontalFlip(), module.RandomVerticalFlip(), module.RandomInvert()]
    steps = [
        *(module.RandomChoice(flips), module.RandomOrder(flips), module.RandomApply(flips)),
        *(module.RandomCrop(size, 2), module.RandomResizedCrop(size), module.RandomAffine(20, (0.1, 0.1), (0.9, 1.1))),
        *(module.RandomRotation(9), module.RandomPerspective(), module.ElasticTransform(2.0, 1.0)),
        *(module.ColorJitter(0.2, 0.2, 0.2, 0.1), module.GaussianBlur(3), module.RandomErasing(value="random")),
        *(module.RandAugment(), module.TrivialAugmentWide(), module.AutoAugment(), module.AugMix()),
    ]
    if module is v2:
        steps += [v2.RandomPhotometricDistort(), v2.RandomChannelPermutation()]
        steps += [v2.Compose([v2.ToDtype(torch.float32, True), v2.GaussianNoise(), v2.ToDtype(torch.uint8, True)])]
    return steps


def test_torchvisions_random_transforms_replay_on_threads_and_in_workers(config, monkeypatch):
    steps = [*random_transforms(transforms), *random_transforms(v2)]
    steps.append(lambda pixels: pixels + torch.randint_like(pixels, 9) + torch.randint_like(pixels, low=1, high=3))

    def augment(sample, rng):
        pixels = torch.from_numpy(PICTURES[0].copy())
        return {"data": torch.stack([step(pixels) for step in steps])}

    monkeypatch.setattr(spreading, "ROWS_A_THREAD", 1)
    monkeypatch.setattr(user_steps, "TRIED", 1)
    job = config(call(augment), batch=2, threads=2)
    job["reader"][0]["absolute_sample_count"] = 4
    states = torch.get_rng_state(), random.getstate()
    on_threads, replayed = batches(job), hpcreader.replay(job, epoch=0, step=1)
    by_workers = eager(monkeypatch)
    in_workers = batches(job)
    assert list(map(made.samples_of, on_threads)) == list(map(made.samples_of, in_workers)) and sum(by_workers) >= 4
    assert made.samples_of(replayed) == made.samples_of(on_threads[1])
    results = torch.cat([batch["data"] for batch in on_threads])
    assert (results != results[0]).transpose(0, 1).flatten(1).any(1).sum() > 30
    assert torch.equal(states[0], torch.get_rng_state()) and states[1] == random.getstate()
