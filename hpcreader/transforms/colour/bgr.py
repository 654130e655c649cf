from dataclasses import replace

import numpy as np

from hpcreader.transforms.colour.base import Color
from hpcreader.transforms.samples import Samples
from hpcreader.transforms.targets import Targets, Values


class Bgr(Color):
    """Reverses the channels. Later steps still know which is red."""

    def output_values(self, values: Values) -> Values:
        return replace(super().output_values(values), bgr=not values.bgr)

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        return on.plan(samples, lambda plan, _: plan.flipped(0))
