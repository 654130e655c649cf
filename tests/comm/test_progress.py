"""The preload's progress: a bar on a terminal, and plain lines in a batch log."""

import os
import pty
import re
import sys
import termios
import time

from hpcreader.comm import Cluster, shared_work


def preload_slowly(seconds_each):
    def task():
        time.sleep(seconds_each)
        return 1

    shared_work.work_together(Cluster(), [task] * 10, 1, shared_work.Progress("preloading train", 10, "records"))


def test_a_batch_log_gets_plain_lines(capsys):
    preload_slowly(0.35)
    err = capsys.readouterr().err
    assert re.fullmatch(r"(hpcreader: preloading train: \d+%, \d of 10 records in \d+ s\n)+", err)


def test_a_terminal_gets_a_bar(monkeypatch):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with open(terminal, "w") as stream, open(screen, "rb", buffering=0) as shown:
        monkeypatch.setattr(sys, "stderr", stream)
        preload_slowly(0.1)
        monkeypatch.undo()
        assert re.search(rb"\rpreloading train: +\d+%\|.*\| +\d+/10", os.read(shown.fileno(), 2**16))
