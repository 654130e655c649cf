"""A pool of daemon threads."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Workers:
    """Runs calls in the order given; with no threads, at once in the caller's.

    ThreadPoolExecutor would not do: at exit it waits for a stuck thread, and refuses the work that peers still need.
    """

    def __init__(self, count: int, name: str) -> None:
        self.count = count
        self._queue: SimpleQueue[tuple[Future, Callable[..., Any], tuple] | None] = SimpleQueue()
        self._threads = [
            threading.Thread(target=self._work, name=f"hpcreader-{name}", daemon=True) for _ in range(count)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, function: Callable[..., T], *args: Any) -> Future[T]:
        future: Future[T] = Future()
        if self.count:
            self._queue.put((future, function, args))
        else:
            _run(future, function, args)
        return future

    def each(self, function: Callable[[int], None], count: int) -> None:
        """Call `function(i)` for each i below `count`, on all the threads and the caller's."""
        indices = iter(range(count))

        def drain() -> None:
            for index in indices:
                function(index)

        helpers = [self.submit(drain) for _ in range(min(self.count, count - 1))]
        try:
            drain()
        finally:
            started = [helper for helper in helpers if not helper.cancel()]
            wait(started)
        for helper in started:
            helper.result()

    def close(self) -> None:
        """Finish what was submitted and not cancelled."""
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while task := self._queue.get():
            _run(*task)
            del task  # an idle thread must not keep a batch's memory from its pool


def _run(future: Future, function: Callable[..., Any], args: tuple) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)
