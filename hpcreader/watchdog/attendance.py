"""The ranks meet at the start of each collective call, and as they exit, so none can wait for one that has gone.

This is the state of the whole process, which lasts from its first reader until it exits.
"""

import atexit
import gc
import os
import time
from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any

from hpcreader.comm import Cluster, join
from hpcreader.comm.abort import FIRST_RANKS_TURN, aborts_at_exit, end_job, end_job_on_error
from hpcreader.comm.channel import Gathering
from hpcreader.comm.group import RankGroup
from hpcreader.comm.waiting import wait_until
from hpcreader.core.log import log
from hpcreader.watchdog import departure
from hpcreader.watchdog.exit_status import exit_status, note_exit_status
from hpcreader.watchdog.script import waiting_for
from hpcreader.watchdog.shutdown import Shutdown, unfinished
from hpcreader.watchdog.watchdog import WARN_AFTER


class Call(IntEnum):
    """What a rank has come to a meeting for."""

    EXIT = 0
    FINALIZE = 1
    OPEN = 2
    INIT_TORCH = 3

    @property
    def words(self) -> str:
        return ("exited", "called MPI.Finalize", "is in hpcreader.open", "is in init_torch_distributed")[self]


_groups: list[RankGroup] = []  # of several ranks
os.register_at_fork(after_in_child=_groups.clear)
_timeout = WARN_AFTER  # the latest reader's stall_timeout


def join_for_opening(comm: Any) -> Cluster:
    """Return the ranks of a new reader, once the readers that all of them have left are gone."""
    if any(not reader.begun for reader in unfinished()):
        gc.collect()  # a reader and its roles refer to each other, so a dropped one could stay for long
    cluster = join(comm, partial(meet, call=Call.OPEN))
    ours = [reader for reader in unfinished() if reader.group is cluster.group]
    with end_job_on_error():
        in_use = set().union(*cluster.gather({reader.number for reader in ours if not reader.begun}))
    for reader in ours:
        if reader.number not in in_use:
            reader.finish()
    return cluster


def close_at_exit(timeout: float) -> None:
    """Call it once a reader is open, with its `stall_timeout`."""
    global _timeout
    _timeout = timeout
    _register()


def meet(group: RankGroup, call: Call) -> None:
    """Wait until every rank has come to the same call. End the job if one has exited, or is in another."""
    if len(group.members) == 1:
        return
    if group not in _groups:
        _groups.append(group)
        _register()
        note_exit_status()
        group.call_at_finalize(_at_finalize)
    late = f"warning: rank {group.rank} {call.words}, and has waited {WARN_AFTER:g} s for the others to call it too"
    warn = partial(log.warning, late) if group.rank <= 1 else None
    with end_job_on_error(), waiting_for(group):  # if this is interrupted, the others would count this rank as present
        _wait(group.connected, WARN_AFTER, warn)
        meeting = group.start_gathering(call, 0)
        _wait(meeting.done, WARN_AFTER, warn)
    _end_job_unless_alike(group, meeting)


def _register() -> None:
    """Handlers run in reverse, and this one must run before those of the libraries that the readers use."""
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)


def _at_exit() -> None:
    _leave(Call.EXIT, unfinished())


def _at_finalize() -> None:
    _leave(Call.FINALIZE, [reader for reader in unfinished() if len(reader.group.members) > 1])


def _leave(call: Call, readers: list[Shutdown]) -> None:
    """Serve the other ranks until they leave too."""
    status, groups = exit_status(), _groups.copy()
    _groups.clear()
    with end_job_on_error():
        meetings = {group: group.start_gathering(call, status) for group in groups}
        for reader in readers:
            reader.exit(call.words, threaded=call == Call.EXIT)  # an MPI that is finalizing may not be safe for threads
        if len(shared := [reader for reader in readers if len(reader.group.members) > 1]) == 1:
            shared[0].close_or_end_job()  # in lock step, only this tells the ranks that are still fetching
        # A reader's watchdog judges a failure sooner. Once all have closed, rank 0 may still have work to finish.
        patience = max(0 if aborts_at_exit() else _timeout, 2 * departure.GRACE)
        for group, meeting in meetings.items():
            _wait(meeting.done, patience, partial(_give_up, group, status) if status else None)
            _end_job_unless_alike(group, meeting)
        for reader in readers:
            reader.finish()


def _give_up(group: RankGroup, status: int) -> None:
    log.error("rank %d exited with status %d, and the other ranks did not follow\nEnding the job.", group.rank, status)
    end_job()


def _wait(done: Callable[[], bool], patience: float, when_late: Callable[[], None] | None) -> None:
    deadline = time.monotonic() + patience

    def poll() -> bool:
        nonlocal when_late
        for reader in unfinished():
            reader.close_if_awaited()
        if when_late and time.monotonic() > deadline:
            when_late()
            when_late = None
        return done()

    wait_until(poll)


def _end_job_unless_alike(group: RankGroup, meeting: Gathering) -> None:
    calls, statuses = meeting.rows.T
    first, last = int(calls.argmin()), int(calls.argmax())
    if calls[first] != calls[last] > Call.FINALIZE:
        time.sleep(FIRST_RANKS_TURN * (group.rank != last))
        gone = f"rank {first} {Call(calls[first]).words}" + f" with status {statuses[first]}" * bool(statuses[first])
        log.error(f"{gone}, while rank {last} {Call(calls[last]).words}, which every rank must call\nEnding the job.")
        end_job()
