"""Batches that the GPU makes itself, from the store where it lies. Other samples join them from pinned memory."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hpcreader.comm.node_file import aligned_offsets
from hpcreader.core.columns import Column, Ragged, Views, running_total
from hpcreader.core.workers import Workers
from hpcreader.feed.delivery import Delivered
from hpcreader.feed.gpu_jpegs import OnDevice
from hpcreader.feed.pinned import PinnedDelivery
from hpcreader.kernels.buffer import BatchBuffer, Part, made, shapes_of
from hpcreader.kernels.gpu.applier import GpuApplier, suits
from hpcreader.kernels.plan import FLOAT32, ColumnPlan
from hpcreader.transforms import BoundPipeline


class DeviceBuffer(BatchBuffer):
    """It has no columns, and only sorts the parts into those that the GPU will make and those that the CPU must."""

    def __init__(self, delivery: "InPlaceDelivery", count: int) -> None:
        super().__init__({}, count, delivery.pool)
        self.fields, self._registered = delivery.fields, delivery.registered
        self.for_gpu: list[tuple[str, np.ndarray | None, ColumnPlan]] = []
        self.finished: list[tuple[str, np.ndarray | None, Column]] = []

    def landing(self, name: str, axes: int) -> None:
        return None

    def add(self, part: Part) -> None:
        for name, column in part.columns.items():
            if isinstance(column, ColumnPlan):
                memory = column.source.memory
                readable = isinstance(memory, OnDevice) or (id(memory) in self._registered and suits(column))
                (self.for_gpu if readable else self._waiting).append((name, part.rows, column))
            else:
                self.finished.append((name, part.rows, column))

    def flush(self, workers: Workers | None) -> None:
        while self._waiting:
            name, rows, plan = self._waiting.pop()
            field = self.fields[name].row if len(plan.shape) < len(self.fields[name].shape) else self.fields[name]
            self.finished.append((name, rows, made(plan, field, self.pool, workers)))


class InPlaceDelivery(PinnedDelivery):
    """`registered` has the memory of the stores that the GPU can read, each as its `Views` name it."""

    path = "gpu"

    def __init__(
        self, pipeline: BoundPipeline, workers: Workers, device: torch.device, registered: Sequence[Any]
    ) -> None:
        super().__init__(pipeline, workers, device)
        self.registered = {id(memory): memory for memory in registered}
        self._applier = GpuApplier(device, self._upload_tables)

    def buffer(self, count: int) -> DeviceBuffer:
        return DeviceBuffer(self, count)

    def _queue_work(self, buffer: BatchBuffer) -> Delivered:
        assert isinstance(buffer, DeviceBuffer)
        buffer.flush(self.workers)
        self._sources += [plan.source.memory for *_, plan in buffer.for_gpu]  # until the kernels have run
        return {name: self._make(name, buffer) for name in self.fields}

    def _make(self, name: str, buffer: DeviceBuffer) -> Any:
        """One field's column. What the CPU has made is uploaded, and then placed as a plan of its own."""
        field, coefficients = self.fields[name], self.coefficients.get(name)
        plans = [
            (rows, plan, not isinstance(plan.source.memory, OnDevice))
            for each, rows, plan in buffer.for_gpu
            if each == name
        ]
        for each, rows, column in buffer.finished:
            if each == name and rows is None and coefficients is None:
                whole = self.upload(column)
                return whole.reshape(buffer.count, *field.shape) if field.rows else whole
            if each == name:
                uploaded = self.upload(column)
                views = Views.of(column)
                views.addresses += _address(uploaded) - views.addresses[0]
                plans.append((rows, ColumnPlan(replace(views, memory=uploaded)), False))
        dtype = FLOAT32 if coefficients else field.dtype
        if field.fixed:
            result = values = self._empty((buffer.count, *field.shape), dtype)
            offsets = np.arange(buffer.count) * values[:1].numel()
        else:
            shapes = shapes_of([(rows, plan) for rows, plan, _ in plans], field, buffer.count)
            ends = running_total(shapes.prod(axis=1))
            offsets, values = ends[:-1], self._empty((ends.item(-1),), dtype)
            result = Ragged(values, ends, shapes)  # type: ignore[assignment]
        targets = offsets * dtype.itemsize + values.data_ptr()
        for rows, plan, on_host in plans:
            own = targets
            if len(plan.shape) < len(field.shape):  # the rows of time windows
                own = (targets[:, None] + np.arange(field.rows) * values[0, 0].numel() * dtype.itemsize).ravel()
            self._applier.run(plan, own if rows is None else own[rows], coefficients, on_host)
        return result

    def _empty(self, shape: tuple, dtype: np.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=torch.from_numpy(np.empty(0, dtype)).dtype, device=self.device)

    def _upload_tables(self, arrays: Sequence[np.ndarray]) -> tuple[list[int], torch.Tensor]:
        *offsets, size = aligned_offsets(array.nbytes for array in arrays)
        block = self.pool.empty((size,))
        for array, offset in zip(arrays, offsets, strict=True):
            np.ndarray(array.shape, array.dtype, block, offset)[...] = array
        uploaded = self.upload(block)
        return [uploaded.data_ptr() + offset for offset in offsets], uploaded


def _address(column: Any) -> int:
    return (column.values if isinstance(column, Ragged) else column).data_ptr()
