"""A role's transforms from the first that is Python on. They run on the rank that gets the samples."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from hpcreader.comm import Cluster
from hpcreader.core.buffers import BufferPool
from hpcreader.core.columns import Columns, Views, sample_of
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.fields import Fields
from hpcreader.core.randomness import changed, snapshot
from hpcreader.exchange.role_supply import RoleSupply
from hpcreader.feed.graphs import check_concatenated, shift_indices
from hpcreader.feed.spreading import SpreadStep
from hpcreader.kernels.buffer import BatchBuffer, Part, as_plan, by_row
from hpcreader.kernels.plan import ColumnPlan
from hpcreader.processes.shared import shared_pool
from hpcreader.transforms.base import ColumnTransform
from hpcreader.transforms.bound import BoundTransform, Draws
from hpcreader.transforms.by_row import ByRow, Rows
from hpcreader.transforms.call import CallResult
from hpcreader.transforms.samples import Plans

T = TypeVar("T")
TRIED = 32  # samples, from which the fields that a `call` returns are learnt
AVERAGED = 4  # samples, which show whether floats are on the scale of their means
OFF_SCALE = 16  # deviations, by which no such average of rightly normalized data misses the mean
UNREPLAYABLE = "so its batches could not be replayed: take all randomness from the `rng` that it is given"


class UserSteps:
    """Plans are of the rows of time windows, as everywhere. Only Python gets whole windows."""

    def __init__(self, supply: RoleSupply) -> None:
        self._supply, self._order, self._workers = supply, supply.order, supply.workers
        self.pipeline = supply.pipeline
        self._results: list[CallResult] = []
        self._spread: dict[int, SpreadStep] = {}  # by the step's number
        self._pool = shared_pool() if self._workers.count else BufferPool()

    def ids_to_try(self, holes: np.ndarray, count: int = TRIED) -> np.ndarray:
        """The same samples on any number of ranks, so that a field's type is too."""
        order = self._order
        places = np.unique(np.linspace(0, order.count - 1, count).astype(np.int64))
        ids = np.setdiff1d(order.ids_of(places), holes)
        return (
            ids if len(ids) else np.setdiff1d(order.ids_of(np.arange(min(order.count, len(holes) + 1))), holes)[:count]
        )

    def try_call(self, sample: int, node: int | None = None) -> CallResult:
        """What the first `call` that is not yet bound returns for a sample. The store of that `node` may be used."""
        keys, step, buffer = np.array([sample]), self.pipeline.steps[-1], self.buffer(1)
        draws = self._order.draws(0, keys, self.pipeline.draw_counts)
        self._supply.fill(buffer, 0, keys, node)
        plans = self._run(keys, buffer.finish(None), draws, len(self.pipeline.steps) - 1)
        always, had_torch, before = ByRow(replace(step, chance=1)), "torch" in sys.modules, snapshot()
        given = [self._rows(step, keys, self._made(step, plans, 1), draws) for _ in range(2)]
        shapes = sample_of(given[0].columns, 0)
        once, again = (deepcopy(dict(self._supply.attempt(keys, partial(always.apply, each, 0)))) for each in given)
        if "torch" in sys.modules and not had_torch:  # the function imported it, so its first draws were not keyed
            return self.try_call(sample, node)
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

    def run(self, epoch: int, keys: np.ndarray, buffer: BatchBuffer, may_offload: bool = True) -> Part:
        draws = self._order.draws(epoch, keys, self.pipeline.draw_counts)
        return Part(None, self._run(keys, buffer.finish(self._workers), draws, len(self.pipeline.steps), may_offload))

    def averages(self, sample: int, node: int | None = None) -> dict[str, float]:
        """Of a finished sample's finite values, in each field whose scale `normalize` has assumed."""
        made = sample_of(self.alone(0, np.array([sample]), node), 0)
        finite = {name: made[name][np.isfinite(made[name])] for name in self.pipeline.assumed_unit}
        return {name: float(values.sum(dtype=float)) / max(values.size, 1) for name, values in finite.items()}

    def check_scale(self, averages: Sequence[dict[str, float]]) -> None:
        for name, where in self.pipeline.assumed_unit.items():
            if (average := sum(each[name] for each in averages) / max(len(averages), 1)) > OFF_SCALE:
                raise ConfigError(
                    f'{where}: the means and stddevs are 0..1, but field "{name}" has floats so large that the results '
                    f"would average {average:.0f}: state `max_value`, such as 255, or 1 to take the numbers as they are"
                )

    def alone(self, epoch: int, keys: np.ndarray, node: int | None = None) -> Columns:
        """One batch of finished samples, on the CPU, made now from their files or the store of that `node`."""
        buffer = BatchBuffer(self.pipeline.fields, len(keys), BufferPool(), self.pipeline.coefficients)
        if len(keys):
            sent = self.buffer(len(keys)) if self.pipeline.has_user_steps else buffer
            self._supply.fill(sent, epoch, keys, node)
            if self.pipeline.has_user_steps:
                buffer.add(self.run(epoch, keys, sent, may_offload=False))
        with self._supply.explaining(keys):
            shift_indices(columns := buffer.finish(self._workers), self.pipeline.fields, np.zeros(1, np.int64))
        return columns

    def close(self) -> None:
        for spread in self._spread.values():
            spread.close()
        self._pool.clear()

    def _run(self, keys: np.ndarray, columns: Columns, draws: Draws, stop: int, may_offload: bool = False) -> Plans:
        plans = _plans(columns, self.pipeline.sent)
        for number in range(self.pipeline.owner_steps, stop):
            step = self.pipeline.steps[number]
            if isinstance(step.transform, ColumnTransform):
                for rows in {field.rows for field in step.before.values()}:
                    alike = {name: plans[name] for name, field in step.before.items() if field.rows == rows}
                    times = rows or 1
                    with self._supply.explaining(keys.repeat(times)):
                        plans |= self.pipeline.plan(
                            alike, [each.repeat(times, axis=0) for each in draws], number, number + 1
                        )
            else:
                made = columns if number == self.pipeline.owner_steps else self._made(step, plans, len(keys))
                plans = self._apply(number, keys, made, draws, may_offload)
        return plans

    def _made(self, step: BoundTransform, plans: Plans, count: int) -> Columns:
        buffer = BatchBuffer(step.before, count, self._pool)
        buffer.add(Part(None, plans))
        return buffer.finish(self._workers)

    def _apply(self, number: int, keys: np.ndarray, columns: Columns, draws: Draws, may_offload: bool) -> Plans:
        step = self.pipeline.steps[number]
        assert step.after
        if (spread := self._spread.get(number) if may_offload else None) is None:
            spread = SpreadStep(step, self._supply, self._pool, may_offload)
        if may_offload:
            self._spread[number] = spread
        results = spread.run(keys, self._rows(step, keys, columns, draws))
        ragged = {name: ColumnPlan(Views.of_arrays(results.listed(name))) for name in results.ragged}
        return _plans(dict(results.dense), step.after) | ragged

    def _rows(self, step: BoundTransform, keys: np.ndarray, columns: Columns, draws: Draws) -> Rows:
        ids, own = self._order.ids_in(keys), np.empty((len(keys), 0)) if step.slot is None else draws[step.slot]
        return Rows(columns, own, ids, lambda row: self._supply.mixture.names(ids[row : row + 1])[0])


def _plans(columns: Columns, fields: Fields) -> Plans:
    return {name: as_plan(by_row(column) if fields[name].rows else column) for name, column in columns.items()}  # type: ignore[arg-type]


def bound_together(supply: RoleSupply, holes: np.ndarray, cluster: Cluster) -> UserSteps:
    """Each of the samples to try is tried by one rank, of the node that has it. Collective."""
    steps = UserSteps(supply)

    def tried(work: Callable[[int, int], T], count: int) -> list[T]:
        ids = steps.ids_to_try(holes, count)
        mine = ids[supply.homes(ids) == cluster.node][cluster.local_rank :: cluster.local_size].tolist()
        results = cluster.gather(cluster.agree(lambda: [work(sample, cluster.node) for sample in mine]))
        return [result for each in results for result in each]

    while not steps.pipeline.complete:
        cluster.agree(partial(steps.bind_call, tried(steps.try_call, TRIED)))
    cluster.agree(partial(check_concatenated, steps.pipeline.fields))
    if steps.pipeline.assumed_unit:
        cluster.agree(partial(steps.check_scale, tried(steps.averages, AVERAGED)))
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
