"""Means and deviations, one a channel: as the config writes them, or from a file."""

import os
from typing import Annotated, Any

import numpy as np
import pydantic

from hpcreader.config.model import FieldSpec
from hpcreader.config.transform_specs import names_a_file
from hpcreader.core.errors import DataError
from hpcreader.transforms.base import Numbers
from hpcreader.transforms.targets import Values


def _from_file(value: Any) -> Any:
    if not names_a_file("means", value):
        return value
    from hpcreader.formats.single import read_array

    text = os.fspath(value)
    file, _, inner = (text, "", "") if os.path.exists(text) or ":" not in text else text.rpartition(":")
    try:
        array = read_array(file, FieldSpec(path=inner or None), inner or "data")[0]
    except DataError as error:
        raise ValueError(str(error)) from None
    if array.squeeze().ndim > 1:
        raise ValueError(f"{text} has the shape {array.shape}, which is more than one number a channel")
    if not np.isfinite(array).all():
        raise ValueError(f"{text} has a value that is not finite, for channel {np.isfinite(array).argmin()}")
    return array.ravel().tolist()


Statistics = Annotated[Numbers, pydantic.BeforeValidator(_from_file)]


def of_channels(numbers: tuple[float, ...], values: Values) -> np.ndarray:
    """Numbers for all the stored channels get the field's `select`."""
    stored, chosen = values.chosen_channels or (0, ())
    return np.take(numbers, chosen) if len(numbers) == stored > 1 else np.array(numbers)
