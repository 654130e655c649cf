"""A pipeline's transforms, bound to the fields that they will meet."""

import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from hpcreader.core.columns import Columns, Views, sample_of
from hpcreader.core.errors import DataError, ReaderError, UnsuitableSample
from hpcreader.core.fields import Field, Fields, Sample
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

    def plan(self, samples: Samples, draws: Draws) -> Samples:
        assert isinstance(self.transform, ColumnTransform)
        try:
            return self.transform.plan(samples, self.on, np.empty(0) if self.slot is None else draws[self.slot].T)
        except UnsuitableSample as error:
            raise UnsuitableSample(f"{self.where}: {error}", error.index) from None

    def apply(self, columns: Columns, row: int, draws: Draws) -> Sample:
        """Run its Python on one sample, and check that the result has the fields that later steps were bound to."""
        assert isinstance(self.transform, SampleTransform)
        with self._explained():
            own = np.empty(0) if self.slot is None else draws[self.slot][row]
            sample = self.transform.apply(sample_of(columns, row), self.on, own)
            if self.after is not None:
                check_result(sample, self.after)
        return sample

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ReaderError as error:
            raise type(error)(f"{self.where}: {error}") from error
        except (Exception, SystemExit) as error:
            raise DataError(f"a transform failed:\n{''.join(traceback.format_exception(error)).rstrip()}") from None


@dataclass(frozen=True)
class BoundPipeline:
    """The node that owns a sample plans the first steps. Those from the first that is Python are the receiver's."""

    steps: tuple[BoundTransform, ...]
    fixed_steps: int  # the leading steps that draw nothing, keep uint8 and treat each frame alone
    owner_steps: int
    sent: Fields  # after the owner's steps
    fields: Fields  # after all steps
    coefficients: dict[str, Coefficients]  # a last scale and bias, which go into the pass that makes the batch

    @property
    def complete(self) -> bool:
        """False if it ends at a `call` that has to be tried before the rest can be bound."""
        return not self.steps or self.steps[-1].after is not None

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
        samples = Samples({name: _imagined(fields[name], each) for name, each in shapes.items()})
        for step in self.steps[: self.owner_steps]:
            if step.transform.reads_values or not shapes.keys() >= set(step.on.names):  # type: ignore[attr-defined]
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
