"""Bringing worker processes in at once, and finding them."""

import threading
import time

import psutil

from hpcreader.job.dataset_workers import SpreadDatasetSource
from hpcreader.processes import offload

HELD = type(threading.RLock())  # while a data set is read, which keeps it from being sent


def eager(monkeypatch):
    """Any work at all starts the workers, and the rank waits for them. Returns the rows that workers have made."""
    made, note, run, read = [], offload.Offload.note, offload.Offload.run, SpreadDatasetSource.read

    def note_and_wait(self, rows, seconds, would_help=True):
        note(self, rows, 1000)
        if self._started and not isinstance(self._still, HELD):
            self._started.result()

    def read_once_ready(self, *arguments):
        if started := self._offload._started:
            started.result()
        read(self, *arguments)

    def run_and_count(self, job, rows, *others):
        left = run(self, job, rows, *others)
        made.append(len(rows) - len(left))
        return left

    monkeypatch.setattr(offload.Offload, "note", note_and_wait)
    monkeypatch.setattr(offload.Offload, "run", run_and_count)
    monkeypatch.setattr(SpreadDatasetSource, "read", read_once_ready)
    return made


def workers(parent=None):
    return [each for each in psutil.Process(parent).children() if "hpcreader.processes.worker" in each.cmdline()]


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
