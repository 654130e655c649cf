"""Long work that all ranks do at once, with one progress report, and that one rank's fault stops on all."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, wait
from typing import Any

from hpcreader.comm.cluster import Cluster
from hpcreader.core.errors import ClusterError, ConfigError, DataError, ListError, ReaderError
from hpcreader.core.log import log
from hpcreader.core.workers import Workers

MEET_EVERY = 0.25  # seconds
LOG_EVERY = 30.0
LAST_TASKS = 1.0  # seconds that a fault waits for the tasks under way, one of which may be stuck
FAULTS = (ClusterError, ConfigError, DataError, ListError)

#: Does a piece of the work, and says how many units that was.
Task = Callable[[], int]


def work_together(cluster: Cluster, tasks: Iterable[Task], threads: int, progress: "Progress") -> None:
    """Run this rank's tasks. It is collective, and a ReaderError from any task is raised on every rank.

    One that is not among the `FAULTS` is a request to start again, and is raised only once no rank has a task running.
    """
    remaining, lock, stop = iter(tasks), threading.Lock(), threading.Event()
    done = [0] * threads

    def drain(thread: int) -> None:
        while not stop.is_set():
            with lock:
                task = next(remaining, None)
            if task is None:
                return
            done[thread] += task()

    workers = Workers(threads, "preload")
    futures = [workers.submit(drain, thread) for thread in range(threads)]
    try:
        working = True
        while working:
            finished, unfinished = wait(futures, MEET_EVERY, FIRST_EXCEPTION)
            error = next(filter(None, (future.exception() for future in finished)), None)
            if error is not None and not isinstance(error, ReaderError):
                raise error
            units, failed, busy = cluster.total(sum(done), error is not None, len(unfinished))
            if failed:
                cluster.raise_any(error)
            if cluster.rank == 0:
                progress.show(int(units))
            working = busy > 0
    except ReaderError as error:
        stop.set()
        if isinstance(error, FAULTS):
            wait(futures, LAST_TASKS)
        else:
            wait(futures)
            cluster.barrier()
        raise
    finally:
        stop.set()
        progress.close()
        if not all(future.done() for future in futures):  # after a fault, a thread may be stuck
            threading.Thread(target=workers.close, daemon=True).start()
        else:
            workers.close()


class Progress:
    """It shows a bar on a terminal, and a plain line now and then in a batch log."""

    def __init__(self, title: str, total: int, unit: str) -> None:
        self._title, self._total, self._unit = title, total, unit
        self._start = self._logged = time.monotonic()
        self._bar: Any = None

    def show(self, done: int) -> None:
        now = time.monotonic()
        if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
            from tqdm import tqdm

            if self._bar is None:
                tqdm.monitor_interval = 0  # no thread of its own
                self._bar = tqdm(desc=self._title, total=self._total, unit=f" {self._unit}", leave=False)
            self._bar.update(done - self._bar.n)
        # Early lines come sooner, so that a new job soon shows that it is moving.
        elif now - self._logged >= min(LOG_EVERY, max(2, self._logged - self._start)) and done < self._total:
            self._logged = now
            percent, seconds = 100 * done // self._total, now - self._start
            log.info(f"{self._title}: {percent}%, {done:,} of {self._total:,} {self._unit} in {seconds:.0f} s")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
