"""Batches that the CPU makes in pinned memory. Each field crosses to the GPU in one copy, and is normalised there."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hpcreader.core.buffers import BufferPool
from hpcreader.core.columns import Column, Ragged
from hpcreader.core.workers import Workers
from hpcreader.feed import cuda
from hpcreader.feed.delivery import Delivered, Delivery
from hpcreader.kernels.buffer import BatchBuffer
from hpcreader.kernels.plan import scaling_type
from hpcreader.transforms import BoundPipeline


class PinnedDelivery(Delivery):
    path, stage = "pinned copy", "upload"

    def __init__(self, pipeline: BoundPipeline, workers: Workers, device: torch.device) -> None:
        super().__init__(pipeline, workers)
        self.device, self.pool = device, BufferPool(self._pinned, smallest=1)
        self._api = torch.get_device_module(device)
        self._stream = self._api.Stream(device)
        self._on_arrival = {
            name: [torch.tensor(np.array(part, scaling_type(self.fields[name].dtype)), device=device) for part in pair]
            for name, pair in self.coefficients.items()
            if self.fields[name].fixed
        }
        self._api.current_stream(device).synchronize()
        self._sources: list[Any] = []  # the memory that the work now being queued will read
        self._in_flight: deque[tuple[Any, list[Any]]] = deque()  # each fetch's last event, and its sources

    def buffer(self, count: int) -> BatchBuffer:
        beforehand = {name: pair for name, pair in self.coefficients.items() if name not in self._on_arrival}
        return BatchBuffer(self.fields, count, self.pool, beforehand)

    def finish(self, buffer: BatchBuffer) -> tuple[Delivered, Any]:
        """It only queues the GPU's work, so that the link stays busy while the next fetch is prepared."""
        with self._on_stream():
            while self._in_flight and self._in_flight[0][0].query():
                self._in_flight.popleft()  # only now may that pinned memory go back to the pool
            try:
                columns = self._queue_work(buffer)
            finally:
                self._in_flight.append((event := self._stream.record_event(), self._sources))
                self._sources = []
        return columns, event

    def hand_over(self, finished: tuple[Delivered, Any]) -> Delivered:
        columns, event = finished
        event.synchronize()  # so that the batch is whole on every stream
        # The memory was made on our stream, which must not reuse it while the loop's kernels are queued.
        stream = self._api.current_stream(self.device)
        for column in columns.values():
            (column.values if isinstance(column, Ragged) else column).record_stream(stream)
        return columns

    def close(self) -> None:
        with self._on_stream():
            self._stream.synchronize()
        self._in_flight.clear()
        super().close()

    def upload(self, column: Column) -> Any:
        if isinstance(column, Ragged):
            return replace(column, values=self.upload(column.values))
        self._sources.append(column)
        return torch.from_numpy(column).to(self.device, non_blocking=True)

    def _queue_work(self, buffer: BatchBuffer) -> Delivered:
        columns = {name: self.upload(column) for name, column in buffer.finish(self.workers).items()}
        for name, (scale, bias) in self._on_arrival.items():
            columns[name] = columns[name].to(scale.dtype).mul_(scale).add_(bias).to(torch.float32)
        return columns

    @contextmanager
    def _on_stream(self) -> Iterator[None]:
        with cuda.beside_graph_captures(self.device), self._api.device(self.device), self._api.stream(self._stream):
            yield

    def _pinned(self, size: int) -> np.ndarray:
        """torch pins the next power of two whatever is asked for, so the pool may as well have it all."""
        with self._on_stream():
            return torch.empty(1 << (size - 1).bit_length(), dtype=torch.uint8, device="cpu", pin_memory=True).numpy()
