import math
from typing import Annotated

import numpy as np
import pydantic

from hpcreader.config.model import Fraction
from hpcreader.core.errors import ConfigError
from hpcreader.core.fields import Field, Sample
from hpcreader.transforms.base import MAX_AREA, Numbers, Spatial, between, pick
from hpcreader.transforms.targets import Targets, Values, along_channels

VOC_MEANS = (123, 117, 104)


class SsdExpand(Spatial):
    """SSD's zoom out: the image at a random place on a larger canvas. Draws: whether, ratio, top and left."""

    p: Fraction = 0.5
    max_expand_ratio: Annotated[float, pydantic.Field(ge=1, le=16)] = 4
    fill: Numbers | None = None  # one value or one a channel, on the pixels' own scale; default: VOC's mean colour

    @property
    def draws(self) -> int:
        return 4

    def output_size(self, size: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return None, None

    def output_field(self, name: str, field: Field) -> Field:
        if self.fill and len(self.fill) not in (1, field.shape[0] if len(field.shape) > 2 else 1):
            raise ConfigError(f'fill has {len(self.fill)} values, but field "{name}" is {field}')
        if self.fill and field.dtype.kind in "iu":
            limits = np.iinfo(field.dtype)
            if not all(value.is_integer() and limits.min <= value <= limits.max for value in self.fill):
                raise ConfigError(f'field "{name}" is {field.dtype}: fill takes integers, {limits.min} to {limits.max}')
        return super().output_field(name, field)

    def apply(self, sample: Sample, on: Targets, draws: np.ndarray) -> Sample:
        whether, zoom, down, right = draws.tolist()
        if whether >= self.p:
            return sample
        height, width = on.size(sample)
        most = min(self.max_expand_ratio, max(math.sqrt(MAX_AREA / (height * width)), 1))
        rows, columns = (int(length * between(zoom, 1, most)) for length in (height, width))
        corner = pick(down, rows - height + 1), pick(right, columns - width + 1)
        return on.paste(sample, corner, (rows, columns), self._background)

    def _background(self, canvas: np.ndarray, values: Values) -> np.ndarray:
        """One row of it, since whole rows copy far faster than one interleaved colour."""
        row = np.empty_like(canvas[..., :1, :])
        row[...] = along_channels(self.fill or _mean_colour(canvas, values), canvas.ndim)
        return row


def _mean_colour(pixels: np.ndarray, values: Values) -> tuple[float, ...]:
    """Zero for anything but colour pixels: that is the mean of normalised ones, and a mask's background."""
    if values.peak is None or pixels.ndim < 3 or len(pixels) != 3:
        return (0,)
    return tuple(mean * values.peak / 255 for mean in VOC_MEANS[:: -1 if values.bgr else 1])
