"""Means and deviations, one a channel: as the config writes them, or from a file."""

import os
from collections.abc import Callable
from typing import Annotated, Any, Self

import numpy as np
import pydantic

from hpcreader.config.model import FieldSpec
from hpcreader.config.transform_specs import names_a_file
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.transforms.base import Numbers
from hpcreader.transforms.targets import Values


class FromFile(tuple[float, ...]):
    origin: str

    def __new__(cls, numbers: list[float], origin: str = "") -> Self:
        made = super().__new__(cls, numbers)
        made.origin = origin
        return made


def _read(text: str) -> list[float]:
    from hpcreader.formats.single import read_array

    file, _, inner = (text, "", "") if os.path.exists(text) or ":" not in text else text.rpartition(":")
    try:
        array = read_array(file, FieldSpec(path=inner or None), inner or "data")[0]
    except DataError as error:
        raise ValueError(str(error)) from None
    if array.squeeze().ndim > 1 or not array.size or array.dtype.kind == "c":
        raise ValueError(f"{text} is {array.dtype} {array.shape}, which is not one real number a channel")
    return array.ravel().tolist()


def _from_file_or_text(value: Any, handler: Callable[[Any], tuple[float, ...]]) -> tuple[float, ...]:
    """A file's numbers are judged once it is known which of them `select` keeps."""
    return FromFile(_read(os.fspath(value)), os.fspath(value)) if names_a_file("means", value) else handler(value)


Statistics = Annotated[Numbers, pydantic.WrapValidator(_from_file_or_text)]


def of_channels(numbers: tuple[float, ...], values: Values, positive: bool = False) -> np.ndarray:
    """Numbers for all the stored channels get the field's `select`."""
    stored, chosen = values.chosen_channels or (0, ())
    channels = np.array(chosen if len(numbers) == stored > 1 else range(len(numbers)))
    kept, origin = np.take(numbers, channels), f" in {numbers.origin}" if isinstance(numbers, FromFile) else ""
    for k in np.flatnonzero(~np.isfinite(kept) | (positive & (kept <= 0)))[:1]:
        rule = "stddevs must be above 0" if positive else "means must be finite"
        raise ConfigError(f"{rule}, but that of channel {channels[k]}{origin} is {kept[k]:g}")
    return kept
