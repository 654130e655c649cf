"""Each key of a field adds a step to its converter. A step knows its result's type, and where its axes came from."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hpcreader.config.model import FieldSpec
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.fields import Claim, Field, Output
from hpcreader.formats.arrays.casts import checked_cast, native
from hpcreader.formats.arrays.selection import Select

Shape = tuple[int | None, ...]
Step = Callable[[np.ndarray], np.ndarray]
CACHE_BYTES = 1 << 19  # bytes that stay in the processor's cache from one step to the next


class Input(NamedTuple):
    """Says what a converter is given of an array: only the cells that `select` names, in the file's order."""

    path: str
    select: Select = ()
    counts: str | None = None  # then a sample is so many rows


Values = Mapping[Input, np.ndarray]  # the same samples of each


class Axis(NamedTuple):
    """Describes an axis of a sample."""

    length: int | None
    source: int | None = None  # the input's axis, if a part of that converts to the same part of this
    reversed: bool = False
    chosen: tuple[int, tuple[int, ...]] | None = None  # as in `Field.chosen_channels`


@dataclass(frozen=True)
class Converter:
    """Makes samples of a field from samples of its arrays."""

    name: str
    field: Field
    axes: tuple[Axis, ...]
    inputs: tuple[Input, ...]
    make: Callable[[Values], np.ndarray]
    as_stored: bool = False  # it changes nothing but the byte order, and axes of length 1
    ragged: bool = False  # it takes one sample at a time

    def then(self, dtype: np.dtype, step: Step) -> "Converter":
        make = self.make
        return replace(
            self, field=replace(self.field, dtype=dtype), make=lambda values: step(make(values)), as_stored=False
        )

    def rearranged(self, axes: Sequence[Axis], step: Step) -> "Converter":
        field = replace(self.field, shape=tuple(axis.length for axis in axes))
        return replace(self, field=field, axes=tuple(axes)).then(field.dtype, step)

    @property
    def claims(self) -> frozenset[Claim]:
        return self.field.origin.claims if self.field.origin else frozenset()

    def put(self, values: Values, column: Output, start: int, dtype: np.dtype) -> None:
        """Fill an array from row `start` on, or append to a list."""
        count = len(next(iter(values.values())))
        size = sum(array.nbytes for array in values.values())
        step = 1 if self.ragged else max(1, CACHE_BYTES * count // (size + 1))
        for first in range(0, count, step):
            made = self.make({key: array[first : first + step] for key, array in values.items()})
            if isinstance(column, list):
                made = np.ascontiguousarray(made, dtype)
                column.extend(made[row, ...] for row in range(len(made)))
            else:
                column[start + first : start + first + len(made)] = made


def size_of(shape: Shape) -> int | None:
    return None if None in shape else math.prod(length or 0 for length in shape)


def flat(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), -1)


def span(converter: Converter, ends: slice) -> Converter:
    def length(size: int) -> int:
        if any(end is not None and abs(end) > size for end in (ends.start, ends.stop)):
            raise DataError(
                f'field "{converter.name}" has {size} values, too few for the span {[ends.start, ends.stop]}'
            )
        return len(range(size)[ends])

    def cut(rows: np.ndarray) -> np.ndarray:
        length(rows[0].size)
        return flat(rows)[:, ends]

    size = size_of(converter.field.shape)
    converter = replace(converter, field=replace(converter.field, chosen_channels=None))
    return converter.rearranged([Axis(None if size is None else length(size))], cut)


def cast(converter: Converter, type_name: str) -> Converter:
    dtype = native(np.dtype(type_name))
    if dtype == converter.field.dtype:
        return converter
    if converter.field.dtype.kind == "c" and dtype.kind != "c":
        raise DataError(f'field "{converter.name}" is complex, so {dtype} would lose its imaginary part')
    return converter.then(dtype, lambda rows: checked_cast(rows, dtype, converter.name))


def reshape(converter: Converter, shape: tuple[int, ...]) -> Converter:
    known = math.prod(length for length in shape if length != -1)

    def fitted(size: int) -> tuple[int, ...]:
        lengths = tuple(size // max(known, 1) if length == -1 else length for length in shape)
        if math.prod(lengths) != size:
            raise DataError(f'field "{converter.name}" has {size} values, which do not fit the shape {list(shape)}')
        return lengths

    size = size_of(converter.field.shape)
    result = tuple(None if length == -1 else length for length in shape) if size is None else fitted(size)
    old, new = converter.axes, list(map(Axis, result))
    for end in (0, -1) if old and new else ():  # either may be the channels
        if old[end].length == new[end].length:
            new[end] = new[end]._replace(chosen=old[end].chosen)
    longer = [axis for axis in old if axis.length != 1]
    if size is None or [axis.length for axis in longer] != [length for length in result if length != 1]:
        return converter.rearranged(new, lambda rows: rows.reshape(len(rows), *fitted(rows[0].size)))

    # Only axes of length 1 come and go, so a part of a sample can still be made by itself.
    gone, added = ([place for place, axis in enumerate(axes, 1) if axis.length == 1] for axes in (old, new))
    new = [axis if axis.length == 1 else longer.pop(0) for axis in new]
    return converter.rearranged(new, lambda rows: np.expand_dims(rows.squeeze(tuple(gone)), added))


def scale(converter: Converter, spec: FieldSpec) -> Converter:
    """Integers become floats, unless the spec states an integer type."""
    name, dtype = converter.name, converter.field.dtype
    terms = [(op, np.array(term)) for op, term in ((np.multiply, spec.scale), (np.add, spec.bias)) if term is not None]
    work = np.promote_types(dtype, np.float32)
    if spec.dtype is None and dtype.kind in "biu":
        dtype = work
    elif dtype.kind in "biu":
        if dtype.kind == "b" or any(np.any(term % 1) for _, term in terms):
            raise ConfigError(f'field "{name}": {dtype} cannot hold what its scale and bias give: use a float dtype')
        work = np.dtype(np.longdouble if dtype.itemsize == 8 else np.float64)
    terms = [(op, term.astype(work)) for op, term in terms]

    def check(shape: Shape) -> None:
        for _, term in terms:
            if term.size > 1 and shape[-1:] not in ((term.size,), (None,)):
                raise DataError(
                    f'field "{name}" has the shape {shape}, but its scale or bias has {term.size} values '
                    "for the last axis"
                )

    def apply(rows: np.ndarray) -> np.ndarray:
        check(rows.shape[1:])
        rows = rows.astype(work)
        for op, term in terms:
            op(rows, term, out=rows)
        return checked_cast(rows, dtype, name)

    check(converter.field.shape)
    if any(term.size > 1 for _, term in terms):
        converter = replace(converter, axes=(*converter.axes[:-1], converter.axes[-1]._replace(source=None)))
    return converter.then(dtype, apply)


def transpose(converter: Converter, axes: tuple[int, ...]) -> Converter:
    if sorted(axes) != list(range(len(converter.axes))):
        raise DataError(f'field "{converter.name}" is {converter.field}, so {list(axes)} is no order of its axes')
    order = (0, *(axis + 1 for axis in axes))
    return converter.rearranged([converter.axes[axis] for axis in axes], lambda rows: rows.transpose(order))
