"""Fields describe data; columns and samples carry it."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from hpcreader.core.errors import DataError

#: An image is (C, H, W) and a clip (C, T, H, W), whatever their strides. Boxes are (n, 4) float32 pixels, x1 y1 x2 y2;
#: a `per_box` field has one value for each of them. A mask holds ids, and follows the geometry of what it covers.
Kind = Literal["array", "image", "clip", "mask", "boxes", "per_box"]
PIXEL_KINDS = ("image", "clip", "mask")
BOX_KINDS = ("boxes", "per_box")

#: Where a source puts one field of many samples: an array to fill if the shape is fixed, else a list to append to.
Output = np.ndarray | list[np.ndarray]
Outputs = dict[str, Output]
Sample = dict[str, np.ndarray]

#: The numbers in a field of such a name are classes, and not amounts.
LABEL_FIELDS = ("label", "labels")
#: The transforms take the largest number of these types for white.
PIXEL_TYPES = frozenset({np.dtype(np.uint8), np.dtype(np.uint16)})


class NamedSample(Sample):
    """A sample's arrays, as the user's own code gets them."""

    def __init__(self, arrays: Mapping[str, np.ndarray], id: int, name: Callable[[], str]) -> None:
        super().__init__(arrays)
        self.id, self._name = id, name

    @property
    def name(self) -> str:
        return self._name()

    def only(self, names: Iterable[str]) -> "NamedSample":
        return NamedSample({name: self[name] for name in names}, self.id, self._name)


class Claim(NamedTuple):
    """A file says this of an array, and no other file may say otherwise: the dimension "lat" is axis 1."""

    subject: str
    value: str
    remedy: str


@dataclass(frozen=True)
class Origin:
    """Files must agree in more than type and shape if a field is to mean the same in all of them."""

    types: frozenset[np.dtype]  # those of the numbers before any `scale`, `bias` or widening
    claims: frozenset[Claim] = frozenset()


@dataclass(frozen=True)
class Field:
    """Describes one sample's worth of a field, in native byte order. `None` marks an axis whose length varies."""

    dtype: np.dtype
    shape: tuple[int | None, ...]
    kind: Kind = "array"
    origin: Origin | None = dataclasses.field(default=None, compare=False, repr=False)
    #: If `select` chose among the stored channels: how many there are, and the index of each that is kept.
    chosen_channels: tuple[int, tuple[int, ...]] | None = dataclasses.field(default=None, compare=False, repr=False)

    channels_first: bool = dataclasses.field(default=False, compare=False, repr=False)  # the config says so
    rows: int = 0  # if its first axis is a time window's: their number
    concat: bool = False  # a batch joins the samples along their first axis
    index_into: str | None = None  # its values are row numbers in that concatenated field

    @property
    def row(self) -> "Field":
        """Of a window, one row, which is what transforms work on."""
        return replace(self, shape=self.shape[1:], rows=0) if self.rows else self

    def stacked(self, rows: int) -> "Field":
        return replace(self, shape=(rows, *self.shape), rows=rows) if rows else self

    @property
    def fixed(self) -> bool:
        return None not in self.shape

    @property
    def is_table(self) -> bool:
        """Whether it is (nodes, features), or the like. Its channels are then its columns."""
        return self.concat and len(self.shape) == 2

    def __str__(self) -> str:
        return f"{self.dtype} ({', '.join('*' if n is None else str(n) for n in self.shape)})"


Fields = dict[str, Field]


def row_sizes(fields: Fields) -> dict[str, int]:
    """Return the bytes that a sample has of each field, or 0 where that varies."""
    return {name: math.prod(n or 0 for n in field.shape) * field.dtype.itemsize for name, field in fields.items()}


class WiderFields(Exception):
    """A sample does not fit the fields found so far. The reader starts again with their union."""

    def __init__(self, fields: Fields) -> None:
        super().__init__(fields)
        self.fields = fields


def union(first: Mapping[str, Field], second: Mapping[str, Field]) -> Fields:
    """Return the fields that hold the samples of both, with no value changed in number or in meaning."""
    if first.keys() != second.keys():
        raise DataError(f"has the fields {sorted(second)}, but other samples have {sorted(first)}")
    return {name: _wider(name, field, second[name]) for name, field in first.items()}


def either_shape(first: tuple[int | None, ...], second: tuple[int | None, ...]) -> tuple[int | None, ...]:
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def _wider(name: str, first: Field, second: Field) -> Field:
    if first == second and (first.origin, first.chosen_channels) == (second.origin, second.chosen_channels):
        return first
    if len(first.shape) != len(second.shape):
        raise DataError(f'field "{name}" is {second}, but {first} in other samples')
    dtype = np.promote_types(first.dtype, second.dtype)
    if dtype.kind in "fc" and any(f.dtype.kind in "iu" and f.dtype.itemsize == 8 for f in (first, second)):
        raise DataError(
            f'field "{name}" is {second.dtype}, but {first.dtype} in other samples, and no type holds both exactly: '
            "give the field a dtype"
        )
    shape = either_shape(first.shape, second.shape)
    if first.origin and second.origin:
        _check_claims(name, first.origin.claims, second.origin.claims)
        origin = Origin(first.origin.types | second.origin.types, first.origin.claims | second.origin.claims)
    else:
        origin = None
    if first.kind != "mask":
        _check_bit_depths(name, origin.types if origin else frozenset({first.dtype, second.dtype}), shape)
    # Files that store unequally many channels may still give the same ones.
    one, other = first.chosen_channels, second.chosen_channels
    chosen = max(one, other) if one and other and one[1] == other[1] else None
    return replace(first, dtype=dtype, shape=shape, origin=origin, chosen_channels=chosen)


def _check_claims(name: str, known: frozenset[Claim], new: frozenset[Claim]) -> None:
    values = {claim.subject: claim.value for claim in known}
    for subject, value, remedy in sorted(new - known):
        if subject in values:
            raise DataError(f'field "{name}": {subject} is {value}, but {values[subject]} in other samples: {remedy}')


def _check_bit_depths(name: str, types: frozenset[np.dtype], shape: tuple[int | None, ...]) -> None:
    """White is 255 in uint8, 65535 in uint16 and often 1 in floats, so no wider type keeps what such pixels mean."""
    if name in LABEL_FIELDS or shape in ((), (1,)):
        return
    depths = {dtype for dtype in types if not _holds_ids(dtype, len(shape))}
    if len(depths) > 1 and depths & PIXEL_TYPES:
        raise DataError(
            f'field "{name}" is {" and ".join(sorted(map(str, depths)))} in different samples, so its numbers may be '
            "on different scales: give the field a dtype if they are on one, or else convert the data to one bit depth"
        )


def _holds_ids(dtype: np.dtype, axes: int) -> bool:
    """Tell the types of flags, masks and tokens. Pixels that lie along one axis are uint8, uint16 or floats."""
    if dtype.kind in "iu":
        return dtype.itemsize == 8 or (axes == 1 and dtype not in PIXEL_TYPES)
    return dtype.kind == "b"
