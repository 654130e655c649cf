"""A pipeline's transforms, bound to the fields that they will meet."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hpcreader.core.errors import ReaderError
from hpcreader.core.fields import Field, Fields, Sample
from hpcreader.transforms.affine import Coefficients
from hpcreader.transforms.base import Transform
from hpcreader.transforms.call import Call
from hpcreader.transforms.targets import Targets, Values

NO_DRAWS = np.empty(0)


@dataclass(frozen=True)
class Step:
    transform: Transform
    on: Targets | None  # None after a `call`, when only the sample itself can tell
    slot: int | None  # which of the sample's draws are this step's
    where: str = field(compare=False)  # "file:line: name"


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]  # run on each sample
    fixed_steps: int  # the leading steps that draw nothing, keep uint8 and treat each frame alone
    fields: Fields  # after the steps; if `open_ended`, as the first `call` gets them
    values: dict[str, Values]  # what those fields' numbers mean
    open_ended: bool  # a `call` may return anything
    affine: dict[str, Coefficients]  # float32 scale and bias, still to be applied after the steps

    def apply(self, sample: Sample, draws: Sequence[np.ndarray], start: int = 0, stop: int | None = None) -> Sample:
        """Run `steps[start:stop]`. `draws[k]` belongs to the k-th random step. The result may be views of `sample`."""
        values = dict(self.values)
        for step in self.steps[start:stop]:
            before = sample
            try:
                on = step.on or bind(step.transform, self._fields_of(sample), values)[0]
                sample = step.transform.apply(sample, on, NO_DRAWS if step.slot is None else draws[step.slot])
            except ReaderError as error:
                raise type(error)(f"{step.where}: {error}") from error
            if isinstance(step.transform, Call):
                known = {name: Values.of(was) for name, was in self._fields_of(before).items()} | values
                values = {
                    name: known.get(name, Values()).after_call(now) for name, now in self._fields_of(sample).items()
                }
        return sample

    def rows_read(self, draws: Sequence[np.ndarray], height: int, width: int) -> int:
        """How many rows from the top of an image `apply` will read. The rest need not be decoded."""
        if not self.steps or self.steps[0].slot is None:
            return height
        return self.steps[0].transform.rows_read(height, width, draws[self.steps[0].slot])

    def _fields_of(self, sample: Sample) -> Fields:
        fields = {}
        for name, array in sample.items():
            before = self.fields.get(name)
            kind = before.kind if before and len(before.shape) == array.ndim else "array"
            fields[name] = Field(array.dtype, array.shape, kind)
        return fields


def bind(transform: Transform, fields: Fields, values: dict[str, Values]) -> tuple[Targets, Fields]:
    """The transform's targets and the fields after it. Brings `values` up to date."""
    on = transform.targets(fields, values)
    after = transform.output(fields, on)
    values.update(zip(on.names, map(transform.output_values, on.values), strict=True))
    return on, after
