"""From the parts of a fetch to its batches' tensors, on the CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from hpcreader.core.buffers import BufferPool
from hpcreader.core.columns import Ragged
from hpcreader.core.workers import Workers
from hpcreader.feed.graphs import Joined
from hpcreader.kernels.buffer import BatchBuffer
from hpcreader.transforms import BoundPipeline

#: For each field, all of a fetch's samples in whatever form the delivery can cut batches from.
Delivered = dict[str, Any]


class Delivery:
    device = torch.device("cpu")
    path = "cpu"  # for `stats()`
    stage = ""  # what its time counts as, if not as the making of the samples
    successor: Callable[[], "Delivery | None"] | None = None  # asked before each fetch, until it gives a better one

    def __init__(self, pipeline: BoundPipeline, workers: Workers) -> None:
        self.fields, self.coefficients, self.workers = pipeline.fields, pipeline.coefficients, workers
        self.pool = BufferPool()

    def buffer(self, count: int) -> BatchBuffer:
        return BatchBuffer(self.fields, count, self.pool, self.coefficients)

    def finish(self, buffer: BatchBuffer) -> Any:
        """The prefetching thread calls this once the buffer has all its parts."""
        return buffer.finish(self.workers)

    def hand_over(self, finished: Any) -> Delivered:
        """The loop's own thread calls this before it cuts the first batch."""
        return finished

    def close(self) -> None:
        self.pool.clear()


def cut(columns: Delivered, first: int, stop: int) -> dict[str, Any]:
    """The tensors of one batch."""
    return {
        name: torch.from_numpy(column[first:stop]) if isinstance(column, np.ndarray) else _cut(column, first, stop)
        for name, column in columns.items()
    }


def _cut(column: Ragged | Joined | torch.Tensor, first: int, stop: int) -> Any:
    if isinstance(column, torch.Tensor):
        return column[first:stop]
    if isinstance(column, Joined):
        return _tensor(column.batch(first, stop))
    return _split(column.part(first, stop))


def _split(column: Ragged) -> list[torch.Tensor]:
    """A tensor for each sample, with no Python for each."""
    if not len(column):
        return []
    parts = _tensor(column.values).split_with_sizes((column.offsets[1:] - column.offsets[:-1]).tolist())
    return list(parts if column.shapes.shape[1] == 1 else map(torch.Tensor.view, parts, column.shapes.tolist()))


def _tensor(values: np.ndarray | torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(values) if isinstance(values, np.ndarray) else values
