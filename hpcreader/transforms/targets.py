"""The fields that one step works on, and the moves that keep boxes on their pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import EllipsisType

import numpy as np

from hpcreader.core.errors import ConfigError, DataError, unknown
from hpcreader.core.fields import Field, Fields, Sample


@dataclass(frozen=True)
class Values:
    """What earlier steps have made of a field's numbers."""

    peak: float | None = None  # full brightness; None if they are not known to be pixels from 0 to some peak
    whole: bool = False  # the pixels are still integers
    bgr: bool = False
    was_pixels: bool = False  # they had a peak before a `call`, which may or may not have scaled them

    @classmethod
    def of(cls, field: Field) -> "Values":
        return cls(float(np.iinfo(field.dtype).max), whole=True) if field.dtype in (np.uint8, np.uint16) else cls()

    def after_call(self, field: Field) -> "Values":
        """Of what was known, only the order of the channels is assumed to last."""
        return replace(Values.of(field), bgr=self.bgr, was_pixels=self.was_pixels or self.peak is not None)


Change = Callable[[np.ndarray, Values], np.ndarray]


@dataclass(frozen=True)
class Targets:
    names: tuple[str, ...]
    values: tuple[Values, ...]  # one for each name
    boxes: str | None = None
    per_box: tuple[str, ...] = ()

    @classmethod
    def among(cls, fields: Fields, chosen: Sequence[str] | None, values: dict[str, Values]) -> "Targets":
        def of_kind(*kinds: str) -> list[str]:
            return [name for name, field in fields.items() if field.kind in kinds]

        names = tuple(dict.fromkeys(chosen or of_kind("image", "clip") or _default_array(fields)))
        for name in names:
            if name not in fields:
                raise ConfigError(unknown("field", name, fields))
            if fields[name].kind in ("boxes", "per_box") or fields[name].dtype.kind not in "biuf":
                raise ConfigError(f'field "{name}" holds no pixels or real numbers to transform')
        known = tuple(values.get(name) or Values.of(fields[name]) for name in names)
        return cls(names, known, next(iter(of_kind("boxes")), None), tuple(of_kind("per_box")))

    def size(self, sample: Sample, axes: int = 2) -> tuple[int, ...]:
        """The lengths of the last axes, which all the fields share."""
        size = sample[self.names[0]].shape[-axes:]
        if 0 in size or any(sample[name].shape[-axes:] != size for name in self.names[1:]):
            sizes = {name: sample[name].shape[-axes:] for name in self.names}
            raise DataError(f"its fields must be of one size and not empty, but they are {sizes}")
        return size

    def map(self, sample: Sample, change: Callable[[np.ndarray], np.ndarray]) -> Sample:
        return sample | {name: change(sample[name]) for name in self.names}

    def map_with_values(self, sample: Sample, change: Change) -> Sample:
        return sample | {name: change(sample[name], known) for name, known in zip(self.names, self.values, strict=True)}

    def crop(self, sample: Sample, corner: Sequence[int], size: Sequence[int]) -> Sample:
        """A view of the window at `corner`, ([front,] top, left), which lies within the pixels."""
        window = _window(corner, size)
        return self.shift_boxes(self.map(sample, lambda array: array[window]), -corner[-2], -corner[-1])

    def paste(self, sample: Sample, corner: Sequence[int], size: Sequence[int], fill: Change | None = None) -> Sample:
        """Put the pixels at `corner` on a larger canvas, of zeros or of what `fill(canvas, values)` returns."""

        def pasted(array: np.ndarray, values: Values) -> np.ndarray:
            canvas = np.empty_like(array, shape=(*array.shape[: -len(size)], *size))
            canvas[...] = fill(canvas, values) if fill else 0
            canvas[_window(corner, array.shape[-len(size) :])] = array
            return canvas

        return self.shift_boxes(self.map_with_values(sample, pasted), corner[-2], corner[-1])

    def shift_boxes(self, sample: Sample, down: float, right: float) -> Sample:
        return self.move_boxes(sample, lambda boxes: boxes + np.array([right, down, right, down], np.float32))

    def move_boxes(self, sample: Sample, move: Callable[[np.ndarray], np.ndarray]) -> Sample:
        """Move the boxes of a sample whose pixels have moved, clip them to it, and drop those with nothing left."""
        if self.boxes is None:
            return sample
        height, width = self.size(sample)
        boxes = np.clip(move(sample[self.boxes]), 0, [width, height, width, height]).astype(np.float32)
        return self.keep_boxes(sample | {self.boxes: boxes}, (boxes[:, 2:] > boxes[:, :2]).all(axis=1))

    def keep_boxes(self, sample: Sample, kept: np.ndarray) -> Sample:
        return sample | {name: sample[name][kept] for name in (self.boxes, *self.per_box) if name is not None}


def along_channels(numbers: Sequence[float] | np.ndarray, ndim: int) -> np.ndarray:
    """One number, or one a channel, shaped to broadcast against a sample."""
    return np.reshape(numbers, (-1, *[1] * (ndim - 1))[:ndim])


def _window(corner: Sequence[int], size: Sequence[int]) -> tuple[EllipsisType | slice, ...]:
    return (..., *[slice(start, start + length) for start, length in zip(corner, size, strict=True)])


def _default_array(fields: Fields) -> list[str]:
    candidates = ["data"] if "data" in fields else [name for name in fields if name != "label"] or list(fields)
    if len(candidates) != 1:
        raise ConfigError(f'no field is named "data": say with `fields:` which of {", ".join(fields)} to transform')
    return candidates
