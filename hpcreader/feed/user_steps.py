"""A role's transforms from the first that is Python on. They run on the rank that gets the samples."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial, reduce

import numpy as np

from hpcreader.core.buffers import BufferPool
from hpcreader.core.columns import Columns, Views, sample_of
from hpcreader.core.errors import ConfigError, DataError, UnsuitableSample
from hpcreader.core.fields import Sample
from hpcreader.core.randomness import changed, snapshot
from hpcreader.exchange.supply import Supply
from hpcreader.kernels.buffer import BatchBuffer, Part, as_plan
from hpcreader.kernels.plan import ColumnPlan
from hpcreader.transforms.base import ColumnTransform
from hpcreader.transforms.bound import BoundTransform, Draws
from hpcreader.transforms.call import CallResult

TRIED = 32  # samples, from which the fields that a `call` returns are learnt
UNREPLAYABLE = "so its batches could not be replayed: take all randomness from the `rng` that it is given"


class UserSteps:
    def __init__(self, supply: Supply) -> None:
        self._supply, self._files, self._workers = supply, supply.store.files, supply.store.workers
        self.pipeline = supply.pipeline
        self._results: list[CallResult] = []
        self._pool = BufferPool()

    @property
    def any(self) -> bool:
        return self.pipeline.owner_steps < len(self.pipeline.steps)

    def ids_to_try(self) -> np.ndarray:
        """The same samples on any number of ranks, so that a field's type is too."""
        order = self._supply.order
        places = np.unique(np.linspace(0, order.size - 1, TRIED).astype(np.int64))
        return np.setdiff1d(places if order.selected is None else order.selected[places], list(self._files.skipped))

    def try_call(self, sample: int) -> CallResult:
        """What the first `call` that is not yet bound returns for one of this node's samples."""
        supply, ids, step = self._supply, np.array([sample]), self.pipeline.steps[-1]
        buffer, draws = self.buffer(1), supply.draws(0, ids)
        supply.fill(buffer, supply.parts(0, ids))
        plans = self._run(ids, buffer.finish(None), draws, len(self.pipeline.steps) - 1)
        given, before = [self._made(step, plans, 1) for _ in range(2)], snapshot()
        shapes, (once, again) = (
            sample_of(given[0], 0),
            (deepcopy(self._call(step, ids, each, draws, 0)) for each in given),
        )
        if drawn := changed(before, snapshot()):
            raise ConfigError(f"{step.where}: it draws from {drawn[0]}, {UNREPLAYABLE}")
        if once.keys() != again.keys() or any(once[name].tobytes() != again[name].tobytes() for name in once):
            raise ConfigError(f"{step.where}: it gave two results for one sample and one `rng`, {UNREPLAYABLE}")
        return CallResult.of(step.transform, step.before, shapes, once)  # type: ignore[arg-type]

    def bind_call(self, tried: Sequence[CallResult]) -> None:
        """Bind the steps after that call, up to the next one."""
        try:
            self._results.append(reduce(CallResult.merged, tried))
        except DataError as error:
            raise DataError(f"{self.pipeline.steps[-1].where}: {error}") from None
        self.pipeline = self._supply.store.bind(self._supply.role, *self._results)

    def buffer(self, count: int) -> BatchBuffer:
        """For the samples as their owners send them."""
        return BatchBuffer(self.pipeline.sent, count, self._pool)

    def run(self, epoch: int, ids: np.ndarray, buffer: BatchBuffer) -> Part:
        draws = self._supply.draws(epoch, ids)
        return Part(None, self._run(ids, buffer.finish(self._workers), draws, len(self.pipeline.steps)))

    def alone(self, epoch: int, ids: np.ndarray) -> Columns:
        """Finished samples, on the CPU, made now from their files."""
        buffer = BatchBuffer(self.pipeline.fields, len(ids), BufferPool(), self.pipeline.coefficients)
        if len(ids):
            sent = self.buffer(len(ids)) if self.any else buffer
            self._supply.fill(sent, self._supply.parts(epoch, ids, own=False))
            if self.any:
                buffer.add(self.run(epoch, ids, sent))
        return buffer.finish(self._workers)

    def _run(self, ids: np.ndarray, columns: Columns, draws: Draws, stop: int) -> dict[str, ColumnPlan]:
        plans = {name: as_plan(column) for name, column in columns.items()}
        for number in range(self.pipeline.owner_steps, stop):
            step = self.pipeline.steps[number]
            if isinstance(step.transform, ColumnTransform):
                try:
                    plans = self.pipeline.plan(plans, draws, number, number + 1)
                except UnsuitableSample as error:
                    raise self._files.explain(error, ids) from None
            else:
                made = columns if number == self.pipeline.owner_steps else self._made(step, plans, len(ids))
                plans = self._apply(step, ids, made, draws)
        return plans

    def _made(self, step: BoundTransform, plans: dict[str, ColumnPlan], count: int) -> Columns:
        buffer = BatchBuffer(step.before, count, self._pool)
        buffer.add(Part(None, plans))
        return buffer.finish(self._workers)

    def _apply(self, step: BoundTransform, ids: np.ndarray, columns: Columns, draws: Draws) -> dict[str, ColumnPlan]:
        """Each result is copied at once, since the function may use the same array again."""
        assert step.after
        dense = BatchBuffer(step.after, len(ids), self._pool).columns
        ragged = {name: [np.empty(0)] * len(ids) for name in step.after if name not in dense}

        def apply(row: int) -> None:
            for name, array in self._call(step, ids, columns, draws, row).items():
                if name in dense:
                    dense[name][row] = array
                else:
                    ragged[name][row] = np.array(array, order="C")

        self._workers.each(apply, len(ids))
        return {n: as_plan(dense[n]) if n in dense else ColumnPlan(Views.of_arrays(ragged[n])) for n in step.after}

    def _call(self, step: BoundTransform, ids: np.ndarray, columns: Columns, draws: Draws, row: int) -> Sample:
        work = partial(step.apply, columns, row, draws)
        return self._files.attempt(self._supply.meter, "transform", ids[row : row + 1], work)


def bound_alone(supply: Supply, readable: np.ndarray) -> UserSteps:
    """Outside a job. Where the usual samples cannot be read, the `readable` ones are tried in their place."""
    steps = UserSteps(supply)
    while not steps.pipeline.complete:
        tried = []
        for sample in steps.ids_to_try().tolist():
            with suppress(DataError):
                tried.append(steps.try_call(sample))
        steps.bind_call(tried or list(map(steps.try_call, readable[:TRIED].tolist())))
    return steps
