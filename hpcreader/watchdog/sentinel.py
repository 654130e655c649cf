"""A small process that watches a rank whose own watchdog cannot run, since a stuck call holds the GIL, as HDF5's do.

It is run as a script, with the rank's board as its input, and imports next to nothing so as to start at once.
"""

import os
import signal
import sys
import time
from contextlib import suppress

SLOT, SLOTS = 1024, 1024  # the board: slot 0 is the watchdog's beat, and each other is a thread's note
PRINT_STACKS = signal.SIGRTMAX - 5
QUEUING = 40  # wake-ups a second; a thread that is only waiting for the GIL has 200


def watch(process: int, rank: int, tick: float, warn_after: float, timeout: float, unseen: bool) -> None:
    """`unseen` says that no peer would notice if the rank were stopped."""
    last_beat, stopped_for, warned = b"", 0.0, False
    threads: dict[bytes, tuple[int, float]] = {}  # by note: wake-ups so far, and seconds stuck
    while os.getppid() == process:
        time.sleep(tick)  # and count ticks, since time spent suspended is no stall
        beat = os.pread(0, 8, 0)
        if beat != last_beat:
            last_beat, stopped_for, warned, threads = beat, 0, False, {}
        elif (state := _status(process, process)["State"]) in "Tt":
            stopped_for += tick * (unseen and state == "T")
            if stopped_for > timeout:
                _say(f"rank {rank} has been stopped by a signal for {stopped_for:.0f} s\nEnding the job.")
                return os.kill(process, signal.SIGKILL)
        else:
            for note in _notes():
                thread, identity, stage, what = note.decode(errors="replace").split(" ", 3)
                wakeups = count_wakeups(process, int(thread))
                before, age = threads.get(note, (wakeups, 0))
                age += tick * (wakeups - before < QUEUING * tick)
                threads[note] = wakeups, age
                fault = f'rank {rank} has been in stage "{stage}" for {age:.0f} s, with the GIL held: {what}'
                if age > timeout:
                    _say(f"stalled: {fault}\nEnding the job. The stuck thread is {int(identity):#018x}:")
                    os.kill(process, PRINT_STACKS)
                    time.sleep(1)
                    return os.kill(process, signal.SIGKILL)
                if age > warn_after and not warned:
                    warned = True
                    _say(f"warning: {fault}; the job ends at {timeout:g} s (stall_timeout)")


def count_wakeups(process: int, thread: int) -> int:
    return int(_status(process, thread).get("voluntary_ctxt_switches", 0))


def _notes() -> list[bytes]:
    board = os.pread(0, SLOT * SLOTS, 0)
    return [board[at : at + SLOT].partition(b"\0")[0] for at in range(SLOT, len(board), SLOT) if board[at]]


def _status(process: int, thread: int) -> dict[str, str]:
    with open(f"/proc/{process}/task/{thread}/status", errors="replace") as file:
        return {words[0].rstrip(":"): words[1] for words in map(str.split, file) if len(words) > 1}


def _say(message: str) -> None:
    with suppress(OSError):
        os.write(2, f"hpcreader: {message}\n".encode())


if __name__ == "__main__":
    for meant_for_the_rank in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(meant_for_the_rank, signal.SIG_IGN)
    process, rank, tick, warn_after, timeout, unseen = map(float, sys.argv[1:])
    with suppress(FileNotFoundError, ProcessLookupError):  # the rank has gone
        watch(int(process), int(rank), tick, warn_after, timeout, bool(unseen))
