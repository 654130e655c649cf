"""One thread that takes turns at all the work that waits for the network. Several would poll against each other."""

import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import TypeVar

from hpcreader.comm.abort import end_job_on_error
from hpcreader.comm.waiting import Pace
from hpcreader.watchdog.watchdog import Watchdog

T = TypeVar("T")

#: Yields whenever it has to wait: True if bytes may be on their way, False if the peer may be far behind.
Transfer = Generator[bool, None, T]


class ProgressLoop:
    """Transfers begin in the order given: on a thread that `watchdog` watches or, with none, at once in the caller's.

    `look_out` is asked for more.
    """

    def __init__(self, watchdog: Watchdog | None, look_out: Callable[[], Transfer | None] = lambda: None) -> None:
        self._look_out = look_out
        self._inbox: SimpleQueue[Transfer] = SimpleQueue()
        self._submitted = threading.Event()
        self._active: list[Transfer] = []
        self._unfinished: set[Future] = set()
        self._open = watchdog is not None
        self._turns = 0
        self._thread = threading.Thread(target=self._run_watched, name="hpcreader-exchange", daemon=True)
        if watchdog:
            self._thread.start()
            watchdog.watch_loop(self._thread, lambda: self._turns)

    def submit(self, transfer: Transfer[T]) -> Future[T]:
        future: Future[T] = Future()
        self._unfinished.add(future)
        self._inbox.put(self._settling(transfer, future))
        self._submitted.set()
        if not self._open:
            self._run()
        return future

    def finish(self) -> None:
        """Wait for all that was submitted."""
        wait(self._unfinished.copy())

    def close(self) -> None:
        if self._open:
            self._open = False
            self._thread.join()

    def _settling(self, transfer: Transfer[T], future: Future[T]) -> Transfer[None]:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result((yield from transfer))
            except Exception as error:
                future.set_exception(error)
        self._unfinished.remove(future)

    def _run_watched(self) -> None:
        with end_job_on_error():
            self._run()

    def _run(self) -> None:
        pace = Pace(self._sleep)
        while self._open or self._active or not self._inbox.empty():
            self._turns += 1
            while not self._inbox.empty():
                self._active.append(self._inbox.get())
            if found := self._look_out():
                self._active.append(found)
            states = [next(transfer, None) for transfer in self._active]
            self._active = [transfer for transfer, state in zip(self._active, states, strict=True) if state is not None]
            if None in states:
                pace.news()
            else:
                pace.pause(transferring=any(states))

    def _sleep(self, seconds: float) -> None:
        """Not the queue's own `get`, which waits for ever if a short timeout runs out inside the call."""
        self._submitted.wait(seconds)
        self._submitted.clear()
