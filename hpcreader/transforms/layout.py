"""Between our channels-first views and OpenCV's interleaved pixels, which NumPy converts slowly."""

from collections.abc import Callable

import numpy as np

from hpcreader.core.opencv import cv2

Change = Callable[[np.ndarray], np.ndarray]


def is_interleaved(array: np.ndarray) -> bool:
    """Whether it has three channels, which lie side by side in memory, in either order and direction."""
    strides = array.strides
    return array.ndim > 2 and len(array) == 3 and abs(strides[0]) * 3 == abs(strides[-1]) == 3 * array.itemsize


def copy_to_planes(out: np.ndarray, array: np.ndarray) -> bool:
    """Copy uint8 pixels to the C-contiguous `out`, unless NumPy would be as quick."""
    if not is_interleaved(array):
        if array.strides[-1] != -1 or not array[..., ::-1].flags.c_contiguous:
            return False
        cv2.flip(array[..., ::-1].reshape(-1, array.shape[-1]), 1, out.reshape(-1, array.shape[-1]))
        return True
    if array.strides[0] < 0:
        array, out = array[::-1], out[::-1]
    for frame in np.ndindex(array.shape[1:-2]):
        place = (slice(None), *frame)
        cv2.split(_forwards(array[place].transpose(1, 2, 0)), list(out[place]))
    return True


def map_frames(array: np.ndarray, size: tuple[int, ...], change: Change, *, any_order: bool = True) -> np.ndarray:
    """Apply `change` to each (H, W, 3) frame, or else to each (H, W) plane; its result is `size` pixels.

    With `any_order` it gets the channels as they lie in memory, which saves a copy.
    """
    if not (array.ndim > 2 and len(array) == 3):
        return _map_leading(array, 2, size, change)
    if any_order and array.strides[0] < 0:
        return map_frames(array[::-1], size, change)[::-1]
    frames = _map_leading(array.transpose(*range(1, array.ndim), 0), 3, (*size, 3), change)
    return frames.transpose(-1, *range(array.ndim - 1))


def map_pixels(array: np.ndarray, change: Change) -> np.ndarray:
    """Apply `change`, which treats each pixel alone, to the rows of all frames at once, as (rows, W, 3)."""
    rows = change(_forwards(array.reshape(3, -1, array.shape[-1]).transpose(1, 2, 0)))
    return rows.transpose(2, 0, 1).reshape(-1, *array.shape[1:])


def cast(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Floats as the nearest values of another type."""
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        array = np.rint(array, dtype=np.float64).clip(limits.min, np.nextafter(limits.max + 1.0, 0))
    return array.astype(dtype)


def _map_leading(array: np.ndarray, axes: int, shape: tuple[int, ...], change: Change) -> np.ndarray:
    if array.ndim == axes:
        return change(_forwards(array))
    out = np.empty((*array.shape[:-axes], *shape), array.dtype)
    for index in np.ndindex(array.shape[:-axes]):
        out[index] = change(_forwards(array[index]))
    return out


def _forwards(frame: np.ndarray) -> np.ndarray:
    """The frame with its rows, columns and channels in memory order. A flip is only a view until here."""
    if frame.ndim == 3 and frame.strides[2] == -frame.itemsize:
        return cv2.cvtColor(_forwards(frame[..., ::-1]), cv2.COLOR_BGR2RGB)
    if frame.ndim == 3 and frame.strides[2] != frame.itemsize:
        return cv2.merge([_forwards(frame[..., channel]) for channel in range(3)])
    up, left = frame.strides[0] < 0, frame.strides[1] < 0
    if not (up or left):
        return frame
    return cv2.flip(frame[:: -1 if up else 1, :: -1 if left else 1], -1 if up and left else int(left))
