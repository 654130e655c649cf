"""What becomes of the other tasks when one raises."""

import threading
import time

import pytest

from hpcreader.comm import Cluster, shared_work
from hpcreader.core.errors import DataError, ReaderError


class Restart(ReaderError):
    pass


def beside_a_slow_task(error, slow):
    begun = threading.Event()

    def fail():
        begun.wait()
        raise error

    tasks = [lambda: (begun.set(), slow(), 1)[-1], fail, pytest.fail]
    with pytest.raises(type(error)):
        shared_work.work_together(Cluster(), tasks, 2, shared_work.Progress("preloading", 3, "records"))


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(shared_work, "LAST_TASKS", 0.05)


def test_a_restart_waits_for_the_old_tasks():
    ended = []
    beside_a_slow_task(Restart(), lambda: ended.append(time.sleep(0.3)))
    assert ended


def test_a_fault_does_not_wait_for_a_task_that_is_stuck():
    freed, ended = threading.Event(), []
    beside_a_slow_task(DataError("truncated"), lambda: ended.append(freed.wait(20)))
    assert not ended
    freed.set()
