"""From the parts of a fetch to its batches' tensors, on the CPU."""

from typing import Any

import torch

from hpcreader.core.buffers import BufferPool
from hpcreader.core.columns import Ragged
from hpcreader.core.workers import Workers
from hpcreader.kernels.buffer import BatchBuffer
from hpcreader.transforms import BoundPipeline

#: For each field, all of a fetch's samples in whatever form the delivery can cut batches from.
Delivered = dict[str, Any]


class Delivery:
    device = torch.device("cpu")
    path = "cpu"  # for `stats()`
    stage = ""  # what its time counts as, if not as the making of the samples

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

    @staticmethod
    def cut(columns: Delivered, first: int, stop: int) -> dict[str, Any]:
        return {
            name: _tensors(column.part(first, stop))
            if isinstance(column, Ragged)
            else torch.from_numpy(column[first:stop])
            for name, column in columns.items()
        }

    def close(self) -> None:
        self.pool.clear()


def _tensors(column: Ragged) -> list[torch.Tensor]:
    return split(torch.from_numpy(column.values), column)


def split(values: torch.Tensor, column: Ragged) -> list[torch.Tensor]:
    """A tensor for each sample, with no Python for each."""
    if not len(column):
        return []
    parts = values.split_with_sizes((column.offsets[1:] - column.offsets[:-1]).tolist())
    return list(parts if column.shapes.shape[1] == 1 else map(torch.Tensor.view, parts, column.shapes.tolist()))
