import pkgutil
import traceback
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from hpcreader.core.errors import DataError, ReaderError
from hpcreader.core.fields import Fields, Sample
from hpcreader.transforms.base import Transform
from hpcreader.transforms.batch import copy_into
from hpcreader.transforms.targets import Targets, Values


def _resolve(function: Any) -> Any:
    if not isinstance(function, str):
        return function
    try:
        return pkgutil.resolve_name(function)
    except Exception as error:  # the user's module runs as it is imported
        raise ValueError(
            f'cannot import "{function}" ({type(error).__name__}: {error}): write module:function, '
            "with the module on PYTHONPATH"
        ) from error


class Call(Transform):
    """Runs `function(sample, rng, **args)` on copies of the fields. Draws: two, which seed `rng`."""

    function: Annotated[Callable[..., Any], BeforeValidator(_resolve)]
    args: dict[str, Any] = Field(default_factory=dict)

    @property
    def draws(self) -> int:
        return 2

    def targets(self, fields: Fields, values: dict[str, Values]) -> Targets:
        return super().targets(fields, values) if self.fields else Targets((), ())

    def apply(self, sample: Sample, on: Targets, draws: np.ndarray) -> Sample:
        given = on.names or tuple(sample)
        rng = np.random.Generator(np.random.PCG64([int(draw * 2**53) for draw in draws]))
        try:
            result = self.function({name: _private(sample[name]) for name in given}, rng, **self.args)
        except ReaderError:
            raise
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raise DataError(f"{type(error).__name__}: {error} (at {frame.filename}:{frame.lineno})") from error
        if not isinstance(result, Mapping):
            raise DataError(f"the function must return the sample, a dict, but returned {type(result).__name__}")
        others = {name: array for name, array in sample.items() if name not in given}
        return others | {name: _as_array(name, value) for name, value in result.items()}


def _private(array: np.ndarray) -> np.ndarray:
    """C-contiguous, so that the function sees the same array however the store holds it."""
    copy = np.empty(np.shape(array), array.dtype)
    copy_into(copy, array)
    return copy


def _as_array(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise DataError(f'the function returned "{name}", which is not an array: {error}') from error
    if array.dtype.kind not in "biufc":
        raise DataError(f'the function returned "{name}" as {array.dtype}, but a batch holds only numbers')
    return array
