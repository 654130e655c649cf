from collections.abc import Callable
from functools import partial
from typing import ClassVar

import numpy as np

from hpcreader.core.fields import Sample
from hpcreader.transforms.base import Factor
from hpcreader.transforms.color import Color, brightness, contrast, saturation
from hpcreader.transforms.targets import Targets


class Adjustment(Color):
    """One of `color_jitter`'s adjustments, by a fixed `factor`."""

    adjust: ClassVar[Callable[..., np.ndarray]]

    factor: Factor

    def apply(self, sample: Sample, on: Targets, draws: np.ndarray) -> Sample:
        return on.map_with_values(sample, partial(self.adjust, factor=self.factor))


class AdjustBrightness(Adjustment):
    adjust = staticmethod(brightness)


class AdjustContrast(Adjustment):
    adjust = staticmethod(contrast)


class AdjustSaturation(Adjustment):
    adjust = staticmethod(saturation)
