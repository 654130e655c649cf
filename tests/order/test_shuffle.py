"""The shuffle, held to the standard of Fisher-Yates.

Each check gives a p-value that is uniform under a true shuffle. NumPy's Fisher-Yates goes through the same checks, to
show that they are fair, and so do some plausible bad shuffles, to show that they bite.
"""

from math import factorial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hpcreader.order import Order, Permutation, permutation
from hpcreader.order.permutation import SORT_UP_TO

SIZES = [2, 3, 4, 5, 7, 16, 100, 1000, SORT_UP_TO, SORT_UP_TO + 1, 2**15 - 1, 2**15, 50_000]
UNLIKELY = 1e-5


def ours(size, number):
    """Neighbouring numbers differ in just the seed or just the epoch, and sums of the two recur."""
    seed, epoch = (number // 2) % 8, (number + 1) // 2
    return Order("train", seed, True, size).ids_at(epoch, np.arange(size))


def fisher_yates(size, number):
    return np.random.RandomState(number).permutation(size)


def shuffles(make, size):
    return np.stack([make(size, number).astype(np.int32) for number in range(min(1500, 2_000_000 // size))])


def two_sided(statistic, distribution):
    return 2 * min(distribution.cdf(statistic), distribution.sf(statistic))


def mean_is(values, mean, variance):
    return two_sided((np.mean(values) - mean) / np.sqrt(variance / np.size(values)), stats.norm)


def independent(rows, columns):
    """Of two labellings of a shuffle's positions, whose margins are the same in every shuffle."""
    rows, columns = np.broadcast_arrays(rows, columns)
    height, width, size = rows.max() + 1, columns.max() + 1, rows.shape[1]
    table = np.bincount((rows * width + columns).ravel(), minlength=height * width).reshape(height, width)
    statistic = stats.chi2_contingency(table, correction=False).statistic * (size - 1) / size
    return two_sided(statistic, stats.chi2((height - 1) * (width - 1)))


def position(orders):
    size = orders.shape[1]
    bins, places = min(size, 32), np.arange(size)
    coarse, fine = (lambda x: x * bins // size), (lambda x: x % bins)
    return min(independent(a(places), b(orders)) for a in (coarse, fine) for b in (coarse, fine))


def neighbours(orders):
    """The gap between the ids at two positions, also where those share a row or a column of the Feistel grid."""
    size = orders.shape[1]
    found = [1.0]
    for lag in (lag for lag in (1, 2, 64, 128, 256) if lag < size > 2):
        gaps = (orders[:, lag:] - orders[:, :-lag]) % size
        found.append(stats.chisquare(np.bincount(gaps.ravel(), minlength=size)[1:]).pvalue)
    return min(found)


def class_mix(orders):
    """How many of a batch come from each class of a class-sorted list: hypergeometric."""
    size = orders.shape[1]
    batch, classes = min(64, size // 2), min(10, size)
    batches = (orders[:, : size // batch * batch] * classes // size).reshape(len(orders), -1, batch)
    members = np.bincount(np.arange(size) * classes // size)
    mean = batch * members / size
    variance = mean * (1 - members / size) * (size - batch) / (size - 1)
    counts = np.stack([(batches == label).sum(axis=2) for label in range(classes)], axis=2)
    spreads = ((counts - mean) ** 2 / variance).mean(axis=(1, 2))
    return stats.ttest_1samp(spreads, 1).pvalue if spreads.std() > 1e-9 else float(np.isclose(spreads[0], 1))


def independence(orders):
    """Of each shuffle from the one before: a sample's two positions, and how many positions keep their sample."""
    size = orders.shape[1]
    places = np.argsort(orders, axis=1) * min(size, 16) // size
    return min(independent(places[:-1], places[1:]), mean_is((orders[1:] == orders[:-1]).sum(axis=1), 1, 1))


def ascents(orders):
    size = orders.shape[1]
    return mean_is((np.diff(orders) > 0).sum(axis=1), (size - 1) / 2, (size + 1) / 12)


CHECKS = [position, neighbours, class_mix, independence, ascents]


def failures(make, size):
    orders = shuffles(make, size)
    return [check.__name__ for check in CHECKS if not check(orders) > UNLIKELY]


@pytest.mark.parametrize("size", SIZES)
def test_it_passes_what_fisher_yates_passes(size):
    assert failures(ours, size) == []


@pytest.mark.parametrize("size", [2, 3, 7, 1000, SORT_UP_TO + 1])
def test_the_checks_are_fair_to_fisher_yates(size):
    assert failures(fisher_yates, size) == []


def within_blocks(size, number):
    random = np.random.RandomState(number)
    return np.concatenate([random.permutation(block) for block in random.permutation(np.arange(size).reshape(10, -1))])


def rotated(size, number):
    return np.roll(fisher_yates(size, 0), np.random.RandomState(number).randint(size))


def seed_plus_epoch(size, number):
    return fisher_yates(size, number // 2)


@pytest.mark.parametrize(
    ("make", "check"), [(within_blocks, "class_mix"), (rotated, "neighbours"), (seed_plus_epoch, "independence")]
)
def test_the_checks_catch_a_bad_shuffle(make, check):
    assert check in failures(make, 5000)


def test_the_checks_catch_a_network_of_too_few_rounds(monkeypatch):
    monkeypatch.setattr(permutation, "ROUND_PAIRS", 1)
    assert failures(ours, SORT_UP_TO + 1)


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_every_order_of_a_small_list_is_as_likely(size):
    _, counts = np.unique([ours(size, number) for number in range(3000)], axis=0, return_counts=True)
    assert len(counts) == factorial(size)
    assert stats.chisquare(counts).pvalue > UNLIKELY


def test_an_imagenet_sized_list_is_mixed():
    orders = np.stack([ours(1_281_167, number) for number in range(2)])
    assert min(check(orders) for check in (position, independence, ascents)) > UNLIKELY
    assert np.array_equal(np.sort(orders[0]), np.arange(1_281_167))


def test_seed_epoch_and_role_each_give_an_order_of_their_own():
    keys = [(role, seed, epoch) for role in ("train", "test") for seed in (0, 1, 11, 2**32) for epoch in (0, 1, 11)]
    orders = {tuple(Order(role, seed, True, 50).ids_at(epoch, np.arange(50))) for role, seed, epoch in keys}
    assert len(orders) == len(keys)


def test_draws_are_uniform_and_unrelated():
    order, ids = Order("train", 0, True, 20_000), np.arange(20_000)
    draws = np.hstack([*order.draws(0, ids, [2, 1]), *order.draws(1, ids, [1]), order.clip_draws(0, ids)[:, None]])
    draws = np.hstack([draws, np.roll(draws, 1, axis=0)])  # with the next sample's
    assert min(stats.kstest(column, "uniform").pvalue for column in draws.T) > UNLIKELY
    assert np.abs(np.corrcoef(draws.T) - np.eye(10)).max() < 4.5 / np.sqrt(len(ids))


@given(st.integers(1, 70_000) | st.sampled_from(SIZES), st.integers(0, 2**64 - 1))
def test_it_is_a_permutation_with_an_inverse(size, key):
    shuffle = Permutation(size, key)
    values = shuffle(np.arange(size))
    assert np.array_equal(shuffle.inverse(values), np.arange(size))
    assert values.min() == 0 and values.max() == size - 1


def test_a_list_past_32_bits_needs_no_array_of_it():
    shuffle, positions = Permutation(5 * 10**9, 1), np.arange(5 * 10**9 - 10_000, 5 * 10**9)
    values = shuffle(positions)
    assert np.array_equal(shuffle.inverse(values), positions)
    assert stats.kstest(values / shuffle.size, "uniform").pvalue > UNLIKELY
