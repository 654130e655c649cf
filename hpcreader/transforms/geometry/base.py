"""What the transforms that move pixels share, and the moves that keep boxes on them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import ClassVar

import numpy as np

from hpcreader.core.errors import ConfigError
from hpcreader.core.fields import Field, Fields
from hpcreader.kernels.plan import ZERO, ColumnPlan, Each
from hpcreader.transforms.base import Names
from hpcreader.transforms.planes import OnPlanes
from hpcreader.transforms.samples import Samples
from hpcreader.transforms.targets import Targets, Values, default_names, of_kind

Size = Sequence[Each]
SMALLEST_MAP = 8  # a smaller array whose sides divide an image's is more likely a matrix than a map of it
PICTURE_KINDS = ("array", "image", "clip")
MASK_NAME = re.compile(r"(?i)(?<![a-z])(mask|label|seg|segmentation)s?(?![a-z])")  # ids are often stored as floats
PLACES_NAME = re.compile(r"(?i)(?<![a-z])(b?box(es)?|key_?points?|landmarks?)$")


class Spatial(OnPlanes):
    """Moves the pixels of all its fields alike, and the boxes with them."""

    moves_pixels: ClassVar[bool] = True

    def output_size(self, size: tuple[int | None, ...]) -> tuple[int | None, ...]:
        """The lengths of its axes afterwards. `None` is a length that varies."""
        return size

    def targets(self, fields: Fields, values: dict[str, Values]) -> Targets:
        """Masks follow, unless the step is for other fields than the image."""
        on, image = super().targets(fields, values), default_names(fields)
        follow = self.moves_pixels and (not image or not set(image).isdisjoint(on.names))
        return Targets.among(fields, [*on.names, *of_kind(fields, "mask")], values) if follow else on

    def output(self, fields: Fields, on: Targets) -> Fields:
        after = super().output(fields, on)
        sizes = {name: fields[name].shape[-self.axes :] for name in on.names}
        if any(len(set(lengths) - {None}) > 1 for lengths in zip(*sizes.values(), strict=True)):
            raise ConfigError(f"fields that are transformed together must be of one size, but they are {sizes}")
        if self.moves_pixels and not self.fields:
            _leave_nothing_behind(fields, on)
        if on.boxes:
            after[on.boxes] = replace(fields[on.boxes], dtype=np.dtype(np.float32), shape=(None, 4))
        return after

    def output_field(self, name: str, field: Field) -> Field:
        if len(field.shape) < self.axes or (self.axes == 3 and field.kind == "image"):
            raise ConfigError(f'field "{name}" is {field}, which has no depth')
        return replace(field, shape=(*field.shape[: -self.axes], *self.output_size(field.shape[-self.axes :])))


class Resampling(Spatial):
    """Computes pixels from their neighbours."""

    masks: Names | None = None  # fields of class ids, which take their nearest pixel and are never blended

    def output(self, fields: Fields, on: Targets) -> Fields:
        if stray := [name for name in self.masks or () if name not in on.names]:
            raise ConfigError(f'the mask "{stray[0]}" must also be among the fields: {", ".join(on.names)}')
        if self.masks is None and (doubted := _possible_masks(fields, on)):
            raise ConfigError(
                f"blending pixels would invent class ids: say which of {', '.join(doubted)} hold them, "
                f"as `masks: [{doubted[-1]}]`, or that none does, as `masks: []`"
            )
        return super().output(fields, on)

    def resample(self, samples: Samples, on: Targets, change: Callable[[ColumnPlan, bool], ColumnPlan]) -> Samples:
        """`change` is also told whether the field is a mask."""
        plans = {name: samples.plans[name] for name in on.names}
        masks = {*(self.masks or ()), *(name for name, values in zip(on.names, on.values, strict=True) if values.mask)}
        return samples.with_plans({n: change(plan, n in masks or plan.dtype == bool) for n, plan in plans.items()})


class Resizing(Resampling):
    antialias: bool = True  # false is OpenCV's bilinear resize

    def resize(self, samples: Samples, on: Targets, size: Size) -> Samples:
        height, width = samples.plans[on.names[0]].shape[-2:]
        method = "antialiased" if self.antialias else "bilinear"
        samples = self.resample(samples, on, lambda plan, mask: plan.resized(size, "nearest" if mask else method))
        return samples.with_boxes(
            lambda boxes: boxes.corners * boxes.per_corner(size[0] / height, size[1] / width), size
        )


def crop(samples: Samples, on: Targets, corner: Size, size: Size) -> Samples:
    """The part at `corner`, which is ([front,] top, left) and lies within the pixels."""
    return _shift_boxes(on.plan(samples, lambda plan, _: plan.crop(corner, size)), corner, size)


def pad(
    samples: Samples,
    on: Targets,
    corner: Size,
    size: Size,
    fill: Callable[[ColumnPlan, Values], tuple[float, ...]] = lambda plan, values: ZERO,
) -> Samples:
    """As `crop`, but the part may reach outside the pixels. There a mask is 0, whatever the fill."""
    padded = on.plan(
        samples, lambda plan, values: plan.padded(corner, size, ZERO if values.mask else fill(plan, values))
    )
    return _shift_boxes(padded, corner, size)


def _shift_boxes(samples: Samples, corner: Size, size: Size) -> Samples:
    return samples.with_boxes(lambda boxes: boxes.corners - boxes.per_corner(*corner[-2:]), size[-2:])


def _possible_masks(fields: Fields, on: Targets) -> list[str]:
    """Of the fields that would be blended, those that may hold class ids. A sample's only picture does not."""
    pictures = [name for name, field in fields.items() if len(field.shape) > 1 and field.kind in PICTURE_KINDS]
    blended = [name for name in on.names if name in pictures]
    if len(pictures) < 2 or blended == ["data"]:
        return []
    kinds = {name: fields[name].dtype.kind for name in blended}
    return [name for name, kind in kinds.items() if kind in "iu" or (kind == "f" and MASK_NAME.search(name))]


def _leave_nothing_behind(fields: Fields, on: Targets) -> None:
    """Another field that covers the same pixels, such as a mask, or that points at them, would no longer line up."""
    height, width = fields[on.names[0]].shape[-2:]

    def covers(rows: int | None, columns: int | None) -> bool:
        if (rows, columns) == (height, width) or not (rows and columns and height and width):
            return (rows, columns) == (height, width)
        multiple = max(rows, height) % min(rows, height) == 0
        return multiple and rows * width == columns * height and min(rows, columns) >= SMALLEST_MAP

    moved = ", ".join(on.names)
    for name, field in fields.items():
        if name in on.names or field.kind != "array":
            continue
        if field.shape and PLACES_NAME.search(name):
            raise ConfigError(
                f'field "{name}" seems to hold places in "{moved}", and would not move with its pixels: move both in a '
                f"`call`, or write `fields: [{moved}]` to move that alone"
            )
        if any(covers(*pair) for pair in pairwise(field.shape)):
            raise ConfigError(
                f'field "{name}" is {field}, so it seems to cover the pixels of "{moved}", and would not move with '
                f"them: write `fields: [{moved}, {name}]` to move both, or `fields: [{moved}]` to move that alone"
            )
