"""The thread that both exchanges run on."""

import itertools
import time
from contextlib import closing

from launching import on_ranks

from hpcreader.comm import Cluster, waiting
from hpcreader.exchange.progress_loop import ProgressLoop
from hpcreader.watchdog.watchdog import Watchdog


def test_the_shortest_sleeps_end_by_themselves(monkeypatch):
    monkeypatch.setattr(waiting, "SPIN", 0)

    def transfer():
        yield from itertools.repeat(False, 200)
        return "done"

    with closing(Watchdog(Cluster(), 600)) as watchdog, closing(ProgressLoop(watchdog)) as loop:
        for nanoseconds in range(50, 3000, 50):  # so that some run out inside the call that is to wait for them
            monkeypatch.setattr(waiting, "LONGEST_SLEEP", nanoseconds * 1e-9)
            assert loop.submit(transfer()).result(timeout=20) == "done"


def take_one_long_turn():
    def transfer():
        for _ in range(60):
            time.sleep(0.05)  # as each of a window's MPI calls waits, beside a script that mostly holds the GIL
        yield True
        return "done"

    with closing(Watchdog(Cluster(), 1.5)) as watchdog, closing(ProgressLoop(watchdog)) as loop:
        return loop.submit(transfer()).result()


def test_a_long_turn_of_short_waits_is_no_stall():
    assert on_ranks(take_one_long_turn, ranks=None).results == ["done"]
