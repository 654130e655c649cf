from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from hpcreader.core.fields import Sample
from hpcreader.transforms.base import Factor, between
from hpcreader.transforms.color import Color, brightness, contrast, hue, saturation
from hpcreader.transforms.targets import Targets

ADJUSTMENTS = (brightness, contrast, saturation, hue)
Turns = Annotated[float, Field(ge=-0.5, le=0.5)]


class ColorJitter(Color):
    """Adjustments by uniform factors, in random order; a range of 0 to 0 is skipped.

    Draws: the four factors, then four keys that sort them.
    """

    ranges = tuple((f"min_{adjust.__name__}_factor", f"max_{adjust.__name__}_factor") for adjust in ADJUSTMENTS)

    min_brightness_factor: Factor = 0
    max_brightness_factor: Factor = 0
    min_contrast_factor: Factor = 0
    max_contrast_factor: Factor = 0
    min_saturation_factor: Factor = 0
    max_saturation_factor: Factor = 0
    min_hue_factor: Turns = 0
    max_hue_factor: Turns = 0

    @property
    def draws(self) -> int:
        return 8

    def apply(self, sample: Sample, on: Targets, draws: np.ndarray) -> Sample:
        for index in np.argsort(draws[4:], kind="stable"):
            low, high = (getattr(self, end) for end in self.ranges[index])
            if low or high:
                factor = between(float(draws[index]), low, high)
                sample = on.map_with_values(sample, partial(ADJUSTMENTS[index], factor=factor))
        return sample
