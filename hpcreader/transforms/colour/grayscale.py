from dataclasses import replace

import numpy as np

from hpcreader.core.fields import Field
from hpcreader.kernels import tables
from hpcreader.kernels.plan import ColumnPlan
from hpcreader.transforms.colour.base import Color, recoloured
from hpcreader.transforms.samples import Samples
from hpcreader.transforms.targets import Targets, Values


class Grayscale(Color):
    """To one channel, by the weights of ITU-R BT.601."""

    keep_channels: bool = False  # each of which is then grey

    def at_random(self) -> "Grayscale":
        return self.model_copy(update={"keep_channels": True})

    def output_field(self, name: str, field: Field) -> Field:
        after = super().output_field(name, field)
        return after if self.keep_channels else replace(after, shape=(1, *field.shape[1:]))

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        return on.plan(samples, self._grey)

    def _grey(self, plan: ColumnPlan, values: Values) -> ColumnPlan:
        if np.all(plan.shape[0] == 1):
            return plan
        grey = recoloured(plan, values, np.array([tables.SATURATION, 0]))
        return grey if self.keep_channels else grey.channels(1)
