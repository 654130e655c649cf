from dataclasses import replace

import numpy as np

from hpcreader.core.fields import Sample
from hpcreader.transforms.color import Color
from hpcreader.transforms.targets import Targets, Values


class Bgr(Color):
    """Reverses the channels, as a view. Later steps still know which is red."""

    def output_values(self, values: Values) -> Values:
        return replace(values, bgr=not values.bgr)

    def apply(self, sample: Sample, on: Targets, draws: np.ndarray) -> Sample:
        return on.map(sample, lambda array: array[::-1])
