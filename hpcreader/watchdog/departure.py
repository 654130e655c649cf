"""Telling the other ranks how this one stands in a reader, and judging what its leaving does to them."""

from collections.abc import Callable
from typing import NamedTuple

from hpcreader.comm.cluster import Cluster
from hpcreader.watchdog.exit_status import exit_status
from hpcreader.watchdog.heartbeat import Heartbeat
from hpcreader.watchdog.passes import UNKNOWN
from hpcreader.watchdog.script import Script, in_own_call
from hpcreader.watchdog.verdict import Doing, Leaver, Standing, harm_done

GRACE = 5.0  # seconds for which ranks may lag behind one that has left


class Progress(NamedTuple):
    epochs: tuple[float, ...]  # done in each role, with a fraction in mid-epoch
    in_pass: bool = False


class Departure:
    """This is a check for the watchdog. Its owner sets the public attributes as the rank leaves."""

    def __init__(
        self,
        cluster: Cluster,
        heartbeat: Heartbeat,
        timeout: float,
        progress: Callable[[], Progress],
        calls: Callable[[], int],
    ) -> None:
        self.how: str | None = None  # set once this rank has left the reader
        self.closing = self.in_close = self.exited = False
        self._rank, self._heartbeat, self._progress, self._script = cluster.rank, heartbeat, progress, Script(cluster)
        self._calls, self._patience = calls, max(timeout, 4 * GRACE)
        self._epochs, self._role = progress().epochs, 0
        self._idle_for = self._held_for = self._harm_for = 0.0

    def __call__(self, elapsed: float) -> str | None:
        status = exit_status()  # known before the exit handlers run, which a thread of the script may keep waiting
        exited = self.exited or status != 0
        self._heartbeat.tell(self._standing(elapsed, exited), urgent=exited or self.how is not None)
        held = exited or (self.how is not None and in_own_call())
        self._held_for = self._held_for + elapsed if held else 0
        if self._held_for <= GRACE:
            return None
        leaver = Leaver(self._held_for, self._epochs, exited, failed=status != 0, calls=self._calls())
        others = standings(self._heartbeat)
        harm = harm_done(leaver, others, self._heartbeat.some_out_of_sight, GRACE, self._patience)
        self._harm_for = self._harm_for + elapsed if harm else 0
        if not status and self._harm_for <= GRACE / 2 and any(other.doing == Doing.WAIT for other in others.values()):
            return None  # news differs in age: a wait may have been ended by a rank that is already known to be done
        who = f"rank {self._rank} {self.how or 'exited'}"
        return harm and f"{who}{f' (exit status {status})' if status else ''}, {harm}"

    def some_are_not_closing(self) -> bool:
        return any(not other.closing and other.doing != Doing.EXITED for other in standings(self._heartbeat).values())

    def _standing(self, elapsed: float, exited: bool) -> Standing:
        epochs, in_pass = self._progress()
        moved = [role for role, before in enumerate(self._epochs) if epochs[role] != before]
        self._epochs = epochs
        self._role, self._idle_for = (moved[0], 0) if moved else (self._role, self._idle_for + elapsed)
        doing, still_for = self._script.look(elapsed, bool(moved))
        doing = Doing.EXITED if exited else Doing.CLOSE if self.in_close else doing
        calls = self._calls() if in_pass and still_for > GRACE else UNKNOWN
        return Standing(doing, still_for, self.closing, in_pass, self._role, epochs[self._role], self._idle_for, calls)


def standings(heartbeat: Heartbeat) -> dict[int, Standing]:
    return {rank: Standing._make(news) for rank, news in heartbeat.news().items()}


def all_others_wait(heartbeat: Heartbeat, blocked_for: float) -> bool:
    """Whether every other rank has waited beyond the grace, by news from after this one came to be blocked."""
    if heartbeat.some_out_of_sight or blocked_for <= GRACE + heartbeat.delay:
        return False
    return all(other.doing == Doing.WAIT and other.still_for > GRACE for other in standings(heartbeat).values())


def longest_wait(heartbeat: Heartbeat) -> float | None:
    """Return the most seconds that another rank has now been waiting in one call, or None if no rank is in sight."""
    return max((other.still_for * (other.doing == Doing.WAIT) for other in standings(heartbeat).values()), default=None)
