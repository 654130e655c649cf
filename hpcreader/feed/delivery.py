"""From a window's columns to tensors on the CPU."""

from typing import Any

import torch

from hpcreader.core.buffers import BufferPool
from hpcreader.core.fields import Columns
from hpcreader.core.workers import Workers
from hpcreader.feed.finishing import Affines, normalise


class Delivery:
    stage = "normalize"

    def __init__(self, affines: Affines, workers: Workers) -> None:
        self.affines = affines
        self.has_work = bool(affines)  # `prepare` then gets a thread, and overlaps the next window's fetch
        self.pool = BufferPool()  # for the columns that `prepare` takes
        self._workers = workers

    def prepare(self, columns: Columns) -> dict[str, Any]:
        """Ahead of need, off the consumer's thread."""
        return normalise(columns, self.affines, self.pool, self._workers)

    def hand_over(self, window: dict[str, Any]) -> None:
        """On the consumer's thread, before it cuts its first batch from a window."""

    @staticmethod
    def cut(window: dict[str, Any], first: int, stop: int) -> dict[str, Any]:
        return {
            name: list(map(torch.from_numpy, column[first:stop]))
            if isinstance(column, list)
            else torch.from_numpy(column[first:stop])
            for name, column in window.items()
        }
