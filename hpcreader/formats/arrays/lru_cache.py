"""This cache forgets what was used longest ago."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class LruCache(Generic[T]):
    """Threads may share it. It only drops its reference, so a value that a thread still uses stays alive."""

    def __init__(self, capacity: Callable[[], int], weigh: Callable[[T], int] = lambda _: 1) -> None:
        self._capacity = capacity
        self._weigh = weigh
        self._values: OrderedDict[Hashable, T] = OrderedDict()
        self._weight = 0
        self._lock = threading.RLock()  # a finalizer may come back here

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
                return self._values[key]
        value = make()  # unlocked, since a file system may be slow
        dropped = []  # and so closed after the lock is released
        with self._lock:
            if key in self._values:
                return self._values[key]
            self._values[key] = value
            self._weight += self._weigh(value)
            while self._weight > self._capacity() and len(self._values) > 1:
                dropped.append(self._values.popitem(last=False)[1])
                self._weight -= self._weigh(dropped[-1])
        return value

    def drop(self, unwanted: Callable[[Any], bool]) -> None:
        """Forget the values of these keys."""
        with self._lock:
            dropped = [self._values.pop(key) for key in list(self._values) if unwanted(key)]
            self._weight -= sum(map(self._weigh, dropped))

    def clear(self) -> None:
        self.drop(lambda _: True)
