from dataclasses import replace

import numpy as np

from hpcreader.core.fields import Field, Sample
from hpcreader.transforms.color import Color
from hpcreader.transforms.targets import Targets


class Colorize(Color):
    """To three channels, by repeating a single one."""

    def output_field(self, name: str, field: Field) -> Field:
        return replace(super().output_field(name, field), shape=(3, *field.shape[1:]))

    def apply(self, sample: Sample, on: Targets, draws: np.ndarray) -> Sample:
        return on.map(sample, lambda array: array if len(array) == 3 else np.broadcast_to(array, (3, *array.shape[1:])))
