"""Bringing worker processes in at once, and finding them."""

import time

import psutil

from hpcreader.processes import offload


def eager(monkeypatch):
    """Any work at all starts the workers, and the rank waits for them. Returns the rows that workers have made."""
    made, note, run = [], offload.Offload.note, offload.Offload.run

    def note_and_wait(self, rows, seconds, would_help=True):
        note(self, rows, 1000)
        if self._started:
            self._started.result()

    def run_and_count(self, job, rows, *others):
        left = run(self, job, rows, *others)
        made.append(len(rows) - len(left))
        return left

    monkeypatch.setattr(offload.Offload, "note", note_and_wait)
    monkeypatch.setattr(offload.Offload, "run", run_and_count)
    return made


def workers(parent=None):
    return [each for each in psutil.Process(parent).children() if "hpcreader.processes.worker" in each.cmdline()]


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
