from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from hpcreader.core.fields import Sample
from hpcreader.transforms.base import Length, Spatial, pick
from hpcreader.transforms.targets import Targets


class Cutout(Spatial):
    """Sets squares to zero. Draws: the row and column of each centre."""

    num_holes: Annotated[int, Field(gt=0, le=1000)] = 1
    length: Length
    distribution: Literal["clipped", "lbann"] = "clipped"

    @property
    def draws(self) -> int:
        return 2 * self.num_holes

    def apply(self, sample: Sample, on: Targets, draws: np.ndarray) -> Sample:
        height, width = on.size(sample)
        sample = on.map(sample, lambda array: array.copy(order="K"))
        for row, column in draws.reshape(-1, 2).tolist():
            for name in on.names:
                sample[name][..., self._span(row, height), self._span(column, width)] = 0
        return sample

    def _span(self, draw: float, size: int) -> slice:
        start = pick(draw, size) - self.length // 2
        if self.distribution == "lbann":  # it slides a hole in from the near edge, and spares the last pixel
            return slice(max(start, 0), min(max(start, 0) + self.length, size - 1))
        return slice(max(start, 0), start + self.length)
