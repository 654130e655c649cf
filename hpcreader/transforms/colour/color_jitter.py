from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from hpcreader.kernels import tables
from hpcreader.transforms.base import Factor, between
from hpcreader.transforms.colour.base import Color, recoloured
from hpcreader.transforms.samples import Samples
from hpcreader.transforms.targets import Targets

ADJUSTMENTS = {
    "brightness": tables.BRIGHTNESS,
    "contrast": tables.CONTRAST,
    "saturation": tables.SATURATION,
    "hue": tables.HUE,
}
Turns = Annotated[float, Field(ge=-0.5, le=0.5)]


class ColorJitter(Color):
    """Adjustments by uniform factors, in random order; a range of 0 to 0 is skipped.

    Draws: the four factors, then four keys that sort them.
    """

    ranges = tuple((f"min_{name}_factor", f"max_{name}_factor") for name in ADJUSTMENTS)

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

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        ends = np.array([[getattr(self, end) for end in pair] for pair in self.ranges])
        used = np.flatnonzero(ends.any(axis=1))
        if not len(used):
            return samples
        order = used[draws[4 + used].argsort(axis=0, kind="stable")]
        factors = between(np.take_along_axis(draws, order, axis=0), ends[order, 0], ends[order, 1])
        changes = np.stack([np.array(list(ADJUSTMENTS.values()))[order], factors]).T.reshape(len(samples), -1)
        return on.plan(samples, partial(recoloured, changes=changes))
