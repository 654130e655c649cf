"""Which passes of two ranks fit together. Scripts are acted out on real cursors, with a clock that they move."""

import random

import pytest

from hpcreader.feed.cursor import Cursor
from hpcreader.order.steps import Steps
from hpcreader.watchdog.passes import History, RoleHistory, fault_in_the_end, fault_so_far

STEPS = Steps(40, 4, 2)
EPOCHS, WHOLE = "different epochs", "whole()"


class Script:
    """One rank's. `moments` has its history after each thing that it did."""

    def __init__(self, rank):
        self.rank, self.calls, self.moments = rank, 0, []
        self.cursors = {"train": Cursor(STEPS), "validate": Cursor(STEPS)}
        for cursor in self.cursors.values():
            cursor.clock = lambda: self.calls
        self.set_epoch, self.load = self.cursors["train"].set_epoch, self.cursors["train"].load
        self.note()

    def read(self, steps=None, in_step=False, role="train"):
        cursor = self.cursors[role]
        this = cursor.begin()
        for number, stop in enumerate(range(this.stop + 4, this.end + 1, 4), 1):
            cursor.advance(stop) if number > 1 else cursor.open(this, stop)
            self.calls += in_step
            self.note()
            if number == steps:
                break
            if number == 1:
                cursor.count(this, stop)
        cursor.leave(this)

    def barrier(self):
        self.calls += 1

    def note(self):
        roles = tuple(RoleHistory(name, name == "train", *each.history()) for name, each in self.cursors.items())
        self.moments.append(History(self.rank, self.rank, roles))


def verdicts(before, each_epoch, epochs=lambda rank: 3, ranks=2):
    """The faults that any two moments show, and the fault in the end."""
    scripts = [Script(rank) for rank in range(ranks)]
    for script in scripts:
        before(script)
        for epoch in range(epochs(script.rank)):
            each_epoch(script, epoch)
    first, second = (list(dict.fromkeys(script.moments)) for script in scripts[:2])
    so_far = {fault_so_far(*pair) for one in first for other in second for pair in ((one, other), (other, one))}
    return "\n".join(so_far - {None}), fault_in_the_end([script.moments[-1] for script in scripts]) or ""


def nothing(script):
    pass


def extra(steps):
    return lambda script: script.rank == 0 and script.read(steps)


def ddp(script, epoch):
    script.read(in_step=True)


def free(script, epoch):
    script.read()


def averaged(script, epoch):
    script.read(), script.barrier()


def numbered(loop, number=lambda rank, epoch: epoch):
    return lambda script, epoch: (script.set_epoch(number(script.rank, epoch)), loop(script, epoch))


def validating(on, steps=None):
    def each_epoch(script, epoch):
        script.read(in_step=True)
        if on(script.rank, epoch):
            script.read(steps, role="validate")
        script.barrier()

    return each_epoch


def taking_turns(script):
    for turn in (0, 0, 1, 1):
        script.rank == turn and script.read(role="validate"), script.barrier()


FAULTS = {  # with whether the fault shows before the end
    "two batches more, in step": (extra(2), ddp, EPOCHS, True),
    "an epoch more, in step": (extra(None), ddp, EPOCHS, True),
    "an epoch more, and a call an epoch": (extra(None), lambda s, e: [averaged(s, e) for _ in "ab"], EPOCHS, True),
    "two batches more, and no calls": (extra(2), free, EPOCHS, False),
    "another number, in step": (nothing, numbered(ddp, lambda rank, epoch: epoch + rank), EPOCHS, True),
    "another number, and no calls": (nothing, numbered(free, lambda rank, epoch: epoch + rank), EPOCHS, True),
    "always epoch 0": (nothing, numbered(free, lambda rank, epoch: epoch * rank), EPOCHS, False),
    "a state on one rank": (lambda s: s.rank and s.load(0, 20), free, "epoch 0 from sample 20", True),
    "two states, in step": (lambda s: s.load(5, 8 + 8 * s.rank), ddp, "from sample 16", True),
    "rank 0 validates": (nothing, validating(lambda rank, epoch: rank == 0), WHOLE, True),
    "rank 1 validates once": (nothing, validating(lambda rank, epoch: (rank, epoch) == (1, 2)), WHOLE, False),
    "after a look on all": (lambda s: s.read(1, role="validate"), validating(lambda rank, _: rank), WHOLE, True),
}
HEALTHY = {
    "in step": (nothing, ddp),
    "a look on one rank": (extra(1), ddp),
    "many looks on one rank": (lambda s: [extra(1)(s) for _ in range(5)], ddp),
    "an extra pass that set_epoch undoes": (extra(3), numbered(ddp)),
    "an extra epoch, then epochs from 1": (extra(None), numbered(ddp, lambda rank, epoch: epoch + 1)),
    "an extra epoch, then a state": (lambda s: (extra(None)(s), s.load(4, 8)), ddp),
    "an aside in each epoch": (nothing, lambda s, e: (numbered(ddp)(s, e), s.set_epoch(99), extra(None)(s))),
    "different breaks": (nothing, lambda s, e: (s.read(2 + 9 * ((s.rank + e) % 2)), s.barrier())),
    "a break at the first batch": (nothing, numbered(lambda s, e: s.read(1 if s.rank == e else None))),
    "different numbers of epochs": (nothing, numbered(free, lambda rank, epoch: 2 * epoch), lambda rank: 1 + 3 * rank),
    "one rank is an epoch late": (lambda s: s.rank and s.barrier(), averaged, lambda rank: 2),
    "ranks validate in turn": (taking_turns, ddp),
    "ranks validate after different epochs": (nothing, validating(lambda rank, epoch: epoch == 2 * rank)),
    "rank 0 draws some pictures": (nothing, validating(lambda rank, epoch: rank == 0, steps=3)),
    "and all validate too": (nothing, lambda s, e: [validating(lambda r, _, k=k: r <= k)(s, e) for k in (0, 1)]),
}


@pytest.mark.parametrize("name", FAULTS)
def test_faults(name):
    before, each_epoch, words, early = FAULTS[name]
    so_far, in_the_end = verdicts(before, each_epoch)
    assert words in in_the_end
    assert words in so_far if early else not so_far


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_jobs(name):
    assert verdicts(*HEALTHY[name]) == ("", "")


def test_a_rank_of_each_node_may_not_validate_either():
    assert "rank 1 never read it" in verdicts(nothing, validating(lambda rank, _: rank % 2 == 0), ranks=4)[1]


@pytest.mark.parametrize("seed", range(20))
def test_ranks_that_break_and_stop_where_they_like_are_healthy(seed):
    rng = random.Random(seed)
    assert verdicts(nothing, lambda s, e: s.read(rng.randint(2, 9)), lambda rank: rng.randint(1, 5), 3) == ("", "")
