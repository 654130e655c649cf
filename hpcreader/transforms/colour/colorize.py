from dataclasses import replace

import numpy as np

from hpcreader.core.fields import Field
from hpcreader.transforms.colour.base import Color
from hpcreader.transforms.samples import Samples
from hpcreader.transforms.targets import Targets


class Colorize(Color):
    """To three channels, by repeating a single one."""

    def output_field(self, name: str, field: Field) -> Field:
        return replace(super().output_field(name, field), shape=(3, *field.shape[1:]))

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        return on.plan(samples, lambda plan, _: plan if np.all(plan.shape[0] == 3) else plan.channels(3))
