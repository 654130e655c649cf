"""A role's transforms from the first that is Python on. They run on the rank that gets the samples."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from hpcreader.comm import Cluster
from hpcreader.core.buffers import BufferPool
from hpcreader.core.columns import Columns, Views, sample_of
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.fields import Fields, NamedSample, Sample
from hpcreader.core.randomness import changed, snapshot
from hpcreader.exchange.role_supply import RoleSupply
from hpcreader.feed.graphs import check_concatenated, shift_indices
from hpcreader.kernels.buffer import BatchBuffer, Part, as_plan, by_row
from hpcreader.kernels.plan import ColumnPlan
from hpcreader.transforms.base import ColumnTransform
from hpcreader.transforms.bound import BoundTransform, Draws
from hpcreader.transforms.call import CallResult
from hpcreader.transforms.samples import Plans

TRIED = 32  # samples, from which the fields that a `call` returns are learnt
UNREPLAYABLE = "so its batches could not be replayed: take all randomness from the `rng` that it is given"


class UserSteps:
    """Plans are of the rows of time windows, as everywhere. Only Python gets whole windows."""

    def __init__(self, supply: RoleSupply) -> None:
        self._supply, self._order, self._workers = supply, supply.order, supply.workers
        self.pipeline = supply.pipeline
        self._results: list[CallResult] = []
        self._pool = BufferPool()

    def ids_to_try(self, holes: np.ndarray) -> np.ndarray:
        """The same samples on any number of ranks, so that a field's type is too."""
        places = np.unique(np.linspace(0, self._order.count - 1, TRIED).astype(np.int64))
        return np.setdiff1d(self._order.ids_of(places), holes)

    def try_call(self, sample: int, node: int | None = None) -> CallResult:
        """What the first `call` that is not yet bound returns for a sample. The store of that `node` may be used."""
        keys, step, buffer = np.array([sample]), self.pipeline.steps[-1], self.buffer(1)
        draws = self._order.draws(0, keys, self.pipeline.draw_counts)
        self._supply.fill(buffer, 0, keys, node)
        plans = self._run(keys, buffer.finish(None), draws, len(self.pipeline.steps) - 1)
        given, before, always = [self._made(step, plans, 1) for _ in range(2)], snapshot(), replace(step, chance=1)
        shapes, (once, again) = (
            sample_of(given[0], 0),
            (deepcopy(dict(self._call(always, keys, each, draws, 0))) for each in given),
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
        self.pipeline = self._supply.bind(self._results)

    def buffer(self, count: int) -> BatchBuffer:
        """For the samples as their owners send them."""
        return BatchBuffer(self.pipeline.sent, count, self._pool)

    def run(self, epoch: int, keys: np.ndarray, buffer: BatchBuffer) -> Part:
        draws = self._order.draws(epoch, keys, self.pipeline.draw_counts)
        return Part(None, self._run(keys, buffer.finish(self._workers), draws, len(self.pipeline.steps)))

    def alone(self, epoch: int, keys: np.ndarray) -> Columns:
        """One batch of finished samples, on the CPU, made now from their files."""
        buffer = BatchBuffer(self.pipeline.fields, len(keys), BufferPool(), self.pipeline.coefficients)
        if len(keys):
            sent = self.buffer(len(keys)) if self.pipeline.has_user_steps else buffer
            self._supply.fill(sent, epoch, keys)
            if self.pipeline.has_user_steps:
                buffer.add(self.run(epoch, keys, sent))
        with self._supply.explaining(keys):
            shift_indices(columns := buffer.finish(self._workers), self.pipeline.fields, np.zeros(1, np.int64))
        return columns

    def _run(self, keys: np.ndarray, columns: Columns, draws: Draws, stop: int) -> Plans:
        plans = _plans(columns, self.pipeline.sent)
        for number in range(self.pipeline.owner_steps, stop):
            step = self.pipeline.steps[number]
            if isinstance(step.transform, ColumnTransform):
                for rows in {field.rows for field in step.before.values()}:
                    alike, times = (
                        {name: plans[name] for name, field in step.before.items() if field.rows == rows},
                        rows or 1,
                    )
                    with self._supply.explaining(keys.repeat(times)):
                        plans |= self.pipeline.plan(
                            alike, [each.repeat(times, axis=0) for each in draws], number, number + 1
                        )
            else:
                made = columns if number == self.pipeline.owner_steps else self._made(step, plans, len(keys))
                plans = self._apply(step, keys, made, draws)
        return plans

    def _made(self, step: BoundTransform, plans: Plans, count: int) -> Columns:
        buffer = BatchBuffer(step.before, count, self._pool)
        buffer.add(Part(None, plans))
        return buffer.finish(self._workers)

    def _apply(self, step: BoundTransform, keys: np.ndarray, columns: Columns, draws: Draws) -> Plans:
        """Each result is copied at once, since the function may use the same array again."""
        assert step.after
        dense = BatchBuffer(step.after, len(keys), self._pool).columns
        ragged = {name: [np.empty(0)] * len(keys) for name in step.after if name not in dense}

        def apply(row: int) -> None:
            for name, array in self._call(step, keys, columns, draws, row).items():
                if name in dense:
                    dense[name][row] = array
                else:
                    ragged[name][row] = np.array(array, order="C")

        self._workers.each(apply, len(keys))
        return _plans(dense, step.after) | {
            name: ColumnPlan(Views.of_arrays(arrays)) for name, arrays in ragged.items()
        }

    def _call(self, step: BoundTransform, keys: np.ndarray, columns: Columns, draws: Draws, row: int) -> Sample:
        key = keys[row : row + 1]
        ids = self._order.ids_in(key)
        sample = NamedSample(sample_of(columns, row), ids.item(), lambda: self._supply.mixture.names(ids)[0])
        return self._supply.attempt(
            key, partial(step.apply, sample, np.empty(0) if step.slot is None else draws[step.slot][row])
        )


def _plans(columns: Columns, fields: Fields) -> Plans:
    return {name: as_plan(by_row(column) if fields[name].rows else column) for name, column in columns.items()}  # type: ignore[arg-type]


def bound_together(supply: RoleSupply, holes: np.ndarray, cluster: Cluster) -> UserSteps:
    """Each of the samples to try is tried by one rank, of the node that has it. Collective."""
    steps = UserSteps(supply)
    if not steps.pipeline.complete:
        ids = steps.ids_to_try(holes)
        mine = ids[supply.homes(ids) == cluster.node][cluster.local_rank :: cluster.local_size].tolist()
    while not steps.pipeline.complete:
        tried = cluster.gather(cluster.agree(lambda: [steps.try_call(sample, cluster.node) for sample in mine]))
        cluster.agree(partial(steps.bind_call, [result for results in tried for result in results]))
    cluster.agree(partial(check_concatenated, steps.pipeline.fields))
    return steps


def bound_alone(supply: RoleSupply, holes: np.ndarray, readable: np.ndarray) -> UserSteps:
    """Outside a job. Where the usual samples cannot be read, the `readable` ones are tried in their place."""
    steps = UserSteps(supply)
    while not steps.pipeline.complete:
        tried = []
        for sample in steps.ids_to_try(holes).tolist():
            with suppress(DataError):
                tried.append(steps.try_call(sample))
        steps.bind_call(tried or list(map(steps.try_call, readable[:TRIED].tolist())))
    check_concatenated(steps.pipeline.fields)
    return steps
