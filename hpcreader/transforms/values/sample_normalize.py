from dataclasses import replace

import numpy as np

from hpcreader.core.fields import Field, Fields
from hpcreader.kernels.plan import ColumnPlan, blending_type
from hpcreader.transforms.planes import ChannelsFirst
from hpcreader.transforms.samples import Samples
from hpcreader.transforms.targets import Targets, Values


class SampleNormalize(ChannelsFirst):
    """Gives each sample's field a mean of 0 and a population deviation of 1. A constant one becomes zeros.

    Cells that are NaN or infinite stay so, and do not count.
    """

    per_channel: bool = False  # each index of the first axis by itself

    @property
    def framewise(self) -> bool:
        return False

    def output(self, fields: Fields, on: Targets) -> Fields:
        for name, values in zip(on.names, on.values, strict=True):
            if self.per_channel:
                self.check_channels(name, fields[name], values)
        return super().output(fields, on)

    def output_field(self, name: str, field: Field) -> Field:
        return replace(field, dtype=np.dtype(np.float32))

    def output_values(self, values: Values) -> Values:
        return values.rescaled()

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        return on.plan(samples, self._standardized)

    def _standardized(self, plan: ColumnPlan, values: Values) -> ColumnPlan:
        parts = np.c_[plan.shape[0] if self.per_channel and plan.shape else 1]
        dtype = blending_type(plan.dtype)
        return plan.as_type(dtype).edited(("standardize", dtype.name), parts, into=np.dtype(np.float32))
