import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import pydantic

from hpcreader.core.errors import ConfigError, DataError, ReaderError, users_own
from hpcreader.core.fields import BOX_KINDS, Field, Fields, NamedSample, Sample, union
from hpcreader.transforms.base import Names, SampleTransform
from hpcreader.transforms.targets import Targets, Values


def _resolve(function: Any) -> Any:
    try:
        return users_own(function) if isinstance(function, str) else function
    except ConfigError as error:
        raise ValueError(str(error)) from error


class Call(SampleTransform):
    """Runs `function(sample, rng, **args)` on the fields. Draws: two, which seed `rng`."""

    function: Annotated[Callable[..., Any], pydantic.BeforeValidator(_resolve)]
    args: dict[str, Any] = pydantic.Field(default_factory=dict)
    ragged: Names = ()  # fields whose shape varies so rarely that the samples tried at the start may not show it
    workers: bool = True  # False keeps it in the rank's own process

    @property
    def draws(self) -> int:
        return 2

    def targets(self, fields: Fields, values: dict[str, Values]) -> Targets:
        return super().targets(fields, values) if self.fields else Targets((), ())

    def apply(self, sample: NamedSample, on: Targets, draws: np.ndarray) -> Sample:
        given = on.names or tuple(sample)
        rng = np.random.Generator(np.random.PCG64([int(draw * 2**53) for draw in draws]))
        try:
            with _torch_keyed(draws):
                result = self.function(sample.only(given), rng, **self.args)
        except ReaderError:
            raise
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raise DataError(f"{type(error).__name__}: {error} (at {frame.filename}:{frame.lineno})") from error
        if not isinstance(result, Mapping):
            raise DataError(f"the function must return the sample, a dict, but returned {type(result).__name__}")
        others = {name: array for name, array in sample.items() if name not in given}
        return others | {name: _as_array(name, value) for name, value in result.items()}


@dataclass(frozen=True)
class CallResult:
    """What a `call` was seen to return for some samples, which then holds for all."""

    fields: Fields
    largest: dict[str, float]  # of each field of floats

    @classmethod
    def of(cls, call: Call, before: Fields, given: Sample, returned: Sample) -> "CallResult":
        """`given` need only have the shapes of what the call got."""
        fields = {}
        for name, array in returned.items():
            shape: list[int | None] = list(array.shape)
            was = before[name] if name in before and len(before[name].shape) == array.ndim else None
            for axis in range(array.ndim):
                # A length that varies, and that the call has kept, varies still. So does the number of boxes.
                kept = was and was.shape[axis] is None and given[name].shape[axis] == shape[axis]
                counts_boxes = was and axis == 0 and was.kind in BOX_KINDS
                stated = name in call.ragged and not (axis and was and was.concat)
                shape[axis] = None if kept or counts_boxes or stated else shape[axis]
            fields[name] = Field(array.dtype, tuple(shape))
            if was:
                rows = was.rows if shape[:1] == [was.rows] and None not in shape else 0
                fields[name] = replace(was, dtype=array.dtype, shape=tuple(shape), origin=None, rows=rows)
        floats = {name: array for name, array in returned.items() if array.dtype.kind == "f"}
        return cls(fields, {name: float(np.fmax.reduce(array, None, initial=0)) for name, array in floats.items()})

    def merged(self, other: "CallResult") -> "CallResult":
        types = [
            {name: f"{field.dtype} with {len(field.shape)} axes" for name, field in each.fields.items()}
            for each in (self, other)
        ]
        if types[0] != types[1]:
            raise DataError(
                f"it must give every sample the same keys, each of one type, but gave {types[0]} and {types[1]}"
            )
        largest = {name: max(value, other.largest[name]) for name, value in self.largest.items()}
        return CallResult(union(self.fields, other.fields), largest)

    def values(self, before: Fields, known: dict[str, Values]) -> dict[str, Values]:
        known = {name: Values.of(field) for name, field in before.items()} | known
        return {
            name: known.get(name, Values()).after_call(field, self.largest.get(name, 0))
            for name, field in self.fields.items()
        }


def _torch_keyed(draws: np.ndarray) -> AbstractContextManager:
    if "torch" not in sys.modules:
        return nullcontext()
    from hpcreader.transforms.torch_draws import KeyedDraws

    return KeyedDraws(int(draws[0] * 2**53))


def _as_array(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise DataError(f'the function returned "{name}", which is not an array: {error}') from error
    if array.dtype.kind not in "biufc":
        raise DataError(f'the function returned "{name}" as {array.dtype}, but a batch holds only numbers')
    return array.astype(array.dtype.newbyteorder("="), copy=False)
