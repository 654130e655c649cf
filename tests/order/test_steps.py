"""Steps and plans, against numpy.array_split."""

from itertools import pairwise, takewhile

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hpcreader.core.errors import ConfigError
from hpcreader.job.roles import check_steps
from hpcreader.order import Order, Planner, Steps

rules = st.sampled_from([None, "short", "drop", "pad", "join"])
cuts = st.builds(
    lambda n, batch, ranks, rule: Steps(
        n, batch, ranks, None if rule == "join" else rule, rule == "join" and n % batch > 0
    ),
    st.integers(1, 60),
    st.integers(1, 20),
    st.integers(1, 7),
    rules,
).filter(len)


def plain_steps(steps):
    """Each step's positions."""
    size, batch = steps.samples, steps.batch_size
    whole = [list(range(first, first + batch)) for first in range(0, size, batch)]
    if steps.last_batch == "drop":
        return [step for step in whole if step[-1] < size]
    if steps.joins_last:
        whole[-2:] = [whole[-2] + whole[-1]]
    return whole if steps.last_batch == "pad" else [[p for p in step if p < size] for step in whole]


@given(cuts)
def test_steps_and_shares_are_array_splits(steps):
    expected, edges = plain_steps(steps), steps.edges(0, 99)
    assert [list(range(a, b)) for a, b in pairwise(edges)] == expected
    assert (len(steps), steps.last_size, steps.end) == (len(expected), len(expected[-1]), expected[-1][-1] + 1)
    for rank in range(steps.ranks):
        for number, (first, length) in enumerate(zip(*steps.shares(edges, rank), strict=True)):
            share = np.array_split(expected[number], steps.ranks)[rank]
            assert list(range(first, first + length)) == share.tolist()
            assert [part.tolist() for part in steps.place(share)] == [[number] * length, [rank] * length]


@given(cuts, st.data())
def test_a_start_inside_a_step_goes_on_from_there_and_leaves_no_rank_out(steps, data):
    start = data.draw(st.integers(0, steps.end - 1))
    edges = steps.edges(start, 99)
    assert (edges[0], edges[-1]) == (start, steps.end)
    assert not (edges[1:-1] % steps.batch_size).any()
    assert edges[1] - start >= min(steps.ranks, steps.batch_size, steps.end - start)
    assert edges[1] - start < steps.batch_size * (1 + steps.joins_last) + steps.ranks


@settings(max_examples=150)
@given(cuts, st.sets(st.integers(0, 59), max_size=12), st.integers(1, 5), st.booleans())
@example(Steps(3, 8, 4, "pad"), {0, 1}, 1, False)
def test_fetches_give_each_rank_its_share_less_the_holes(steps, damaged, window, shuffle):
    selected = np.arange(steps.samples) * 2
    order = Order("train", 5, shuffle, steps.samples, selected)
    skipped = [2 * place for place in sorted(damaged) if place < steps.samples][: steps.samples - 1]
    epoch = order.ids_at(3, np.arange(steps.samples)).tolist()
    stand_in = next(sample for sample in epoch if sample not in skipped)

    def expected(positions):
        found = [(epoch[p % steps.samples], p < steps.samples) for p in positions]
        if steps.last_batch == "pad":
            return [(stand_in, False) if sample in skipped else (sample, valid) for sample, valid in found]
        return [pair for pair in found if pair[0] not in skipped]

    digest = 0
    for rank in range(steps.ranks):
        planner, got, sizes, own = Planner(order, steps, rank, np.array(skipped, np.int64)), [], [], 0
        for run in takewhile(lambda run: run.epoch == 3, planner.fetches(3, 0, window)):
            valid = [True] * len(run.ids) if run.valid is None else run.valid.tolist()
            for first, last, _, _, size, term in run.steps:
                got.append(list(zip(run.ids.tolist(), valid, strict=True))[first:last])
                sizes, own = [*sizes, size], own + term
        assert got == [expected(np.array_split(step, steps.ranks)[rank].tolist()) for step in plain_steps(steps)]
        assert sizes == [sum(valid for _, valid in expected(step)) for step in plain_steps(steps)]
        digest += own
    assert (own + planner.others_digest(3, 0, steps.end) - digest) % 2**64 == 0


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        (Steps(9, 4, 2), r'step of 1 samples.*"drop".*"pad".*"short"'),
        (Steps(3, 4, 1, "drop"), "leaves no step"),
        *[(Steps(8, 2, 3, rule), "batches of 2 samples.*3 ranks") for rule in (None, "drop", "pad")],
    ],
)
def test_a_rank_left_with_nothing_must_be_asked_for(steps, said):
    with pytest.raises(ConfigError, match=said):
        check_steps("train", steps)
    check_steps("train", Steps(steps.samples, steps.batch_size, steps.ranks, "short"))
