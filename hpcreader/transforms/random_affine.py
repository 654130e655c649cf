import math
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, model_validator

from hpcreader.config.model import Fraction
from hpcreader.core.errors import DataError
from hpcreader.core.fields import Sample
from hpcreader.core.opencv import cv2
from hpcreader.transforms.base import Factor, between
from hpcreader.transforms.resample import Resampling, blend
from hpcreader.transforms.targets import Targets

Shear = Annotated[float, Field(gt=-90, lt=90)]
LONGEST_WARP = 2**15 - 2  # OpenCV's limit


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

    def apply(self, sample: Sample, on: Targets, draws: np.ndarray) -> Sample:
        height, width = on.size(sample)
        if max(height, width) > LONGEST_WARP:
            raise DataError(f"{height} x {width} pixels have a side longer than {LONGEST_WARP}: resize first")
        linear, shift = self._motion(height, width, *draws.tolist())
        # OpenCV counts from the centre of the first pixel, and boxes from its corner.
        matrix = np.column_stack([linear, shift + linear @ [0.5, 0.5] - 0.5])
        sample = dict(sample)
        for name in on.names:
            array = sample[name]
            if self.is_mask(name, array) or (self.interpolation == "nearest" and array.dtype != np.uint8):
                sample[name] = self._warp_exactly(matrix, array)
            else:
                sample[name] = blend(array, (height, width), partial(self._warp, matrix, self.interpolation))
        return on.move_boxes(sample, lambda boxes: _enclose(boxes, linear, shift))

    def _motion(
        self, height: int, width: int, angle: float, right: float, down: float, scale: float, shear: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """A point (x, y) goes to `linear @ point + shift`."""
        angle = math.radians(between(angle, self.rotate_min, self.rotate_max))
        shear = math.radians(between(shear, self.shear_min, self.shear_max))
        scale = between(scale, self.scale_min, self.scale_max) or 1
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        linear = scale * turn @ [[1, -math.tan(shear)], [0, 1]]
        centre = np.array([width, height]) / 2
        shift = np.rint([(2 * right - 1) * self.translate_w * width, (2 * down - 1) * self.translate_h * height])
        return linear, centre + shift - linear @ centre

    def _warp(self, matrix: np.ndarray, interpolation: str, frame: np.ndarray) -> np.ndarray:
        flags = cv2.INTER_NEAREST if interpolation == "nearest" else cv2.INTER_LINEAR
        border = cv2.BORDER_CONSTANT if self.border == "zero" else cv2.BORDER_REPLICATE
        return cv2.warpAffine(frame, matrix, frame.shape[1::-1], flags=flags, borderMode=border)

    def _warp_exactly(self, matrix: np.ndarray, array: np.ndarray) -> np.ndarray:
        """Nearest pixels of any type: warp their numbers, counted from 1, and look them up."""
        height, width = array.shape[-2:]
        numbers = self._warp(matrix, "nearest", np.arange(1.0, height * width + 1).reshape(height, width))
        warped = array.reshape(*array.shape[:-2], -1).take(numbers.astype(np.intp) - 1, axis=-1)
        warped[..., numbers == 0] = 0
        return warped


def _enclose(boxes: np.ndarray, linear: np.ndarray, shift: np.ndarray) -> np.ndarray:
    corners = boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] @ linear.T + shift
    return np.hstack([corners.min(axis=1), corners.max(axis=1)])
