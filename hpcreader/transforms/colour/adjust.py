from functools import partial
from typing import ClassVar

import numpy as np

from hpcreader.kernels import tables
from hpcreader.transforms.base import Factor
from hpcreader.transforms.colour.base import Color, recoloured
from hpcreader.transforms.samples import Samples
from hpcreader.transforms.targets import Targets


class Adjustment(Color):
    """One of `color_jitter`'s adjustments, by a fixed `factor`."""

    change: ClassVar[int]
    factor: Factor

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        return on.plan(samples, partial(recoloured, changes=np.array([self.change, self.factor])))


class AdjustBrightness(Adjustment):
    change = tables.BRIGHTNESS


class AdjustContrast(Adjustment):
    change = tables.CONTRAST


class AdjustSaturation(Adjustment):
    change = tables.SATURATION
