"""What the colour transforms share. Results keep their type: whole numbers are rounded, and pixels stay in range."""

import numpy as np

from hpcreader.core.errors import ConfigError
from hpcreader.core.fields import Field
from hpcreader.core.opencv import cv2
from hpcreader.transforms.base import Transform, require_planes
from hpcreader.transforms.layout import cast, map_frames, map_pixels
from hpcreader.transforms.targets import Values

LUMA = np.array([0.299, 0.587, 0.114])


class Color(Transform):
    """Works on fields of one or three channels."""

    def output_field(self, name: str, field: Field) -> Field:
        require_planes(name, field)
        if len(field.shape) < 3 or field.shape[0] not in (1, 3) or field.dtype == bool:
            raise ConfigError(f'field "{name}" is {field}, but 1 or 3 channels of numbers are needed on its first axis')
        return field


def grey(array: np.ndarray, values: Values) -> np.ndarray:
    """One channel."""
    if len(array) == 1:
        return array
    if array.dtype != np.uint8:
        return _like(array, _luma(array, values), values)
    rgb = array[::-1] if values.bgr else array
    return map_pixels(rgb, lambda pixels: cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None])


def brightness(array: np.ndarray, values: Values, factor: float) -> np.ndarray:
    if array.dtype != np.uint8:
        return _like(array, array * factor, values)
    return map_frames(array, array.shape[-2:], lambda frame: cv2.addWeighted(frame, factor, frame, 0, 0))


def contrast(array: np.ndarray, values: Values, factor: float) -> np.ndarray:
    """Away from each frame's mean grey."""
    if array.dtype != np.uint8:
        mean = _luma(array, values).mean(axis=(-2, -1), keepdims=True)
        return _like(array, array * factor + mean * (1 - factor), values)

    def change(frame: np.ndarray) -> np.ndarray:
        greys = frame if frame.ndim == 2 else cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
        return cv2.addWeighted(frame, factor, frame, 0, round(cv2.mean(greys)[0]) * (1 - factor))

    order = slice(None, None, -1 if values.bgr else 1)
    return map_frames(array[order], array.shape[-2:], change, any_order=False)[order]


def saturation(array: np.ndarray, values: Values, factor: float) -> np.ndarray:
    """Away from each pixel's grey."""
    if len(array) == 1:
        return array
    if array.dtype != np.uint8:
        return _like(array, array * factor + _luma(array, values) * (1 - factor), values)
    mix = factor * np.eye(3) + (1 - factor) * (LUMA[::-1] if values.bgr else LUMA)
    return map_pixels(array, lambda pixels: cv2.transform(pixels, mix))


def hue(array: np.ndarray, values: Values, factor: float) -> np.ndarray:
    """Round the colour wheel, by `factor` turns."""
    if len(array) == 1:
        return array

    def change(pixels: np.ndarray) -> np.ndarray:
        hsv: np.ndarray = cv2.cvtColor(pixels, cv2.COLOR_BGR2HSV if values.bgr else cv2.COLOR_RGB2HSV)
        hsv[..., 0] += 360 * factor % 360  # the way back wraps it
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR if values.bgr else cv2.COLOR_HSV2RGB)

    return _like(array, map_pixels(array.astype(np.float32), change), values)


def _luma(array: np.ndarray, values: Values) -> np.ndarray:
    if len(array) == 1:
        return array
    weights = LUMA[::-1] if values.bgr else LUMA
    return array[0:1] * weights[0] + array[1:2] * weights[1] + array[2:3] * weights[2]


def _like(array: np.ndarray, result: np.ndarray, values: Values) -> np.ndarray:
    return cast(result if values.peak is None else result.clip(0, values.peak), array.dtype)
