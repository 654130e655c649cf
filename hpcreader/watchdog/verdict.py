"""Whether a rank that has left a reader has let the others down, or has only finished before them."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from hpcreader.watchdog.passes import UNKNOWN


class Doing(IntEnum):
    """What a rank's script is doing."""

    WORK = 0
    BACKWARD = 1  # a backward pass under torch.distributed, which may be waiting for the others' gradients
    WAIT = 2  # a call that waits for other ranks
    CLOSE = 3  # this reader's `close`, which waits for all of them
    EXITED = 4


class Standing(NamedTuple):
    """What each rank tells the others about itself. It is all numbers, and all zeros at the start."""

    doing: int = Doing.WORK
    still_for: float = 0.0  # seconds in one call of the script, with no new batch
    closing: bool = False  # it has begun to close the reader, perhaps in the background
    in_pass: bool = False
    role: int = 0  # the one that moved last
    epochs: float = 0.0  # done in that role, with a fraction in mid-epoch
    idle_for: float = 0.0  # seconds since it moved
    calls: int = 0  # the collective calls that its script has begun, which it tells once it stands still


@dataclass(frozen=True)
class Leaver:
    """A rank that has left the reader, and can do nothing more until the others follow."""

    seconds: float  # since it was last able to do anything
    epochs: tuple[float, ...]  # done in each role
    exited: bool  # otherwise it waits in one of the reader's collective calls
    failed: bool = False
    calls: int = UNKNOWN

    def stopped_short_of(self, other: Standing) -> bool:
        """Whether the other rank is in a pass that this one should have shared, unlike a validation on rank 0 alone.

        If this rank has skipped steps, the other is behind it, but has begun a collective call that it never made.
        """
        mine = self.epochs[int(other.role)]
        ahead = other.epochs >= mine and (mine > 0 or not any(self.epochs))
        return bool(other.in_pass) and (ahead or UNKNOWN < self.calls < other.calls)

    def is_left_behind_by(self, other: Standing) -> bool:
        """The next epoch proves nothing: all may have broken off together, and rank 0 may make one more pass."""
        mine = self.epochs[int(other.role)]
        return mine % 1 > 0 and (mine < other.epochs < int(mine) + 1 or other.epochs > int(mine) + 2)


def harm_done(
    leaver: Leaver, others: Mapping[int, Standing], some_out_of_sight: bool, grace: float, patience: float
) -> str | None:
    """Say why the job must end, if it must. `others` has the ranks that are in sight.

    What is certain ends the job after `grace` seconds. What a healthy job could also show takes `patience` seconds.
    """
    if leaver.seconds <= grace:
        return None
    if not leaver.exited and all(other.closing for other in others.values()):  # so `close` is about to return
        return None
    rest = {rank: other for rank, other in others.items() if other.doing < Doing.CLOSE}
    if leaver.failed and (rest or some_out_of_sight):
        return "and the other ranks did not follow"
    if not rest:
        in_mid_epoch = any(epochs % 1 for epochs in leaver.epochs)
        overdue = some_out_of_sight and leaver.exited and in_mid_epoch and leaver.seconds > patience
        return f"in mid-epoch, and the other ranks did not follow within {patience:g} s" if overdue else None

    def waits(other: Standing) -> bool:
        in_backward = other.doing == Doing.BACKWARD and leaver.stopped_short_of(other)
        return other.still_for > grace and (other.doing == Doing.WAIT or in_backward)

    def is_stuck(other: Standing) -> bool:
        """It may wait where that cannot be seen: for its GPU, in another library, or by polling."""
        overdue = leaver.exited and min(other.still_for, leaver.seconds) > patience
        return waits(other) or (overdue and leaver.stopped_short_of(other))

    # One rank that works may be what the others are waiting for, so it takes all of them.
    if some_out_of_sight and not leaver.exited and leaver.seconds <= patience:
        return None
    if all(map(waits, rest.values())):
        return f"while rank {min(rest)} waits for it in a collective call"
    if all(map(is_stuck, rest.values())):
        return f"while rank {min(rest)} has stood still inside a pass for {patience:g} s"
    for other in rest.values():
        if leaver.exited and leaver.is_left_behind_by(other) and leaver.seconds - other.idle_for > grace:
            return "in mid-epoch, while other ranks go on reading"
    return None
