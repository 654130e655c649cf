from typing import ClassVar

import numpy as np

from hpcreader.config.model import Fraction
from hpcreader.core.fields import Sample
from hpcreader.transforms.base import Spatial
from hpcreader.transforms.targets import Targets


class Flip(Spatial):
    """Reverses one axis, as a view, if its one draw is below `p`."""

    axis: ClassVar[int]  # 1 is the last

    p: Fraction = 0.5

    @property
    def draws(self) -> int:
        return 1

    @property
    def axes(self) -> int:
        return max(self.axis, 2)

    def apply(self, sample: Sample, on: Targets, draws: np.ndarray) -> Sample:
        if draws[0] >= self.p:
            return sample
        flipped = on.map(sample, lambda array: np.flip(array, -self.axis))
        return flipped if self.axis > 2 else on.move_boxes(flipped, lambda boxes: self._mirror(boxes, on.size(sample)))

    def _mirror(self, boxes: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        low, high = self.axis - 1, self.axis + 1
        mirrored = boxes.copy()
        mirrored[:, [low, high]] = size[-self.axis] - boxes[:, [high, low]]
        return mirrored


class HorizontalFlip(Flip):
    axis = 1


class VerticalFlip(Flip):
    axis = 2


class DepthFlip(Flip):
    axis = 3
