from dataclasses import replace

import numpy as np

from hpcreader.core.fields import Field, Sample
from hpcreader.transforms.color import Color, grey
from hpcreader.transforms.targets import Targets


class Grayscale(Color):
    """To one channel, by the weights of ITU-R BT.601."""

    def output_field(self, name: str, field: Field) -> Field:
        return replace(super().output_field(name, field), shape=(1, *field.shape[1:]))

    def apply(self, sample: Sample, on: Targets, draws: np.ndarray) -> Sample:
        return on.map_with_values(sample, grey)
