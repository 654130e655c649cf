"""Making columns out of their parts: the one home of a batch's memory, for the feed, for replies and for replay."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hpcreader.core.buffers import BufferPool
from hpcreader.core.columns import Column, Columns, Ragged, Views, running_total
from hpcreader.core.fields import Field, Fields
from hpcreader.core.workers import Workers
from hpcreader.kernels.cpu import Chain, run
from hpcreader.kernels.plan import FLOAT32, Coefficients, ColumnPlan

NO_COEFFICIENTS: Mapping[str, Coefficients] = {}


class Part(NamedTuple):
    """Some of the samples of some fields, planned or already made, and their rows in the result (None: all)."""

    rows: np.ndarray | None
    columns: Mapping[str, ColumnPlan | Column]


class BatchBuffer:
    """Columns of `count` samples. Fields with coefficients become float32, and `given` has any that exist already.

    buffer = BatchBuffer(fields, count, pool)
    buffer.add(part)
    columns = buffer.finish(workers)
    """

    def __init__(
        self,
        fields: Fields,
        count: int,
        pool: BufferPool,
        coefficients: Mapping[str, Coefficients] = NO_COEFFICIENTS,
        given: Columns | None = None,
    ) -> None:
        self.fields, self.count, self.pool, self._coefficients = fields, count, pool, coefficients
        self.columns: dict[str, Any] = dict(given or ())
        for name, field in fields.items():
            if name not in self.columns and field.fixed:
                self.columns[name] = pool.empty((count, *field.shape), self._dtype(name))  # type: ignore[arg-type]
        self._chains: list[Chain] = []
        self._in_use: list[ColumnPlan] = []
        #: The parts of ragged fields, which have no place until all their shapes are known.
        self._waiting: list[tuple[str, np.ndarray | None, ColumnPlan]] = []

    def landing(self, name: str, axes: int) -> np.ndarray | None:
        """The column, if that field is dense and its arrays of so many axes may be written straight to their rows."""
        return self._column(name, axes) if self.fields[name].fixed and name not in self._coefficients else None

    def add(self, part: Part) -> None:
        """Work out the tables. No sample is touched yet."""
        for name, column in part.columns.items():
            plan = as_plan(column)
            if len(plan) and name in self.columns:
                self._enqueue(name, part.rows, plan)
            elif len(plan):
                self._waiting.append((name, part.rows, plan))

    def flush(self, workers: Workers | None) -> None:
        """Do the work so far, and let go of sources that are larger than what is wanted of them."""
        self._run(workers)
        for index, (name, rows, plan) in enumerate(self._waiting):
            if not plan.is_copy:
                self._waiting[index] = name, rows, as_plan(made(plan, self.fields[name], self.pool, workers))

    def ragged_shapes(self) -> dict[str, np.ndarray]:
        varying = {name: field for name, field in self.fields.items() if name not in self.columns}
        return {
            name: shapes_of([(rows, plan) for each, rows, plan in self._waiting if each == name], field, self.count)
            for name, field in varying.items()
        }

    def finish(self, workers: Workers | None, ragged: Columns | None = None) -> Columns:
        """All parts have been added. `ragged` has room for the ragged fields, if it is not to come from the pool."""
        self.columns |= ragged or {}
        if len(self.columns) < len(self.fields):
            for name, shapes in self.ragged_shapes().items():
                offsets = running_total(shapes.prod(axis=1))
                self.columns[name] = Ragged(self.pool.empty((offsets.item(-1),), self._dtype(name)), offsets, shapes)
        while self._waiting:
            self._enqueue(*self._waiting.pop())
        self._run(workers)
        return {name: self.columns[name] for name in self.fields}

    def _dtype(self, name: str) -> np.dtype:
        return FLOAT32 if name in self._coefficients else self.fields[name].dtype

    def _column(self, name: str, axes: int) -> Any:
        """Arrays that lack an axis are the rows of time windows, which count on from one sample to the next."""
        return by_row(self.columns[name]) if axes < len(self.fields[name].shape) else self.columns[name]

    def _enqueue(self, name: str, rows: np.ndarray | None, plan: ColumnPlan) -> None:
        column = self._column(name, len(plan.source.shapes))
        size = (column.values if isinstance(column, Ragged) else column).nbytes * len(plan) // len(column)
        self._chains.append(chain(plan, Views.of(column, rows).addresses, size, self._coefficients.get(name)))
        self._in_use.append(plan)

    def _run(self, workers: Workers | None) -> None:
        if self._chains:
            run(self._chains, workers)
            self._chains, self._in_use = [], []


def by_row(windows: np.ndarray) -> np.ndarray:
    return windows.reshape(windows.shape[0] * windows.shape[1], *windows.shape[2:])


def as_plan(column: ColumnPlan | Column) -> ColumnPlan:
    return column if isinstance(column, ColumnPlan) else ColumnPlan(Views.of(column))


def chain(plan: ColumnPlan, targets: np.ndarray, size: int, coefficients: Coefficients | None = None) -> Chain:
    return Chain(plan.into(targets, coefficients), size, int(plan.scratch.max()) if plan.passes else 0)


def shapes_of(parts: list[tuple[np.ndarray | None, ColumnPlan]], field: Field, count: int) -> np.ndarray:
    shapes = np.zeros((count, len(field.shape)), np.int64)
    for rows, plan in parts:
        shapes[slice(None) if rows is None else rows] = plan.shapes()
    return shapes


def made(plan: ColumnPlan, field: Field, pool: BufferPool, workers: Workers | None = None) -> Column:
    """One plan, carried out now."""
    buffer = BatchBuffer({"": field}, len(plan), pool)
    buffer.add(Part(None, {"": plan}))
    return buffer.finish(workers)[""]
