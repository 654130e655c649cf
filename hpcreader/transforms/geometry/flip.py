from typing import ClassVar

import numpy as np

from hpcreader.config.model import Fraction
from hpcreader.transforms.geometry.base import Size, Spatial
from hpcreader.transforms.samples import Boxes, Samples
from hpcreader.transforms.targets import Targets


class Flip(Spatial):
    """Reverses one axis if its one draw is below `p`."""

    axis: ClassVar[int]  # 1 is the last

    p: Fraction = 0.5

    @property
    def draws(self) -> int:
        return 1

    @property
    def axes(self) -> int:
        return max(self.axis, 2)

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        size, chosen = on.size(samples), draws[0] < self.p
        flipped = on.plan(samples, lambda plan, _: plan.flipped(-self.axis, chosen))
        return flipped if self.axis > 2 else flipped.with_boxes(lambda boxes: self._mirror(boxes, chosen, size), size)

    def _mirror(self, boxes: Boxes, chosen: np.ndarray, size: Size) -> np.ndarray:
        low, high = self.axis - 1, self.axis + 1
        mirrored = boxes.corners.astype(np.float32)
        mirrored[:, [low, high]] = np.c_[boxes.of_each(size[-self.axis])] - boxes.corners[:, [high, low]]
        return np.where(chosen[boxes.owners, None], mirrored, boxes.corners)


class HorizontalFlip(Flip):
    axis = 1


class VerticalFlip(Flip):
    axis = 2


class DepthFlip(Flip):
    axis = 3
