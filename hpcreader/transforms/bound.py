"""A pipeline's transforms, bound to the fields that they will meet."""

import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hpcreader.core.columns import Views
from hpcreader.core.errors import DataError, ReaderError, UnsuitableSample
from hpcreader.core.fields import Field, Fields, NamedSample, Sample
from hpcreader.kernels.plan import FLOAT32, Coefficients, ColumnPlan
from hpcreader.transforms.base import ColumnTransform, SampleTransform, Transform
from hpcreader.transforms.samples import Boxes, Plans, Samples
from hpcreader.transforms.targets import Targets

#: For each random transform of a pipeline, a row of numbers for each sample.
Draws = Sequence[np.ndarray]


@dataclass(frozen=True)
class BoundTransform:
    transform: Transform
    on: Targets
    slot: int | None  # which of the draws are its own
    where: str = field(compare=False)  # "file:line: name"
    before: Fields = field(compare=False)
    after: Fields | None = field(compare=False)  # None for a `call` that has not been tried yet
    chance: float = 1  # that a sample gets it. Below 1, one more draw decides, after the transform's own

    def plan(self, samples: Samples, draws: Draws) -> Samples:
        assert isinstance(self.transform, ColumnTransform)
        on, own = self.on.within(samples.plans), np.empty(0) if self.slot is None else draws[self.slot].T
        try:
            if not on.names or self.chance == 1:
                return self.transform.plan(samples, on, own) if on.names else samples
            before, chosen = on.plan(samples, lambda plan, _: plan.owned()), own[-1] < self.chance
            after = self.transform.plan(before, on, own[:-1])
        except UnsuitableSample as error:
            raise UnsuitableSample(f"{self.where}: {error}", error.index) from None
        plans = {name: after.plans[name].only_where(chosen, before.plans[name]) for name in on.names}
        return Samples(
            after.plans | plans, after.boxes and before.boxes and after.boxes.only_where(chosen, before.boxes)
        )

    def apply(self, sample: NamedSample, draws: np.ndarray) -> Sample:
        """Run its Python on one sample, and check that the result has the fields that later steps were bound to."""
        assert isinstance(self.transform, SampleTransform)
        with self._explained():
            chosen = self.chance == 1 or draws[-1] < self.chance
            result = self.transform.apply(sample, self.on, draws[: self.transform.draws]) if chosen else sample
            if self.after is not None:
                check_result(result, self.after)
        return result

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ReaderError as error:
            raise type(error)(f"{self.where}: {error}") from error
        except (Exception, SystemExit) as error:
            raise DataError(f"a transform failed:\n{''.join(traceback.format_exception(error)).rstrip()}") from None


class ForegroundDraw(NamedTuple):
    """A draw that picks a voxel of a mask, for a crop of the fields `cropped`."""

    slot: int
    place: int  # among the slot's draws
    mask: str
    cropped: frozenset[str]


@dataclass(frozen=True)
class BoundPipeline:
    """The node that owns a sample plans the first steps. Those from the first that is Python are the receiver's.

    Plans and coefficients are for the rows of a time window, each with its sample's draws.
    """

    steps: tuple[BoundTransform, ...]
    fixed_steps: int  # the leading steps that draw nothing, keep uint8 and treat each frame alone
    owner_steps: int
    sent: Fields  # after the owner's steps
    fields: Fields  # after all steps
    coefficients: dict[str, Coefficients]  # a last scale and bias, which go into the pass that makes the batch
    draw_counts: list[int]
    assumed_unit: dict[str, str]  # fields whose scale only samples can show, and where each is normalized

    @property
    def complete(self) -> bool:
        """False if it ends at a `call` that has to be tried before the rest can be bound."""
        return not self.steps or self.steps[-1].after is not None

    @property
    def has_user_steps(self) -> bool:
        return self.owner_steps < len(self.steps)

    @cached_property
    def foreground_draws(self) -> list[ForegroundDraw]:
        shares = [(step, getattr(step.transform, "foreground", None)) for step in self.steps[: self.owner_steps]]
        return [
            ForegroundDraw(step.slot or 0, step.transform.draws - 1, share.field, frozenset(step.on.names))
            for step, share in shares
            if share
        ]

    @property
    def delivered(self) -> Fields:
        return self.fields | {name: replace(self.fields[name], dtype=FLOAT32) for name in self.coefficients}

    def plan(self, plans: Plans, draws: Draws, start: int = 0, stop: int | None = None) -> Plans:
        """The plans after `steps[start:stop]`, none of which may be Python. By default that is the owner's steps."""
        steps = self.steps[start : self.owner_steps if stop is None else stop]
        if not steps:
            return plans
        samples = Samples(plans, Boxes.among(plans, steps[0].before))
        for step in steps:
            samples = step.plan(samples, draws)
        return samples.all_plans()

    def boxes_read(self, shapes: Mapping[str, np.ndarray], draws: Draws) -> dict[str, np.ndarray]:
        """For arrays of these shapes, a row a sample, the `box_read` of each. Raises as planning would for them."""
        if not self.owner_steps:
            return {}
        fields = self.steps[0].before
        samples = Samples({name: _imagined(fields[name], each) for name, each in shapes.items() if name in fields})
        for step in self.steps[: self.owner_steps]:
            if step.transform.reads_values:  # type: ignore[attr-defined]
                break
            samples = step.plan(samples, draws)
        return {name: plan.box_read() for name, plan in samples.plans.items()}


def _imagined(field: Field, shapes: np.ndarray) -> ColumnPlan:
    return ColumnPlan(Views(field.dtype, np.zeros(len(shapes), np.int64), shapes.T, None, None))


def check_result(sample: Sample, fields: Fields) -> None:
    if sample.keys() != fields.keys():
        raise DataError(f"it must give every sample the same keys, but gave {sorted(sample)} and {sorted(fields)}")
    for name, array in sample.items():
        known = fields[name]
        if array.dtype != known.dtype or array.ndim != len(known.shape):
            remedy = "give it one type and one number of axes"
        elif array.shape != known.shape and any(
            n not in (None, m) for n, m in zip(known.shape, array.shape, strict=True)
        ):
            remedy = f"if its shape varies, give the call `ragged: [{name}]`, and every batch will have a list of them"
        else:
            continue
        raise DataError(
            f'it gave "{name}" as {Field(array.dtype, array.shape)}, but as {known} for other samples: {remedy}'
        )
