"""From a window's columns to tensors on a GPU."""

from typing import Any

import numpy as np
import torch

from hpcreader.core.buffers import BufferPool
from hpcreader.core.fields import Column, Columns
from hpcreader.core.workers import Workers
from hpcreader.feed.delivery import Delivery
from hpcreader.feed.finishing import Affines


class GpuDelivery(Delivery):
    """Samples are gathered straight into pinned memory, cross in one copy a field, and are normalised on arrival."""

    stage = "upload"

    def __init__(self, affines: Affines, workers: Workers, device: torch.device) -> None:
        super().__init__(affines, workers)
        self.has_work = True
        self.pool = BufferPool(self._pinned)
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._affines = {name: [torch.tensor(x, device=device) for x in pair] for name, pair in affines.items()}

    def prepare(self, columns: Columns) -> dict[str, Any]:
        staged = {name: self._flat(column) for name, column in columns.items()}
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            window = {name: self._upload(name, staged[name], column) for name, column in columns.items()}
            self._stream.synchronize()  # only now may the pinned memory go back to the pool
        return window

    def hand_over(self, window: dict[str, Any]) -> None:
        # The memory was made on the copy stream, which must not reuse it while the consumer's kernels are queued.
        stream = torch.cuda.current_stream(self._device)
        for column in window.values():
            for tensor in column if isinstance(column, list) else [column]:
                tensor.record_stream(stream)

    @staticmethod
    def cut(window: dict[str, Any], first: int, stop: int) -> dict[str, Any]:
        return {name: column[first:stop] for name, column in window.items()}

    def _pinned(self, size: int) -> np.ndarray:
        """torch pins the next power of two whatever is asked for, so the pool may as well have it all."""
        with torch.cuda.device(self._device):
            return torch.empty(1 << (size - 1).bit_length(), dtype=torch.uint8, device="cpu", pin_memory=True).numpy()

    def _flat(self, column: Column) -> np.ndarray:
        if not isinstance(column, list):
            return column
        if not column:
            return np.empty(0)
        flat = self.pool.empty((sum(array.size for array in column),), np.result_type(*{x.dtype for x in column}))
        return np.concatenate(column, axis=None, out=flat)

    def _upload(self, name: str, staged: np.ndarray, column: Column) -> Any:
        tensor = torch.from_numpy(staged).to(self._device, non_blocking=True)
        if not isinstance(column, list):
            return self._normalise(name, tensor)
        parts = tensor.split([array.size for array in column]) if column else []
        return [self._normalise(name, part.view(array.shape)) for part, array in zip(parts, column, strict=True)]

    def _normalise(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        if name not in self._affines:
            return tensor
        scale, bias = self._affines[name]
        return tensor.to(torch.float32).mul_(scale).add_(bias)
