"""A step that is Python, on all of a rank's cores: on threads, or in workers if it holds the GIL."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from hpcreader.core.buffers import BufferPool
from hpcreader.core.fields import Sample
from hpcreader.exchange.role_supply import RoleSupply
from hpcreader.processes.offload import Offload
from hpcreader.processes.protocol import Attempt
from hpcreader.processes.results import Results
from hpcreader.transforms.bound import BoundTransform
from hpcreader.transforms.by_row import ByRow, Rows

SLICE = 0.2  # seconds on threads, after which workers may be ready
ROWS_A_THREAD = 4  # in a slice, at least
ASLEEP, PARALLEL = 0.05, 0.7  # cores at work: in all, below which it only waits; and a thread, from which threads do


class SpreadStep:
    def __init__(self, step: BoundTransform, supply: RoleSupply, pool: BufferPool, may_offload: bool) -> None:
        self._by_row, self._supply, self._pool, self._threads = ByRow(step), supply, pool, supply.workers.count + 1
        count = self._threads if may_offload and getattr(step.transform, "workers", True) else 1
        self._offload = Offload(step.where, self._by_row, count, self._by_row.module)
        self._at_once = ROWS_A_THREAD * self._threads

    def run(self, keys: np.ndarray, rows: Rows) -> Results:
        assert self._by_row.step.after
        results, todo = Results(self._by_row.step.after, len(keys), self._pool), range(len(keys))

        def attempt(row: int, work: Callable[[], Any]) -> Sample:
            return self._supply.attempt(keys[row : row + 1], work)

        def on_a_copy(row: int) -> Sample:
            return attempt(row, partial(self._by_row.sample, rows, row))

        while todo and not self._offload.ready:
            some = todo[: self._at_once] if self._offload.possible else todo
            self._note(len(some), *self._on_threads(some, rows, results, attempt))
            todo = todo[len(some) :]
        if todo:
            named = rows._replace(name_of=self._supply.mixture.names(rows.ids).__getitem__)
            left = self._offload.run(named, todo, results, self._pool, on_a_copy, attempt)
            self._on_threads(left, rows, results, attempt)
        return results

    def close(self) -> None:
        self._offload.close()

    def _on_threads(self, some: Sequence[int], rows: Rows, results: Results, attempt: Attempt) -> tuple[float, float]:
        """Returns the seconds of CPU time, and those that passed."""
        costs, began = [0.0] * len(some), time.perf_counter()

        def make(index: int) -> None:
            row, start = some[index], time.thread_time()
            results.put(row, attempt(row, partial(self._by_row.apply, rows, row)))
            costs[index] = time.thread_time() - start

        self._supply.workers.each(make, len(some))
        return sum(costs), time.perf_counter() - began

    def _note(self, count: int, cpu: float, seconds: float) -> None:
        self._offload.note(count, cpu, ASLEEP < cpu / seconds < PARALLEL * min(count, self._threads))
        self._at_once = max(ROWS_A_THREAD * self._threads, int(count * SLICE / seconds))
