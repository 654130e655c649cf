"""Fields describe data; columns and samples carry it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from hpcreader.core.errors import DataError

#: An image is (C, H, W) and a clip (C, T, H, W), whatever their strides. Boxes are (n, 4) float32 pixels, x1 y1 x2 y2;
#: a `per_box` field has one value for each of them.
Kind = Literal["array", "image", "clip", "boxes", "per_box"]

#: One field of many samples: a single array if the shape is fixed, else an array a sample.
Column = np.ndarray | list[np.ndarray]
Columns = dict[str, Column]
Sample = dict[str, np.ndarray]


@dataclass(frozen=True)
class Field:
    """One sample's worth of a field, in native byte order. `None` marks an axis whose length varies."""

    dtype: np.dtype
    shape: tuple[int | None, ...]
    kind: Kind = "array"

    @property
    def fixed(self) -> bool:
        return None not in self.shape

    def __str__(self) -> str:
        return f"{self.dtype} ({', '.join('*' if n is None else str(n) for n in self.shape)})"


Fields = dict[str, Field]


def row_sizes(fields: Fields) -> dict[str, int]:
    """The bytes that a sample has of each field; 0 where that varies."""
    return {name: math.prod(n or 0 for n in field.shape) * field.dtype.itemsize for name, field in fields.items()}


class WiderFields(Exception):
    """A sample does not fit the fields found so far. The reader starts again with their union."""

    def __init__(self, fields: Fields) -> None:
        super().__init__(fields)
        self.fields = fields


def union(first: Mapping[str, Field], second: Mapping[str, Field]) -> Fields:
    """The fields that hold the samples of both, with no value changed."""
    if first.keys() != second.keys():
        raise DataError(f"has the fields {sorted(second)}, but other samples have {sorted(first)}")
    return {name: _wider(name, field, second[name]) for name, field in first.items()}


def _wider(name: str, first: Field, second: Field) -> Field:
    if first == second:
        return first
    if len(first.shape) != len(second.shape):
        raise DataError(f'field "{name}" is {second}, but {first} in other samples')
    dtype = np.promote_types(first.dtype, second.dtype)
    if dtype.kind in "fc" and any(f.dtype.kind in "iu" and f.dtype.itemsize == 8 for f in (first, second)):
        raise DataError(
            f'field "{name}" is {second.dtype}, but {first.dtype} in other samples, and no type holds both exactly: '
            "give the field a dtype"
        )
    shape = tuple(a if a == b else None for a, b in zip(first.shape, second.shape, strict=True))
    return replace(first, dtype=dtype, shape=shape)
