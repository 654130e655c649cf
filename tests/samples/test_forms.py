"""Each form of sample has the right values, and the same ones on any ranks, beyond memory and in a replay."""

import made
import numpy as np
import pytest
from launching import on_ranks
from samples import forms

import hpcreader

CROP = {"random_crop": {"height": 4, "width": 7, "fields": ["input", "target", "ground"]}}
NOISE = {"call": {"function": "samples.test_forms:with_noise"}}


def with_noise(sample, rng):
    return sample | {"input": sample["input"] + rng.random((2, 1, 1, 1), np.float32)}


@pytest.fixture(scope="module")
def made_forms(tmp_path_factory):
    return {name: form(tmp_path_factory.mktemp(name)) for name, form in forms.FORMS.items()}


@pytest.fixture(scope="module")
def config(made_forms):
    readers = {name: form.reader for name, form in made_forms.items()}
    windows, flip = readers["windows"], readers["windows"]["transforms"][0]["horizontal_flip"] | {"p": 0.5}
    rows = {"name": "hdf5", "sample_list": windows["sample_list"], "sample": "row", "fields": {"data": "fields"}}
    halves = [{"absolute_sample_count": 7, "weight": 3}, {"transforms": [{"scale": {"scale": 2}}], "weight": 1}]
    readers |= {
        "crops": windows | {"transforms": [CROP, *windows["transforms"]]},
        "called": windows | {"transforms": [CROP, NOISE, {"vertical_flip": flip}, windows["transforms"][1]]},
        "packs": readers["graphs"] | {"batch_budget": {"field": "pos", "max": 14, "packs_per_step": 4}},
        "mixed": rows | {"mix": halves, "samples_per_epoch": 50, "exclude": ["1979.h5:3", "1980.h5"]},
    }
    return made.config(*(reader | {"role": role, "shuffle": True} for role, reader in readers.items()), batch=7, seed=3)


def read_everything(config, comm=None):
    with hpcreader.open(config, comm=comm) as data:
        return {role: [forms.plain(batch) for _ in range(2) for batch in data[role]] for role in data}, data.record


@pytest.fixture(scope="module")
def alone(config):
    return read_everything(config)


@pytest.mark.parametrize("name", forms.FORMS)
def test_an_epoch_has_each_sample_once_with_its_own_values(made_forms, name):
    reader, ids, expected = made_forms[name]
    with hpcreader.open(made.config(reader, batch=5)) as data:
        samples = [sample for batch in data["train"] for sample in forms.samples_in(batch)]
        looked_at = data["train"].sample(ids[-1])
    assert sorted(sample for sample, _ in samples) == ids
    for sample, arrays in [*samples, (ids[-1], {name: tensor.numpy() for name, tensor in looked_at.items()})]:
        assert list(arrays) == list(expected(sample))
        for field, array in expected(sample).items():
            np.testing.assert_array_equal(arrays[field], array, strict=True)


def test_every_row_of_a_window_gets_one_draw(made_forms, config):
    expected, corners = made_forms["windows"].expected, set()
    with hpcreader.open(config) as data:
        for sample, arrays in (sample for batch in data["crops"] for sample in forms.samples_in(batch)):
            top, left = np.argwhere(expected(sample)["ground"] == arrays["ground"][0, 0])[0]
            corners.add((top, left))
            for field, whole in expected(sample).items():
                np.testing.assert_array_equal(arrays[field], whole[..., top : top + 4, left : left + 7])
    assert len(corners) > 6


def test_a_row_is_held_once_whatever_uses_it(made_forms):
    with hpcreader.open(made.config(made_forms["windows"].reader)) as data:
        assert data["train"].stats()["store"]["memory"] == sum(forms.YEARS) * np.prod(forms.GRID) * 4


def test_every_step_replays_from_the_record_and_from_the_config(config, alone):
    steps, record = alone
    for role, expected in steps.items():
        first_of_second = next(k for k in range(1, 99) if not _has_step(record, role, k))
        for source, (epoch, step) in (record, (0, 1)), (config, (1, 0)):
            replayed = hpcreader.replay(source, role=role, epoch=epoch, step=step)
            assert forms.plain(replayed) == expected[epoch * first_of_second + step], role


def _has_step(record, role, step):
    try:
        return hpcreader.replay(record, role=role, epoch=0, step=step, raw=True) is not None
    except hpcreader.ConfigError as error:
        assert "there is no step" in str(error)


def read_in_each_way(config, ways):
    from mpi4py import MPI

    from hpcreader.exchange import reply
    from hpcreader.feed import prefetch
    from hpcreader.store import filling, store

    prefetch.FETCH_BYTES, filling.EXTENT_BYTES, store.LARGE = 9000, 200, 1
    world, results = MPI.COMM_WORLD, []
    for ranks, settings in ways:
        reply.BULKY, comm = settings.pop("bulky", 2**19), world.Split(world.rank < ranks)
        results.append(read_everything(config | {"data_store": settings}, comm)[0] if world.rank < ranks else None)
    return results


def test_batches_are_the_same_on_any_ranks_and_nodes(config, alone, tmp_path):
    ways = [(2, {"copies": "node"})]
    for exchange in "direct", "allgather":
        ways += [(3, {"exchange": exchange}), (2, {"exchange": exchange, "max_mem": 20_000, "bulky": 100})]
    ways += [(3, {"max_mem": 1000, "spill_dir": str(tmp_path)})]
    results = on_ranks(read_in_each_way, config, ways, ranks=3, nodes=2, timeout=280).results
    for (ranks, settings), per_rank in zip(ways, zip(*results, strict=True), strict=True):
        for role, expected in alone[0].items():
            assert made.joined([steps[role] for steps in per_rank[:ranks]]) == expected, (ranks, settings, role)


def read_tiles(config):
    results = []
    for settings in {"exchange": "direct"}, {"exchange": "allgather", "max_mem": 9000}:
        with hpcreader.open(config | {"data_store": settings}) as data:
            results.append({role: [list(forms.samples_in(batch)) for batch in data[role]] for role in data})
            results[-1]["received"] = data["windows"].stats()["bytes_received"]
    return results


def test_tiles_join_to_the_whole_sample(config, alone):
    readers = [reader for reader in config["reader"] if reader["role"] in ("windows", "crops", "called")]
    tiled = config | {"reader": [reader | {"shard": {"grid": [2, 2]}} for reader in readers], "ranks_per_replica": 4}
    for tiles in zip(*on_ranks(read_tiles, tiled, ranks=4, nodes=2).results, strict=True):
        for role in (reader["role"] for reader in readers):
            for step, shares in enumerate(zip(*(tile[role] for tile in tiles), strict=True)):
                for (sample, fields), *parts in zip(alone[0][role][step], *shares, strict=True):
                    assert {each for each, _ in parts} == {sample}
                    for name, (_, shape, content) in fields.items():
                        a, b, c, d = (arrays[name] for _, arrays in parts)
                        assert a.shape[-2:] == (-(-shape[-2] // 2), -(-shape[-1] // 2))
                        assert np.block([[a, b], [c, d]]).tobytes() == content
    replayed = hpcreader.replay(tiled, role="crops", epoch=0, step=1, ranks=4, rank=3)
    for (_, ours), (_, theirs) in zip(forms.samples_in(replayed), tiles[3]["crops"][1], strict=True):
        np.testing.assert_equal(ours, theirs)
