"""What the transforms share that take a field's first axis for channels, or its last two for a height and a width."""

import math
from dataclasses import replace
from typing import Literal

from hpcreader.core.errors import ConfigError
from hpcreader.core.fields import Field, Fields
from hpcreader.transforms.base import ColumnTransform
from hpcreader.transforms.targets import Targets, Values

FEW_CHANNELS = 4
FEWEST_LATITUDES = 32


class ChannelsFirst(ColumnTransform):
    channels: Literal["first"] | None = None  # where a shape suggests that they are last

    def check_channels(self, name: str, field: Field, values: Values, spatial_axes: int = 2) -> None:
        known, last = self.channels or values.channels_first or field.kind != "array", len(field.shape) - 1
        if not known and _seems_channels_last(field.shape, spatial_axes):
            raise ConfigError(
                f'field "{name}" is {field}, and so seems to have its channels last: they must come first, as with '
                f"`transpose: {[last, *range(last)]}`. If its last axis is a width, add `channels: first`"
            )


class OnPlanes(ChannelsFirst):
    @property
    def axes(self) -> int:
        """How many of the last axes it works along."""
        return 2

    def output(self, fields: Fields, on: Targets) -> Fields:
        for name, values in zip(on.names, on.values, strict=True):
            field = fields[name]
            if len(field.shape) < 2:
                raise ConfigError(
                    f'field "{name}" is {field}, but a height and a width are needed: give the field a shape'
                )
            self.check_channels(name, field, values, self.axes)
        return super().output(fields, on)

    def output_values(self, values: Values) -> Values:
        """Its shape has been judged once, and a crop may make it look otherwise."""
        return replace(values, channels_first=True)


def _seems_channels_last(shape: tuple[int | None, ...], spatial_axes: int) -> bool:
    if len(shape) < 3 or shape[-1] is None:
        return False
    first, third_last, second_last, last = (length or math.inf for length in (shape[0], *shape[-3:]))
    if last <= FEW_CHANNELS < min(third_last, second_last):
        return True
    if second_last == last or len(shape) == spatial_axes:
        return False
    if first <= FEW_CHANNELS:  # which may be a few times, and not channels
        return len(shape) > 3 and FEW_CHANNELS * last <= min(third_last, second_last) < math.inf
    if _is_globe(third_last, second_last) and not _is_globe(second_last, last):
        return True
    return third_last == second_last or last < min(first, third_last, second_last)


def _is_globe(latitudes: float, longitudes: float) -> bool:
    """Whether it is a grid of square cells over the whole earth, with or without a row for each pole."""
    return latitudes >= FEWEST_LATITUDES and longitudes in (2 * latitudes, 2 * (latitudes - 1))
