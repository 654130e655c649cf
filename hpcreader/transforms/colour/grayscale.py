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

    def output_field(self, name: str, field: Field) -> Field:
        return replace(super().output_field(name, field), shape=(1, *field.shape[1:]))

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        return on.plan(samples, _grey)


def _grey(plan: ColumnPlan, values: Values) -> ColumnPlan:
    return (
        plan if np.all(plan.shape[0] == 1) else recoloured(plan, values, np.array([tables.SATURATION, 0])).channels(1)
    )
