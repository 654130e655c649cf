"""The library's own work: timed by stage, and visible to the watchdog while it runs."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from types import TracebackType

Describe = Callable[[], str]

#: For each thread, the stage that it is in, if that could get stuck. Such stages do not nest.
Running = dict[int, "Stage"]


class Meter:
    """Seconds by stage, summed over threads, and counters."""

    def __init__(self, running: Running | None = None) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.counts: Counter[str] = Counter()
        self.running: Running = {} if running is None else running

    def stage(self, name: str, describe: Describe | None = None, brief: str = "") -> "Stage":
        """With `describe`, which says what is being worked on, the watchdog holds the stage to `stall_timeout`.

        A call that hangs with the GIL held is reported by what was noted beforehand: `brief`, or else `describe()`.
        """
        return Stage(self, name, describe, brief)


class Stage:
    __slots__ = ("_meter", "_start", "age", "brief", "describe", "name")

    def __init__(self, meter: Meter, name: str, describe: Describe | None, brief: str) -> None:
        self._meter, self.name, self.describe, self.brief = meter, name, describe, brief
        self.age = 0.0  # kept by the watchdog

    def __enter__(self) -> None:
        if self.describe:
            self._meter.running[threading.get_ident()] = self
        self._start = time.perf_counter()

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._meter.seconds[self.name] += time.perf_counter() - self._start
        if self.describe:
            self._meter.running.pop(threading.get_ident(), None)
