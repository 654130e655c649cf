import math
from typing import Literal

import numpy as np

from hpcreader.kernels.plan import Each
from hpcreader.transforms.base import Area, Length, Ratio, between, pick
from hpcreader.transforms.geometry.base import Resizing, Size, crop
from hpcreader.transforms.samples import Samples
from hpcreader.transforms.targets import Targets

TRIES = 10


class RandomResizedCrop(Resizing):
    """A part of random area and aspect ratio, resized. Draws: top, left, then area, ratio and swap for each try."""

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

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        height, width = on.size(samples)
        part = crop(samples, on, *self.place(height, width, draws))
        return self.resize(part, on, (self.height, self.width))

    def place(self, height: Each, width: Each, draws: np.ndarray) -> tuple[Size, Size]:
        """The corner and the size of each sample's part."""
        rows, columns = self._tries(height * width, draws[2::3], draws[3::3], draws[4::3])
        fits = (rows > 0) & (rows <= height) & (columns > 0) & (columns <= width)
        first = fits.argmax(axis=0), np.arange(draws.shape[1])
        found, (most_rows, most_columns) = fits[first], self._largest(height, width)
        rows = np.where(found, rows[first], most_rows).astype(np.int64)
        columns = np.where(found, columns[first], most_columns).astype(np.int64)
        top = np.where(found, pick(draws[0], height - rows + 1), (height - rows) // 2)
        left = np.where(found, pick(draws[1], width - columns + 1), (width - columns) // 2)
        return (top, left), (rows, columns)

    def _tries(self, pixels: Each, area: np.ndarray, ratio: np.ndarray, swap: np.ndarray) -> Size:
        area = pixels * between(area, self.scale_min, self.scale_max)
        if self.distribution == "lbann":
            ratio = between(ratio, self.ar_min, self.ar_max)
            rows, columns = np.floor(np.sqrt(area / ratio)), np.floor(np.sqrt(area * ratio))
            return np.where(swap < 0.5, columns, rows), np.where(swap < 0.5, rows, columns)
        ratio = np.exp(between(ratio, math.log(self.ar_min), math.log(self.ar_max)))
        return np.rint(np.sqrt(area / ratio)), np.rint(np.sqrt(area * ratio))

    def _largest(self, height: Each, width: Each) -> Size:
        """The part of an image that no try fits."""
        low, high = (1, 1) if self.distribution == "lbann" else (self.ar_min, self.ar_max)
        return np.maximum(np.minimum(height, np.rint(width / low)), 1), np.maximum(
            np.minimum(width, np.rint(height * high)), 1
        )
