import math
from typing import Literal

import numpy as np

from hpcreader.core.fields import Sample
from hpcreader.transforms.base import Area, Length, Ratio, between, pick
from hpcreader.transforms.resample import Resizing, Size
from hpcreader.transforms.targets import Targets

TRIES = 10


class RandomResizedCrop(Resizing):
    """A window of random area and aspect ratio, resized. Draws: top, left, then area, ratio and swap for each try."""

    ranges = (("scale_min", "scale_max"), ("ar_min", "ar_max"))

    height: Length
    width: Length
    scale_min: Area = 0.08
    scale_max: Area = 1
    ar_min: Ratio = 3 / 4
    ar_max: Ratio = 4 / 3
    distribution: Literal["torchvision", "lbann"] = "torchvision"

    @property
    def draws(self) -> int:
        return 2 + 3 * TRIES

    def output_size(self, size: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return self.height, self.width

    def apply(self, sample: Sample, on: Targets, draws: np.ndarray) -> Sample:
        height, width = on.size(sample)
        return self.resize(on.crop(sample, *self.place(height, width, draws)), on, (self.height, self.width))

    def rows_read(self, height: int, width: int, draws: np.ndarray) -> int:
        corner, size = self.place(height, width, draws)
        return corner[0] + size[0]

    def place(self, height: int, width: int, draws: np.ndarray) -> tuple[Size, Size]:
        """The window's corner and size."""
        top, left, *tries = draws.tolist()
        for first in range(0, len(tries), 3):
            rows, columns = self._try(height * width, *tries[first : first + 3])
            if 0 < rows <= height and 0 < columns <= width:
                return (pick(top, height - rows + 1), pick(left, width - columns + 1)), (rows, columns)
        rows, columns = self._largest(height, width)
        return ((height - rows) // 2, (width - columns) // 2), (rows, columns)

    def _try(self, pixels: int, area: float, ratio: float, swap: float) -> Size:
        area = pixels * between(area, self.scale_min, self.scale_max)
        if self.distribution == "lbann":
            ratio = between(ratio, self.ar_min, self.ar_max)
            rows, columns = int(math.sqrt(area / ratio)), int(math.sqrt(area * ratio))
            return (columns, rows) if swap < 0.5 else (rows, columns)
        ratio = math.exp(between(ratio, math.log(self.ar_min), math.log(self.ar_max)))
        return round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))

    def _largest(self, height: int, width: int) -> Size:
        """The window for an image that no try fits."""
        low, high = (1, 1) if self.distribution == "lbann" else (self.ar_min, self.ar_max)
        return max(min(height, round(width / low)), 1), max(min(width, round(height * high)), 1)
