"""Every way in which two other ranks can stand towards one that has left."""

from itertools import product

import pytest

from hpcreader.watchdog.verdict import Doing, Leaver, Standing, harm_done

GRACE, PATIENCE = 5, 600
TIMES = (1, 10, 1000)  # within the grace, beyond it, and beyond the patience
TRAIN, VALIDATE = range(2)

LEAVERS = [
    Leaver(seconds, (epochs, 0), exited, failed)
    for seconds, epochs, (exited, failed) in product(TIMES, (0, 1, 1.5), [(False, False), (True, False), (True, True)])
]
PLACES = [(TRAIN, epochs) for epochs in (0, 1.25, 1.5, 1.75, 2.5, 3.5)] + [(VALIDATE, 0.5)]
STANDINGS = [
    Standing(doing, still_for, closing or doing >= Doing.CLOSE, in_pass, role, epochs, still_for)
    for doing, still_for, closing, in_pass, (role, epochs) in product(Doing, TIMES, (0, 1), (0, 1), PLACES)
]
WORKING, WAITING, GONE = Standing(), Standing(Doing.WAIT, 10, idle_for=10), Standing(Doing.EXITED, closing=True)


def harm(leaver, *others, out_of_sight=False):
    return harm_done(leaver, dict(enumerate(others)), out_of_sight, GRACE, PATIENCE)


def every_job():
    return product(LEAVERS, STANDINGS, (WORKING, WAITING, GONE))


def test_nothing_ends_within_the_grace():
    assert not any(harm(*job) for job in every_job() if job[0].seconds < GRACE)


def test_nothing_ends_once_all_have_followed():
    followed = [job for job in every_job() if min(job[1].doing, job[2].doing) >= Doing.CLOSE]
    assert followed and not any(harm(*job) for job in followed)


def test_a_failure_ends_the_job_whatever_the_rest_do():
    for leaver, *others in every_job():
        if leaver.failed and leaver.seconds > GRACE and min(other.doing for other in others) < Doing.CLOSE:
            assert "did not follow" in harm(leaver, *others)


def test_a_job_in_which_all_wait_always_ends():
    for leaver, other, third in every_job():
        stuck = other.doing == Doing.WAIT and min(other.still_for, leaver.seconds) > GRACE and third is not WORKING
        if stuck and not other.closing:
            assert harm(leaver, other, third)


def test_while_one_rank_works_only_a_failure_or_lost_samples_end_the_job():
    for leaver, other in product(LEAVERS, STANDINGS):
        if (found := harm(leaver, other, WORKING)) and not leaver.failed:
            assert "go on reading" in found
            assert leaver.exited and leaver.epochs[TRAIN] == 1.5 and other.epochs in (1.75, 3.5)


def test_time_in_the_scripts_own_code_never_counts_against_a_rank_that_closes():
    for leaver, other, third in every_job():
        if not leaver.exited and other.doing == Doing.WORK:
            assert not harm(leaver, other, third)


def test_the_order_of_the_ranks_does_not_matter():
    assert all(bool(harm(leaver, a, b)) == bool(harm(leaver, b, a)) for leaver, a, b in every_job())


def in_pass(epochs, still_for, doing=Doing.WORK, role=TRAIN):
    return Standing(doing, still_for, False, True, role, epochs, still_for)


@pytest.mark.parametrize(
    ("epochs", "other", "words"),
    [
        (1.5, in_pass(1.5, 100), None),  # it saves a checkpoint before it stops too
        (1.5, in_pass(1.5, 1000), "stood still inside a pass"),
        (1.5, in_pass(1.25, 1000), None),  # it is behind, so the step that it is in was shared
        (1.5, Standing(still_for=1000, epochs=1.5, idle_for=1000), None),  # it broke off too
        (1, in_pass(1.25, 1000), "stood still inside a pass"),
        (0, in_pass(0.25, 1000), "stood still inside a pass"),
        (1, in_pass(0.5, 1000, role=VALIDATE), None),
        (1.5, in_pass(1.5, 10, Doing.BACKWARD), "waits for it"),
        (1.5, in_pass(1.5, 1, Doing.BACKWARD), None),
        (1, in_pass(0.5, 10, Doing.BACKWARD, VALIDATE), None),
        (1.5, in_pass(1.75, 1), "go on reading"),
        (1.5, Standing(epochs=1.75, idle_for=1998), None),  # it broke off a little later
        (1.5, in_pass(2.5, 1), None),  # one more pass, alone
        (1.5, in_pass(3.5, 1), "go on reading"),
        (1, in_pass(3.5, 1), None),
    ],
)
def test_a_rank_that_exited_long_ago(epochs, other, words):
    found = harm(Leaver(2000, (epochs, 0), exited=True), other)
    assert words in found if words else found is None


@pytest.mark.parametrize(("mine", "theirs", "ends"), [(8, 9, True), (9, 9, False), (-1, 9, False), (8, -1, False)])
def test_a_rank_that_is_behind_waits_if_it_has_begun_more_collective_calls(mine, theirs, ends):
    for other in in_pass(0.75, 10, Doing.BACKWARD), in_pass(0.75, 1000):
        assert bool(harm(Leaver(2000, (1, 0), exited=True, calls=mine), other._replace(calls=theirs))) == ends


def test_with_no_rank_in_sight_only_a_failure_or_a_long_wait_in_mid_epoch_ends_the_job():
    for leaver in LEAVERS:
        overdue = leaver.exited and leaver.epochs[TRAIN] == 1.5 and leaver.seconds > PATIENCE
        assert bool(harm(leaver, out_of_sight=True)) == (overdue or (leaver.failed and leaver.seconds > GRACE))


def test_a_rank_that_closes_is_patient_while_an_unseen_one_may_be_working():
    assert not harm(Leaver(10, (1, 0), exited=False), WAITING, out_of_sight=True)
    assert harm(Leaver(1000, (1, 0), exited=False), WAITING, out_of_sight=True)
