"""Whether a rank that exits without closing has let the others down, or has only finished before them."""

import dis
import re
import sys
import threading
from collections.abc import Callable
from functools import lru_cache
from types import CodeType

import numpy as np

from hpcreader.watchdog.heartbeat import Heartbeat

GRACE = 5.0  # seconds

#: The calls of mpi4py, torch.distributed and CUDA in which a rank waits for others.
WAITING_CALL = re.compile(
    r"(all_?)?(reduce|gather|scatter|to_?all)(_scatter)?(_block|[vw])?|(ex)?scan|barrier|b(road)?cast"
    r"|(send)?recv|wait(all|any|some)?|(_cuda_)?synchronize|run_backward|item",
    re.IGNORECASE,
)


class Departure:
    """A check for the watchdog. `progress` gives the epochs done of each role, with a fraction in mid-pass.

    Every rank tells how long its script has stood in one call that waits for others, and its progress.
    """

    def __init__(self, rank: int, heartbeat: Heartbeat, progress: Callable[[], list[float]]) -> None:
        self.how: str | None = None  # set once this rank is on its way out
        self.failed = False
        self._rank, self._heartbeat, self._progress = rank, heartbeat, progress
        self._place: object = None
        self._waited = self._gone_for = 0.0
        self._theirs = np.zeros(0)

    def __call__(self, elapsed: float) -> str | None:
        progress = self._progress()
        self._heartbeat.tell([self._waiting_for(elapsed, progress), *progress])
        if self.how is None:
            return None
        self._gone_for += elapsed
        harm = self._harm(progress)
        return f"rank {self._rank} {self.how}, {harm}" if harm and self._gone_for > GRACE else None

    def _harm(self, progress: list[float]) -> str | None:
        waited = longest_wait(self._heartbeat)
        theirs, before = self._heartbeat.news()[:, 1 : 1 + len(progress)], self._theirs
        mine, self._theirs = np.array(progress[: theirs.shape[1]]), theirs
        unfinished = mine % 1 > 0
        if self.failed or (waited is None and unfinished.any()):  # with no rank in sight, expect the worst
            return "and the other ranks did not follow"
        if waited and waited > GRACE:
            return "while another rank waits for it in a collective call"
        if theirs.shape == before.shape and (unfinished & (theirs > mine) & (theirs != before)).any():
            return "in mid-epoch, while other ranks go on reading"
        return None

    def _waiting_for(self, elapsed: float, progress: list[float]) -> float:
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        before, self._place = self._place, frame and (frame.f_code, frame.f_lineno, progress)
        waiting = frame and self._place == before and _waits(frame.f_code, frame.f_lineno)
        self._waited = self._waited + elapsed if waiting else 0
        return self._waited


def longest_wait(heartbeat: Heartbeat) -> float | None:
    """The most seconds that another rank's script has now been waiting in one call; None if no rank is in sight."""
    return max(heartbeat.news()[:, 0].tolist(), default=None)


@lru_cache(256)
def _waits(code: CodeType, line: int) -> bool:
    """A call into C has no frame, so go by the attributes that its line names."""
    return any(
        step.opname in ("LOAD_ATTR", "LOAD_METHOD") and WAITING_CALL.fullmatch(step.argval)
        for step in dis.get_instructions(code)
        if step.positions and step.positions.end_lineno == line
    )
