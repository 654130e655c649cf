from typing import Annotated

import numpy as np
import pydantic

from hpcreader.config.model import Fraction
from hpcreader.core.errors import ConfigError
from hpcreader.core.fields import Field
from hpcreader.kernels.plan import ColumnPlan
from hpcreader.transforms.base import MAX_AREA, Numbers, between, pick
from hpcreader.transforms.geometry.base import Spatial, pad
from hpcreader.transforms.samples import Samples
from hpcreader.transforms.targets import Targets, Values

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

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        whether, zoom, down, right = draws
        height, width = on.size(samples)
        most = np.clip(np.sqrt(MAX_AREA / (height * width)), 1, self.max_expand_ratio)
        ratio = np.where(whether < self.p, between(zoom, 1, most), 1)
        rows, columns = (height * ratio).astype(np.int64), (width * ratio).astype(np.int64)
        corner = -pick(down, rows - height + 1), -pick(right, columns - width + 1)
        return pad(samples, on, corner, (rows, columns), lambda plan, values: self.fill or _mean_colour(plan, values))


def _mean_colour(pixels: ColumnPlan, values: Values) -> tuple[float, ...]:
    """Zero for anything but colour pixels: that is the mean of normalised ones, and a mask's background."""
    if values.peak is None or len(pixels.shape) < 3 or np.any(pixels.shape[0] != 3):
        return (0,)
    return tuple(mean * values.peak / 255 for mean in VOC_MEANS[:: -1 if values.bgr else 1])
