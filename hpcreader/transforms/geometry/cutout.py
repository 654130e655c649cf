from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from hpcreader.kernels.plan import Each, bits_of
from hpcreader.transforms.base import Length, pick
from hpcreader.transforms.geometry.base import Spatial
from hpcreader.transforms.samples import Samples
from hpcreader.transforms.targets import Targets


class Cutout(Spatial):
    """Sets squares to zero. Draws: the row and column of each centre."""

    moves_pixels = False

    num_holes: Annotated[int, Field(gt=0, le=1000)] = 1
    length: Length
    distribution: Literal["clipped", "lbann"] = "clipped"

    @property
    def draws(self) -> int:
        return 2 * self.num_holes

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        height, width = on.size(samples)
        edges = np.stack([*self._edges(draws[0::2], height), *self._edges(draws[1::2], width)])
        holes = edges.T.reshape(len(samples), -1)
        return on.plan(samples, lambda plan, _: plan.edited(("erase", bits_of(plan.dtype)), holes))

    def _edges(self, draws: np.ndarray, size: Each) -> tuple[np.ndarray, np.ndarray]:
        start = pick(draws, size) - self.length // 2
        first = np.maximum(start, 0)
        if self.distribution == "lbann":  # it slides a hole in from the near edge, and spares the last pixel
            return first, np.minimum(first + self.length, size - 1)
        return first, np.minimum(start + self.length, size)
