"""What a transform provides. Its attributes are its arguments, as the config writes them."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pydantic

from hpcreader.config.model import Section
from hpcreader.core.fields import Field, Fields, NamedSample, Sample
from hpcreader.kernels.plan import Each
from hpcreader.transforms.samples import Samples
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
    """A pure function of a sample and its draws."""

    fields: Annotated[Names, pydantic.Field(min_length=1)] | None = None

    @property
    def draws(self) -> int:
        """How many uniform numbers a sample needs."""
        return 0

    @property
    def framewise(self) -> bool:
        """Whether a frame's result is the same whichever frames stand beside it."""
        return True

    def at_random(self) -> Self:
        """The form to use when only some samples get it."""
        return self

    def targets(self, fields: Fields, values: dict[str, Values]) -> Targets:
        return Targets.among(fields, self.fields, values)

    def output(self, fields: Fields, on: Targets) -> Fields:
        """The fields afterwards. Raises `ConfigError` if the transform cannot work on these."""
        return fields | {name: self.output_field(name, fields[name]) for name in on.names}

    def output_field(self, name: str, field: Field) -> Field:
        return field

    def output_values(self, values: Values) -> Values:
        return values


class ColumnTransform(Transform):
    """Plans the work on many samples at once, with no Python for each."""

    #: Whether the plan depends on values of the samples, and not only on their shapes.
    reads_values: ClassVar[bool] = False

    @abstractmethod
    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        """`draws` has a row for each number and a column for each sample. Raises `UnsuitableSample`."""


class SampleTransform(Transform):
    """Python that runs for each sample, on the rank that gets it."""

    @abstractmethod
    def apply(self, sample: NamedSample, on: Targets, draws: np.ndarray) -> Sample:
        """The sample's arrays are its own, and it has a `name` and an `id`. Raises `DataError` if it is unsuitable."""


def pick(draws: np.ndarray, count: Each) -> np.ndarray:
    """For each draw one of 0 to count - 1, all equally likely."""
    return np.minimum((draws * count).astype(np.int64), count - 1)


def between(draws: np.ndarray, low: Each, high: Each) -> np.ndarray:
    return low + draws * (high - low)
