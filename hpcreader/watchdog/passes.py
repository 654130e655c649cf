"""Whether the passes that two ranks have made over their roles fit together.

Ranks may lag, break off, and stop after different numbers of epochs, so the epoch that each is in proves nothing. What
orders their passes against each other is the script's own collective calls, which all ranks count alike.
"""

from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

UNKNOWN = -1  # a count of collective calls
SAME_PASSES = (
    "so some samples come twice and others never. Every rank must make the same passes, call set_epoch with the same "
    "number and load the same state. To read on one rank, use role.whole(), or next(iter(role)) for a single batch"
)


class Placed(IntEnum):
    """What chose the start of a pass. A stronger choice overrides the passes before it."""

    NOT = 0
    BY_EPOCH = 1
    BY_STATE = 2


class Pass(NamedTuple):
    epoch: int
    start: int
    complete: bool = True
    placed: Placed = Placed.NOT
    unvisited: int = 0  # the first epoch that the rank had not yet come to
    began: int = UNKNOWN  # the script's collective calls before the first batch
    reached: int = UNKNOWN  # and before a later one

    @property
    def place(self) -> tuple[int, int]:
        return self.epoch, self.start

    def __str__(self) -> str:
        return f"epoch {self.epoch}" + f" from sample {self.start}" * bool(self.start)


class RoleHistory(NamedTuple):
    name: str
    epochs_differ: bool  # otherwise any pass over it is as good as another
    looks: int
    passes: tuple[Pass, ...]


class History(NamedTuple):
    rank: int
    replica: int
    roles: tuple[RoleHistory, ...]


Parting = tuple[Pass, Pass] | None


def fault_so_far(mine: History, theirs: History) -> str | None:
    """Say what is wrong already, whatever the ranks do next."""
    return _on_other_epochs(mine, theirs, final=False) or _keeps_reading_alone(mine, theirs)


def fault_in_the_end(histories: Sequence[History]) -> str | None:
    """Judge all the ranks, once they have stopped reading. Those that did the same should share their `roles`."""
    distinct = list({id(history.roles): history for history in reversed(histories)}.values())[::-1]
    for number in range(len(histories[0].roles)):
        readers = [each._replace(roles=(each.roles[number],)) for each in distinct if each.roles[number].passes]
        for other in readers[1:]:
            if fault := _on_other_epochs(readers[0], other, final=True):
                return fault
        if fault := _read_alone(histories, number):
            return fault
    return None


def _on_other_epochs(mine: History, theirs: History, final: bool) -> str | None:
    for role, other in zip(mine.roles, theirs.roles, strict=True):
        if not role.epochs_differ:
            continue
        for one, another, first, second in ((mine, theirs, role, other), (theirs, mine, other, role)):
            if parting := (
                _met_on_other_epochs(first.passes, second.passes, final)
                or _jumped_over(first.passes, second.passes, final)
                or (_ran_other_epochs(first, second) if final else None)
            ):
                return (
                    f'the ranks read different epochs of "{role.name}": rank {one.rank} read {parting[0]} where '
                    f"rank {another.rank} read {parting[1]}, {SAME_PASSES}"
                )
    return None


def _met_on_other_epochs(mine: Sequence[Pass], theirs: Sequence[Pass], final: bool) -> Parting:
    """Between the same two collective calls, the ranks began different passes."""
    ours, others, apart = _by_call(mine), _by_call(theirs), []
    for call in sorted(ours.keys() & others.keys()):
        one, another = ours[call][-1], others[call][-1]
        if one.began != call or another.began != call:
            continue
        if one.place != another.place and min(one.reached, another.reached) > call:  # and went on in step
            return one, another
        over = final or min(max(ours), max(others)) > call
        if over and {each.place for each in ours[call]}.isdisjoint(each.place for each in others[call]):
            apart.append((one, another))
    # Once may be a rank that is late, and catches up.
    return apart[0] if len(apart) > 1 or (apart and final and len(mine) != len(theirs)) else None


def _by_call(passes: Sequence[Pass]) -> dict[int, list[Pass]]:
    groups = defaultdict(list)
    for each in passes:
        for call in {each.began, each.reached} - {UNKNOWN}:
            groups[call].append(each)
    return groups


def _jumped_over(mine: Sequence[Pass], theirs: Sequence[Pass], final: bool) -> Parting:
    """This rank was put beyond a pass that the other has made. A rank's latest pass may yet prove to be an aside."""
    settled = slice(None if final else -1)
    jumps = [each for each in mine[settled] if (each.unvisited, 0) < each.place <= mine[-1].place]
    made = {each.place for each in mine}
    passed: list[Pass] = []
    for each in theirs:
        while passed and passed[-1].placed < each.placed:
            passed.pop()
        if each.epoch + 1 >= each.unvisited:  # it is no return to an old epoch
            passed.append(each)
    missed = [each for each in passed if each.place not in made and (final or each is not theirs[-1])]
    pairs = ((jump, each) for each in missed for jump in jumps if (jump.unvisited, 0) <= each.place < jump.place)
    return next(pairs, None)


def _ran_other_epochs(mine: RoleHistory, theirs: RoleHistory) -> Parting:
    """The ranks ran as many epochs to the end, but not the same ones, and the other rank broke off none."""
    complete = [each for each in mine.passes if each.complete]
    looks_are_breaks = theirs.looks and len(complete) == len(mine.passes)
    if looks_are_breaks or [each.complete for each in theirs.passes] != [True] * len(complete):
        return None
    return next((pair for pair in zip(complete, theirs.passes, strict=True) if pair[0].place != pair[1].place), None)


def _keeps_reading_alone(mine: History, theirs: History) -> str | None:
    """One lone pass may be a turn that each rank takes. Two, with training between them that all shared, are not."""
    their_calls = max((each.reached for role in theirs.roles for each in role.passes), default=UNKNOWN)
    for role, other in zip(mine.roles, theirs.roles, strict=True):
        if mine.replica == theirs.replica or _has_read(other, role):
            continue
        calls = [each.reached for each in role.passes if each.complete and UNKNOWN < each.reached < their_calls]
        between = {each.reached for another in mine.roles if another is not role for each in another.passes}
        if any(first < call <= second for first, second in pairwise(calls[:3]) for call in between):
            return _use_whole(role, mine, theirs)
    return None


def _read_alone(histories: Sequence[History], number: int) -> str | None:
    finisher = next((one for one in histories if any(each.complete for each in one.roles[number].passes)), None)
    if finisher is None:
        return None
    role = finisher.roles[number]
    readers = {each.replica for each in histories if _has_read(each.roles[number], role)}
    idle = next((each for each in histories if each.replica not in readers), None)
    # Where several replicas trained, one that did not has only stopped before the others.
    return _use_whole(role, finisher, idle) if idle and (len(readers) == 1 or role.name != "train") else None


def _has_read(role: RoleHistory, finished: RoleHistory) -> bool:
    """A first batch counts, unless it is a look that the rank which finished the role took too."""
    return bool(role.passes) or role.looks > finished.looks


def _use_whole(role: RoleHistory, reader: History, idle: History) -> str:
    return (
        f'rank {reader.rank} read "{role.name}" to the end, but rank {idle.rank} never read it, so rank {reader.rank} '
        f'saw only its own share. To read all of it on one rank, loop over data["{role.name}"].whole(). Otherwise '
        "read it on every rank"
    )
