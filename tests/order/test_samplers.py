"""Epochs that are mixed, balanced, weighted, packed or have holes: docs/order.md written again, and its statistics."""

import json
from collections import Counter
from fractions import Fraction
from itertools import accumulate, pairwise
from math import ceil

import h5py
import made
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from order.kinds import command
from order.test_specification import WORD, draw, key, permute, word
from samples import forms

import hpcreader
from hpcreader.order import Order
from hpcreader.order.keys import derive_key
from hpcreader.order.packs import PackedSteps, Packing
from hpcreader.order.samplers import Chains, quotas_of


def mix(m, k, x):
    bits = max(4, (m - 1).bit_length())
    width = bits // 2, bits - bits // 2
    half = [x % 2 ** width[0], x >> width[0]]
    for r in range(4 if bits > 8 else 12):
        z = (half[1 - r % 2] + k) * (2 * r + 1) * 0x9E3779B97F4A7C15 % WORD
        half[r % 2] ^= (z ^ z >> 32) * 0xBF58476D1CE4E5B9 % WORD >> 64 - width[r % 2]
    x = half[1] * 2 ** width[0] + half[0]
    return x if x < m else mix(m, k, x)


def chained(groups, shares, total, seed, epoch, shuffle=True):
    """Each position's id and visit."""
    exact = [total * Fraction(share) / sum(map(Fraction, shares)) for share in shares]
    favoured = sorted(range(len(groups)), key=lambda g: int(exact[g]) - exact[g])[: total - sum(map(int, exact))]
    by_index = []
    for g, members in enumerate(groups):
        m, q = len(members), int(exact[g]) + (g in favoured)
        for link in range(epoch * q, (epoch + 1) * q):
            k = word(word(key(seed, "chain", "train", 0), g), link // m)
            by_index.append((members[mix(m, k, link % m) if shuffle else link % m], link // m - epoch * q // m))
    return shuffled(by_index, seed, epoch) if shuffle else by_index


def weighted(weights, total, seed, epoch, shuffle=True):
    ends = [0, *(each / sum(weights) * total for each in accumulate(weights))]
    u = int(draw(key(seed, "weights", "train", epoch), 0, 0) * 2**16) / 2**16
    by_index = [(j, visit) for j, (a, b) in enumerate(pairwise(ends)) for visit in range(ceil(b - u) - ceil(a - u))]
    return shuffled(by_index, seed, epoch) if shuffle else by_index


def shuffled(items, seed, epoch):
    return [items[i] for i in permute(len(items), key(seed, "shuffle", "train", epoch), range(len(items)))]


LABELS = [0] * 20 + [3] * 7 + [1] * 3
WEIGHTS = [0.5, 0, 4, 1, 0.25] * 6


@pytest.fixture(scope="module")
def lists(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    forms.write(folder / "a.h5", data=np.arange(30.0)[:, None, None] + np.zeros((1, 9)), label=LABELS, w=WEIGHTS)
    np.savez(folder / "b.npz", data=np.arange(30.0, 41)[:, None, None] + np.zeros((1, 9)), label=[5] * 11, w=[1.0] * 11)
    return {"data_filename": str(folder / "a.h5")}, {"data_filename": str(folder / "b.npz"), "name": "numpy"}


def config_of(batch=8, seed=5, **keys):
    return made.config(
        {"name": "hdf5", "sample": "row", "fields": ["data", "label", "w"]} | keys, batch=batch, seed=seed
    )


def epochs_of(config, count=3):
    with hpcreader.open(config) as data:
        return [[sample for batch in data["train"] for sample in batch.ids.tolist()] for _ in range(count)]


def test_every_sampler_follows_the_specification(lists):
    a, b = lists
    classes = [[i for i in range(30) if LABELS[i] == label] for label in (0, 1, 3)]
    whole = [range(30), range(30, 41)]
    for keys, groups, shares, total in [
        (a | {"samples_per_epoch": 70}, whole[:1], [1], 70),
        (a | {"weights": "balanced"}, classes, [1, 1, 1], 30),
        (a | {"weights": {0: 0.1, 1: 0, 3: 0.2}, "samples_per_epoch": 20}, classes, ["0.1", 0, "0.2"], 20),
        ({"mix": [a | {"weight": 0.7}, b | {"weight": 0.3}], "samples_per_epoch": 25}, whole, ["0.7", "0.3"], 25),
        ({"mix": [a, b]}, whole, [30, 11], 41),
        ({"mix": [a | {"weights": "balanced"}, b]}, [*classes, whole[1]], [10, 10, 10, 11], 41),
    ]:
        expected = [[sample for sample, _ in chained(groups, shares, total, 5, epoch)] for epoch in range(3)]
        assert epochs_of(config_of(**keys)) == expected, keys
    by_field = config_of(**a, weights={"field": "w"}, samples_per_epoch=50)
    assert epochs_of(by_field) == [[j for j, _ in weighted(WEIGHTS, 50, 5, epoch)] for epoch in range(3)]


def test_orders_are_pinned(lists):
    a, b = lists
    configs = (
        {"mix": [a | {"weight": 1}, b | {"weight": 2}]},
        a | {"weights": "balanced"},
        a | {"weights": {"field": "w"}},
    )
    assert [epochs_of(config_of(**keys, samples_per_epoch=9), 2)[1] for keys in configs] == PINNED


PINNED = [[13, 40, 2, 38, 40, 31, 36, 8, 33], [13, 25, 2, 29, 23, 28, 27, 8, 24], [7, 22, 9, 12, 29, 17, 19, 2, 27]]


def test_each_visit_has_its_own_draws_and_a_batch_knows_its_parts(lists):
    noise = {"call": {"function": "order.test_samplers:noise"}}
    with hpcreader.open(config_of(200, mix=list(lists), samples_per_epoch=200, transforms=[noise])) as data:
        [batch] = data["train"]
        assert data["train"].stats()["store"]["in_memory"] == 41
    assert batch["data"][:, 0, 0].tolist() == batch.ids.tolist()
    assert batch.source.tolist() == (batch.ids >= 30).tolist()
    assert batch.names == [f"a.h5:{i}" if i < 30 else f"b.npz:{i - 30}" for i in batch.ids.tolist()]
    visits = chained([range(30), range(30, 41)], [30, 11], 200, 5, 0)
    seeds = [[int(draw(key(5, "transform 0", "train", 0), i + 41 * v, j) * 2**53) for j in (0, 1)] for i, v in visits]
    assert batch["noise"].tolist() == [np.random.default_rng(each).random() for each in seeds]


def noise(sample, rng):
    return sample | {"noise": rng.random()}


def chains(sizes, shares, total, seed=0):
    sampler = Chains(np.array(sizes), quotas_of(list(map(Fraction, shares)), total), None, derive_key(seed, "chain"))
    return Order("train", seed, True, total, None, sampler, sum(sizes))


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 9)), min_size=1, max_size=5), st.integers(1, 150))
def test_no_sample_gets_ahead_of_its_group_and_each_can_be_found(groups, total):
    sizes, shares = zip(*groups, strict=True)
    order, counts = chains(sizes, shares, total), np.zeros(sum(sizes), int)
    for epoch in range(4):
        ids, keys = order.keys_at(epoch, np.arange(total))
        assert len(set(keys.tolist())) == total
        counts += np.bincount(ids, minlength=len(counts))
        for share, group in zip(shares, np.split(counts, np.cumsum(sizes)[:-1]), strict=True):
            assert np.ptp(group) <= 1
            assert abs(group.sum() / (epoch + 1) - total * share / sum(shares)) < 1
        wanted = np.arange(0, len(counts), 3)
        assert order.positions_of(epoch, wanted).tolist() == np.flatnonzero(np.isin(ids, wanted)).tolist()


def is_even(counts):
    """Within five deviations of chi-squared's mean."""
    cells = np.size(counts) - 1
    return np.square(counts - np.mean(counts)).sum() / np.mean(counts) < cells + 5 * (2 * cells) ** 0.5


@pytest.mark.parametrize("size", [2, 3, 7, 16, 17, 100, 257, 1000])
def test_a_chains_shuffles_are_even_and_independent(size):
    turns, bins = 20_000, min(size, 10)
    sampler = chains([size], [1], size * turns).sampler
    firsts, seconds = (sampler.places(0, np.arange(turns) * size + link)[0] for link in (0, 1))
    assert is_even(np.bincount(firsts, minlength=size))
    assert is_even(np.bincount((seconds - firsts) % size, minlength=size)[1:]) or size == 2
    assert is_even(np.bincount((firsts[1:] - firsts[:-1]) % size, minlength=size))
    assert size % bins or is_even(np.bincount(firsts[1:] % bins * bins + firsts[:-1] % bins))


def test_parts_are_spread_evenly_over_the_steps():
    from_first = chains([10**9, 1000], [3, 1], 256_000).ids_at(7, np.arange(256_000)) < 10**9
    assert from_first.sum() == 192_000
    assert np.var(from_first.reshape(-1, 256).sum(axis=1)) == pytest.approx(256 * 0.75 * 0.25, rel=0.2)


def test_a_sample_comes_as_often_as_its_weight_asks(lists):
    counts = Counter(i for epoch in epochs_of(config_of(**lists[0], weights={"field": "w"}), 150) for i in epoch)
    np.testing.assert_allclose([counts[i] / 150 for i in range(30)], np.divide(WEIGHTS, np.mean(WEIGHTS)), atol=0.15)


def test_a_split_is_taken_first_and_never_weighted(lists):
    with hpcreader.open(
        config_of(mix=list(lists), weights="balanced", samples_per_epoch=400, validation_fraction=0.3)
    ) as data:
        train, held_out = ([i for batch in data[role] for i in batch.ids.tolist()] for role in data)
    assert (len(train), len(held_out)) == (400, 9 + 3)
    assert held_out == sorted(set(range(41)) - set(train))


def test_a_state_loads_whatever_is_excluded_and_nothing_else_moves(lists, tmp_path):
    config = config_of(mix=list(lists), samples_per_epoch=60)
    with hpcreader.open(config) as data:
        steps = [(batch.ids.tolist(), data["train"].state_dict()) for _ in range(2) for batch in data["train"]]
    (names := tmp_path / "bad.txt").write_bytes("\ufeff# seen in run 7\r\na.h5:4\r\n\r\n  b.npz \r\n".encode())
    path = tmp_path / "run.json"
    with hpcreader.open(
        config_of(mix=list(lists), samples_per_epoch=60, exclude=str(names)) | {"run_record": str(path)}
    ) as data:
        data["train"].load_state_dict(json.loads(json.dumps(steps[9][1])))
        rest = [batch.ids.tolist() for batch in data["train"]]
    assert rest == [[i for i in ids if i != 4 and i < 30] for ids, _ in steps[10:]]
    names.unlink()
    rows = [line.split("\t") for line in command("order", path, "--epoch", 1).out.splitlines()[1:]]
    assert [int(row[3]) for row in rows if int(row[1]) >= 2] == [i for ids in rest for i in ids]
    found = command("order", path, "--epoch", 1, "--name", "a.h5:5").out.splitlines()[1:]
    assert [line.split("\t") for line in found] == [row for row in rows if row[3] == "5"] != []
    with hpcreader.open(config_of(mix=list(lists), samples_per_epoch=61)) as data:  # noqa: SIM117
        with pytest.raises(hpcreader.StateError, match="samples_per_epoch"):
            data["train"].load_state_dict(steps[9][1])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"weights": {0: -1, 1: 1, 3: 1}}, "none below 0"),
        ({"weights": {0: 0, 1: 0, 3: 0}}, "not all 0"),
        ({"weights": {0: float("inf"), 1: 1, 3: 1}}, "finite"),
        ({"weights": {0: 1, 1: 1, 2: 1, 3: 1}}, "a class with no samples in "),
        ({"weights": {0: 1, 3: 1}}, 'no share for the class "1"'),
        ({"weights": {"field": "data"}}, "one number is needed"),
        ({"weights": {"field": "v"}}, 'field "v"'),
        ({"exclude": ["a.h5:30"]}, '"a.h5:30" is to be excluded'),
        ({"mix": [{"weight": 0}, {"weight": 0}]}, "all 0"),
        ({"mix": [{"weight": -1}, {"weight": 2}]}, "weight"),
        ({"mix": [{}, {"fields": ["data", "label"]}]}, 'has the field "w"'),
        ({"mix": [{}, {"fields": {"data": {"dtype": "float32"}, "label": {}, "w": {}}}]}, '"data" is float64.*float32'),
    ],
)
def test_faults_are_named(lists, keys, message):
    with pytest.raises(hpcreader.ReaderError, match=message):
        hpcreader.open(config_of(**lists[0] | keys))


def test_check_shows_the_shares(lists, tmp_path):
    config = config_of(mix=[lists[0] | {"weight": 1}, lists[1] | {"weight": 3}], samples_per_epoch=44)
    (tmp_path / "c.yaml").write_text(json.dumps({"data_reader": config}))
    out = command("check", tmp_path / "c.yaml").out
    assert "a.h5: 25.0%, 0.367 passes" in out
    assert "b.npz: 75.0%, 3 passes" in out


@given(
    st.lists(st.integers(0, 9), min_size=6, max_size=80), st.integers(3, 6), st.sampled_from([None, "short", "drop"])
)
def test_packs_are_greedy_and_every_rank_gets_whole_ones(costs, per_step, last_batch):
    order = Order("train", 1, True, len(costs))
    packing, in_order = (
        Packing(order, np.array(costs), 12, per_step, last_batch),
        order.ids_at(2, np.arange(len(costs))),
    )
    greedy, load = [0], 0
    for position, sample in enumerate(in_order):
        if (load := load + costs[sample]) > 12:
            greedy, load = [*greedy, position], costs[sample]
    starts = packing.starts(2).tolist()
    if last_batch:
        assert (
            starts == [*greedy, len(costs)][: len(greedy) // per_step * per_step + 1 if last_batch == "drop" else None]
        )
    else:
        assert set(starts) >= {*greedy, len(costs)}
        assert (len(starts) - 1) % per_step == 0 or len(starts) == len(costs) + 1
    if len(steps := PackedSteps(packing, 3).of(2)):
        shares = np.stack([steps.shares(steps.edges(0, 99), rank) for rank in range(3)], axis=-1).reshape(2, -1)
        assert [*shares[0], steps.end] == [0, *shares[1].cumsum()]
        assert set(shares[0]) <= set(starts)
        assert shares[1].all() or last_batch == "short" or len(starts) == len(costs) + 1


def test_a_budget_bounds_each_batch_and_refuses_a_larger_sample(tmp_path):
    reader = forms.graphs(tmp_path).reader | {"batch_budget": {"field": "pos", "max": 11, "packs_per_step": 1}}
    with hpcreader.open(made.config(reader)) as data:
        for _ in range(2):
            count, batches = len(data["train"]), list(data["train"])
            assert [batch.step for batch in batches] == list(range(count))
            assert max(len(batch["pos"]) for batch in batches) == 11
            assert sorted(i for batch in batches for i in batch.ids.tolist()) == list(range(41))
    with h5py.File(tmp_path / "molecules.h5", "a") as file:
        del file["m007/pos"]
        file["m007/pos"] = np.zeros((12, 3), np.float32)
    with pytest.raises(hpcreader.DataError, match=r'molecules\.h5:m007" has 12 rows'):
        hpcreader.open(made.config(reader))
    assert len(epochs_of(made.config(reader | {"exclude": ["molecules.h5:m007"]}), 1)[0]) == 40


def test_large_groups_follow_the_specification_too():
    sampler = Chains(np.array([300, 5000, 9]), np.array([700, 200, 100]), None, key(1, "chain", "train", 0))
    expected = chained([range(300), range(300, 5300), range(5300, 5309)], [7, 2, 1], 1000, 1, 31)
    ids, keys = Order("train", 1, True, 1000, None, sampler, 5309).keys_at(31, np.arange(1000))
    assert list(zip(ids.tolist(), (keys // 5309).tolist(), strict=True)) == expected
