"""What a transform provides. Its attributes are its arguments, as the config writes them."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pydantic

from hpcreader.config.model import Section
from hpcreader.core.errors import ConfigError
from hpcreader.core.fields import Field, Fields, Sample
from hpcreader.transforms.targets import Targets, Values

MAX_LENGTH = 32768
MAX_AREA = MAX_LENGTH**2 // 4


def _as_tuple(value: Any) -> Any:
    """One value stands for a list of one."""
    return value if value is None or isinstance(value, list | tuple) else (value,)


def _as_numbers(value: Any) -> Any:
    """LBANN writes a list of numbers as one string."""
    return value.split() if isinstance(value, str) else _as_tuple(value)


Length = Annotated[int, pydantic.Field(gt=0, le=MAX_LENGTH)]
Factor = Annotated[float, pydantic.Field(ge=0)]
Area = Annotated[float, pydantic.Field(gt=0, le=1)]
Ratio = Annotated[float, pydantic.Field(ge=1e-4, le=1e4)]
Names = Annotated[tuple[str, ...], pydantic.BeforeValidator(_as_tuple)]
Numbers = Annotated[tuple[float, ...], pydantic.BeforeValidator(_as_numbers), pydantic.Field(min_length=1)]


class Arguments(Section):
    #: Pairs of arguments that are a range's lower and upper end.
    ranges: ClassVar[tuple[tuple[str, str], ...]] = ()

    @pydantic.model_validator(mode="after")
    def _ranges_ascend(self) -> Self:
        for low, high in self.ranges:
            if getattr(self, low) > getattr(self, high):
                raise ValueError(f"{low} is {getattr(self, low)}, which is above {high}, {getattr(self, high)}")
        return self


class Transform(Arguments):
    """A pure function of a sample and its draws. It never writes to its input, and may return views of it."""

    fields: Annotated[Names, pydantic.Field(min_length=1)] | None = None

    @property
    def draws(self) -> int:
        """How many uniform numbers a sample needs."""
        return 0

    @property
    def framewise(self) -> bool:
        """Whether a frame's result is the same whichever frames stand beside it."""
        return True

    def targets(self, fields: Fields, values: dict[str, Values]) -> Targets:
        return Targets.among(fields, self.fields, values)

    def output(self, fields: Fields, on: Targets) -> Fields:
        """The fields afterwards. Raises `ConfigError` if the transform cannot work on these."""
        return fields | {name: self.output_field(name, fields[name]) for name in on.names}

    def output_field(self, name: str, field: Field) -> Field:
        return field

    def output_values(self, values: Values) -> Values:
        return values

    def rows_read(self, height: int, width: int, draws: np.ndarray) -> int:
        """How many rows from the top of an image the result depends on."""
        return height

    @abstractmethod
    def apply(self, sample: Sample, on: Targets, draws: np.ndarray) -> Sample:
        """Raises `DataError` for a sample that it cannot work on."""


class Spatial(Transform):
    """Moves the pixels of all its fields alike, and the boxes with them."""

    @property
    def axes(self) -> int:
        """How many of the last axes it works along."""
        return 2

    def output_size(self, size: tuple[int | None, ...]) -> tuple[int | None, ...]:
        """The lengths of those axes afterwards. `None` is a length that varies."""
        return size

    def output(self, fields: Fields, on: Targets) -> Fields:
        after = super().output(fields, on)
        sizes = {name: fields[name].shape[-self.axes :] for name in on.names}
        if any(len(set(lengths) - {None}) > 1 for lengths in zip(*sizes.values(), strict=True)):
            raise ConfigError(f"fields that are transformed together must be of one size, but they are {sizes}")
        return after

    def output_field(self, name: str, field: Field) -> Field:
        require_planes(name, field)
        if len(field.shape) < self.axes or (self.axes == 3 and field.kind == "image"):
            raise ConfigError(f'field "{name}" is {field}, which has no depth')
        return replace(field, shape=(*field.shape[: -self.axes], *self.output_size(field.shape[-self.axes :])))


def require_planes(name: str, field: Field) -> None:
    """Refuse a field whose last two axes are not a height and a width."""
    shape = field.shape
    if len(shape) < 2:
        raise ConfigError(f'field "{name}" is {field}, but a height and a width are needed: give the field a shape')
    if len(shape) > 2 and shape[-1] in (1, 3, 4) and min(n or 5 for n in (shape[0], *shape[-3:-1])) > 4:
        order = [len(shape) - 1, *range(len(shape) - 1)]
        raise ConfigError(
            f'field "{name}" is {field}, with its channels last: they must come first, as with `transpose: {order}`'
        )


def pick(draw: float, count: int) -> int:
    """One of 0 to count - 1, all equally likely."""
    return min(int(draw * count), count - 1)


def between(draw: float, low: float, high: float) -> float:
    return low + draw * (high - low)
