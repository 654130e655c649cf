from typing import Annotated, Literal

import numpy as np
from pydantic import Field, model_validator

from hpcreader.config.model import Fraction
from hpcreader.kernels.plan import ColumnPlan, Each, bits_of, blending_type
from hpcreader.transforms.base import Factor, between
from hpcreader.transforms.geometry.base import Resampling
from hpcreader.transforms.samples import Boxes, Samples
from hpcreader.transforms.targets import Targets

Shear = Annotated[float, Field(gt=-90, lt=90)]


class RandomAffine(Resampling):
    """Shears, scales and turns about the centre, then shifts. Draws: angle, shift right, shift down, scale, shear."""

    ranges = (("rotate_min", "rotate_max"), ("scale_min", "scale_max"), ("shear_min", "shear_max"))

    rotate_min: float = 0  # degrees, clockwise
    rotate_max: float = 0
    translate_h: Fraction = 0
    translate_w: Fraction = 0
    scale_min: Factor = 0  # 0 to 0 is no scaling
    scale_max: Factor = 0
    shear_min: Shear = 0
    shear_max: Shear = 0
    interpolation: Literal["nearest", "bilinear"] = "nearest"
    border: Literal["zero", "replicate"] = "zero"

    @model_validator(mode="after")
    def _leaves_something(self) -> "RandomAffine":
        if self.scale_max and not self.scale_min:
            raise ValueError("scale_min must be above 0")
        return self

    @property
    def draws(self) -> int:
        return 5

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        size = on.size(samples)
        linear, shift = self._motion(size[0], size[1], draws)
        # The kernel counts from the centre of the first pixel, and boxes from its corner.
        back = np.linalg.inv(linear)
        matrices = np.concatenate([back, back @ (0.5 - shift[..., None]) - 0.5], axis=2).reshape(-1, 6)
        numbers = np.c_[matrices, np.full(len(samples), self.border == "replicate")]

        def warp(plan: ColumnPlan, mask: bool) -> ColumnPlan:
            if mask or self.interpolation == "nearest":
                return plan.edited(("warp", bits_of(plan.dtype), False), numbers, into=plan.dtype)
            dtype = blending_type(plan.dtype)
            return plan.as_type(dtype).edited(("warp", dtype.name, True), numbers, into=dtype).as_type(plan.dtype)

        return self.resample(samples, on, warp).with_boxes(lambda boxes: _enclose(boxes, linear, shift), size)

    def _motion(self, height: Each, width: Each, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each sample, a point (x, y) goes to `linear @ point + shift`."""
        angle, right, down, scale, shear = draws
        angle = np.radians(between(angle, self.rotate_min, self.rotate_max))
        slant = -np.tan(np.radians(between(shear, self.shear_min, self.shear_max)))
        scale = between(scale, self.scale_min, self.scale_max) if self.scale_max else 1
        cos, sin = scale * np.cos(angle), scale * np.sin(angle)
        linear = np.stack([cos, cos * slant - sin, sin, sin * slant + cos], axis=1).reshape(-1, 2, 2)
        centre = np.column_stack(np.broadcast_arrays(width, height, angle)[:2]) / 2
        shift = np.rint([(2 * right - 1) * self.translate_w * width, (2 * down - 1) * self.translate_h * height]).T
        return linear, centre + shift - (linear @ centre[..., None])[..., 0]


def _enclose(boxes: Boxes, linear: np.ndarray, shift: np.ndarray) -> np.ndarray:
    corners = boxes.corners[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] @ linear[boxes.owners].mT + shift[boxes.owners, None]
    return np.hstack([corners.min(axis=1), corners.max(axis=1)])
