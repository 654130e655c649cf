"""What the transforms that compute pixels from their neighbours share."""

import threading
from collections.abc import Callable
from functools import partial

import numpy as np
from cykooz_resizer import FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

from hpcreader.core.errors import ConfigError
from hpcreader.core.fields import Fields, Sample
from hpcreader.core.opencv import cv2
from hpcreader.transforms.base import Names, Spatial
from hpcreader.transforms.layout import cast, map_frames
from hpcreader.transforms.targets import Targets

Size = tuple[int, int]


class Resampling(Spatial):
    masks: Names | None = None  # fields of class ids, which take their nearest pixel and are never blended

    def output(self, fields: Fields, on: Targets) -> Fields:
        if stray := [name for name in self.masks or () if name not in on.names]:
            raise ConfigError(f'the mask "{stray[0]}" must also be among the fields: {", ".join(on.names)}')
        whole = [name for name in on.names if fields[name].dtype.kind in "iu"]
        if self.masks is None and len(on.names) > 1 and whole:
            raise ConfigError(
                f"blending pixels would invent class ids: say which of {', '.join(whole)} hold them, "
                f"as `masks: [{whole[-1]}]`, or that none does, as `masks: []`"
            )
        return super().output(fields, on)

    def is_mask(self, name: str, array: np.ndarray) -> bool:
        return name in (self.masks or ()) or array.dtype == bool


class Resizing(Resampling):
    antialias: bool = True  # false is OpenCV's bilinear resize

    def resize(self, sample: Sample, on: Targets, size: Size) -> Sample:
        height, width = on.size(sample)
        if (height, width) == size:
            return sample
        sample = dict(sample)
        for name in on.names:
            array = sample[name]
            if self.is_mask(name, array):
                sample[name] = array[..., _nearest(height, size[0])[:, None], _nearest(width, size[1])]
            else:
                sample[name] = blend(array, size, partial(_antialiased if self.antialias else _bilinear, size))
        return on.move_boxes(sample, lambda boxes: boxes * np.tile([size[1] / width, size[0] / height], 2))


def blend(array: np.ndarray, size: Size, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Apply `change` to each frame, as uint8 or else as float32, and return the array's own type."""
    if array.dtype in (np.uint8, np.float32):
        return map_frames(array, size, change)
    return cast(map_frames(array.astype(np.float32), size, change), array.dtype)


def _nearest(before: int, after: int) -> np.ndarray:
    """The old pixel under the centre of each new one."""
    return (2 * np.arange(after) + 1) * before // (2 * after)


def _bilinear(size: Size, frame: np.ndarray) -> np.ndarray:
    return cv2.resize(frame, size[::-1], interpolation=cv2.INTER_LINEAR)


class _ThreadResizer(threading.local):
    """A resizer keeps scratch memory behind a lock, so each thread has its own."""

    def __init__(self) -> None:
        self.resizer = Resizer()
        self.options = ResizeOptions(ResizeAlg.convolution(FilterType.bilinear))


_own = _ThreadResizer()
_PIXEL_TYPES = {(1, 2): PixelType.U8, (1, 3): PixelType.U8x3, (4, 2): PixelType.F32, (4, 3): PixelType.F32x3}


def _antialiased(size: Size, frame: np.ndarray) -> np.ndarray:
    pixel_type = _PIXEL_TYPES[frame.itemsize, frame.ndim]
    resized = ImageData(size[1], size[0], pixel_type)
    _own.resizer.resize(ImageData(frame.shape[1], frame.shape[0], pixel_type, frame.tobytes()), resized, _own.options)
    return np.frombuffer(resized.get_buffer(), frame.dtype).reshape(*size, *frame.shape[2:])
