"""A converter carries out a recipe, from stored rows to a field's rows. Each step knows its result's type."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from hpcreader.config.model import FieldSpec
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.fields import LABEL_FIELDS, Claim, Column, Field, Origin, union
from hpcreader.formats.arrays.casts import TENSOR_TYPES, checked_cast, native
from hpcreader.formats.arrays.cf_encoding import CfEncoding
from hpcreader.formats.arrays.recipes import Recipe
from hpcreader.formats.arrays.tree import Tree

Values = Mapping[str, np.ndarray]  # rows of each array, by its path
Shape = tuple[int | None, ...]
CACHE_BYTES = 1 << 19  # bytes that stay in the processor's cache from one step to the next


class StoredField(NamedTuple):
    """Describes one sample's part of an array. Two that are equal are converted alike."""

    dtype: np.dtype  # in the file's byte order
    shape: tuple[int, ...]
    encoding: CfEncoding | None
    dimensions: tuple[str, ...]  # the names of the whole array's axes
    annotations: tuple[str, ...]  # of the type, which NumPy ignores when it compares

    @classmethod
    def plain(cls, dtype: np.dtype, shape: tuple[int, ...]) -> "StoredField":
        return cls(dtype, shape, None, (), _annotations(dtype))


def stored_field(tree: Tree, path: str, *, by_row: bool) -> StoredField:
    array = tree.array(path)
    assert array is not None
    if by_row and not array.shape:
        raise DataError(f'"{path}" is a scalar, so it has no rows: leave it out of "fields"')
    shape = array.shape[1:] if by_row else array.shape
    return StoredField(array.dtype, shape, tree.encoding(path), tree.dimensions(path), _annotations(array.dtype))


def _annotations(dtype: np.dtype) -> tuple[str, ...]:
    """h5py keeps an enum's names, and the type of a sequence's items, in a dtype's metadata."""
    if dtype.names:
        return tuple(repr(_annotations(dtype[name].base)) for name in dtype.names)
    return (repr(dtype.metadata),) if dtype.metadata else ()


@dataclass(frozen=True)
class Converter:
    """Makes rows of a field from rows of its arrays."""

    name: str
    field: Field
    make: Callable[[Values], np.ndarray]
    as_stored: bool = False  # it changes nothing but the byte order
    ragged: bool = False  # it takes one row at a time

    def then(self, dtype: np.dtype, shape: Shape, step: Callable[[np.ndarray], np.ndarray]) -> "Converter":
        make, field = self.make, replace(self.field, dtype=dtype, shape=shape)
        return Converter(self.name, field, lambda values: step(make(values)), ragged=self.ragged)

    @property
    def claims(self) -> frozenset[Claim]:
        return self.field.origin.claims if self.field.origin else frozenset()

    def put(self, values: Values, column: Column, start: int, dtype: np.dtype) -> None:
        """Fill an array from row `start` on, or append to a list."""
        count = len(next(iter(values.values())))
        size = sum(array.nbytes for array in values.values())
        step = 1 if self.ragged else max(1, CACHE_BYTES * count // (size + 1))
        for first in range(0, count, step):
            made = self.make({path: array[first : first + step] for path, array in values.items()})
            if isinstance(column, list):
                made = np.ascontiguousarray(made, dtype)
                column.extend(made[row, ...] for row in range(len(made)))
            else:
                column[start + first : start + first + len(made)] = made


def field_converter(name: str, recipe: Recipe, inputs: Mapping[str, StoredField]) -> Converter:
    converter = _converter(name, recipe, inputs, asked=None)
    if converter.field.dtype.str[1:] not in TENSOR_TYPES:
        raise DataError(f'field "{name}" is {converter.field.dtype}, which torch cannot hold: give the field a dtype')
    return converter


def _converter(name: str, recipe: Recipe, inputs: Mapping[str, StoredField], asked: str | None) -> Converter:
    """`asked` is the kind of number, such as "f", that the pack around this recipe will turn its values into."""
    spec = recipe.spec
    if spec.dtype is not None:
        asked = np.dtype(spec.dtype).kind
    elif spec.scale is not None or spec.bias is not None:
        asked = "f"
    if recipe.array is None:
        parts = [_converter(name, part, inputs, asked) for part in recipe.parts]
        converter = _pack([_cast(part, spec.dtype) for part in parts] if spec.dtype and not spec.span else parts)
    else:
        source = inputs[recipe.array]
        converter = _decode(_leaf(name, recipe, recipe.array, source), source.encoding, asked)
    if spec.span is not None:
        converter = _span(converter, slice(*spec.span))
    if spec.dtype is not None:
        converter = _from_own_type(_cast(converter, spec.dtype))
    if spec.shape is not None:
        converter = _reshape(converter, spec.shape)
    if spec.scale is not None or spec.bias is not None:
        converter = _scale(converter, spec)
    if spec.transpose is not None:
        converter = _transpose(converter, spec.transpose)
    return converter


def _leaf(name: str, recipe: Recipe, array: str, source: StoredField) -> Converter:
    dtype, shape = source.dtype, source.shape
    for member in recipe.members:
        dtype, shape = dtype[member].base, shape + dtype[member].shape

    def pick(values: Values) -> np.ndarray:
        return reduce(lambda rows, member: rows[member], recipe.members, values[array])

    what = f'field "{name}"' + ("" if recipe.path == name else f' ("{recipe.path}")')
    element = dtype.metadata.get("vlen") if dtype.metadata else None
    claims = frozenset((*_dimension_claims(array, source.dimensions), *_enum_claims(recipe.path, dtype)))
    if isinstance(element, np.dtype) and element.kind in "biufc":
        if shape not in ((), (1,)):
            raise DataError(f"{what} has {shape} sequences of varying length in a sample, and a tensor holds only one")
        return Converter(
            name, _field(native(element), (None,), claims), lambda values: pick(values).item()[None], ragged=True
        )
    if dtype.names:
        raise DataError(f'{what} is a compound: name a member, as in "{recipe.path}/{dtype.names[0]}"')
    if dtype.kind not in "biufc":
        holds = "text" if dtype.kind in "SUT" or element in (str, bytes) else f"values of type {dtype}"
        raise DataError(f'{what} holds {holds}, which a tensor cannot hold: list the others under "fields"')
    return Converter(name, _field(native(dtype), shape, claims), pick, as_stored=not recipe.members)


def _field(dtype: np.dtype, shape: Shape, claims: frozenset[Claim]) -> Field:
    return Field(dtype, shape, origin=Origin(frozenset({dtype}), claims))


def _from_own_type(converter: Converter) -> Converter:
    """Forget the stored type, once the file or the user has said what its numbers mean."""
    return replace(converter, field=_field(converter.field.dtype, converter.field.shape, converter.claims))


def _dimension_claims(path: str, dimensions: tuple[str, ...]) -> Iterator[Claim]:
    for name in filter(None, dimensions):
        axes = " and ".join(f"axis {axis}" for axis, other in enumerate(dimensions) if other == name)
        remedy = "put the dimensions in one order, as `ncpdq -a` does"
        yield Claim(f'the dimension "{name}" of "{path}"', axes, remedy)


def _enum_claims(path: str, dtype: np.dtype) -> Iterator[Claim]:
    remedy = "write all the samples with one enum"
    for name, number in (dtype.metadata.get("enum", {}) if dtype.metadata else {}).items():
        yield Claim(f'in the enum of "{path}", "{name}"', str(number), remedy)
        yield Claim(f'in the enum of "{path}", {number}', f'"{name}"', remedy)


def _decode(converter: Converter, encoding: CfEncoding | None, asked: str | None) -> Converter:
    """Integers have no NaN. Their missing cells are an error, unless the field is to be floats or wants the marks."""
    if encoding and encoding.dtype.kind in "iu":
        if asked in ("f", "c"):
            encoding = encoding.as_floats()
        elif asked in ("i", "u"):
            encoding = replace(encoding, missing_if=(), unwritten_if=())
        elif converter.name in LABEL_FIELDS:  # whose mark is the class that a loss ignores
            encoding = replace(encoding, missing_if=())
    if encoding is None or not encoding.changes_values:
        return converter
    decode = partial(encoding.decode, field=converter.name)
    return _from_own_type(converter.then(encoding.dtype, converter.field.shape, decode))


def _size(shape: Shape) -> int | None:
    return None if None in shape else math.prod(length or 0 for length in shape)


def _flat(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), -1)


def _pack(parts: list[Converter]) -> Converter:
    name = parts[0].name
    types = {part.field.dtype for part in parts}
    try:
        dtype = reduce(union, ({name: Field(dtype, ())} for dtype in sorted(types, key=str)))[name].dtype
    except DataError:
        listed = " and ".join(sorted(map(str, types)))
        raise DataError(f'field "{name}" joins {listed}, and no type holds them exactly: give it a dtype') from None
    sizes = [_size(part.field.shape) for part in parts]
    shape = (None if None in sizes else sum(filter(None, sizes)),)
    return Converter(
        name,
        _field(dtype, shape, frozenset(claim for part in parts for claim in part.claims)),
        lambda values: np.concatenate([_flat(part.make(values)) for part in parts], axis=1, dtype=dtype),
        ragged=any(part.ragged for part in parts),
    )


def _span(converter: Converter, span: slice) -> Converter:
    def length(size: int) -> int:
        if any(end is not None and abs(end) > size for end in (span.start, span.stop)):
            raise DataError(
                f'field "{converter.name}" has {size} values, too few for the span {[span.start, span.stop]}'
            )
        return len(range(size)[span])

    def cut(rows: np.ndarray) -> np.ndarray:
        length(rows[0].size)
        return _flat(rows)[:, span]

    size = _size(converter.field.shape)
    return converter.then(converter.field.dtype, (None if size is None else length(size),), cut)


def _cast(converter: Converter, type_name: str) -> Converter:
    dtype = native(np.dtype(type_name))
    if dtype == converter.field.dtype:
        return converter
    if converter.field.dtype.kind == "c" and dtype.kind != "c":
        raise DataError(f'field "{converter.name}" is complex, so {dtype} would lose its imaginary part')
    return converter.then(dtype, converter.field.shape, lambda rows: checked_cast(rows, dtype, converter.name))


def _reshape(converter: Converter, shape: tuple[int, ...]) -> Converter:
    known = math.prod(length for length in shape if length != -1)

    def fitted(size: int) -> tuple[int, ...]:
        lengths = tuple(size // max(known, 1) if length == -1 else length for length in shape)
        if math.prod(lengths) != size:
            raise DataError(f'field "{converter.name}" has {size} values, which do not fit the shape {list(shape)}')
        return lengths

    size = _size(converter.field.shape)
    result = tuple(None if length == -1 else length for length in shape) if size is None else fitted(size)
    return converter.then(converter.field.dtype, result, lambda rows: rows.reshape(len(rows), *fitted(rows[0].size)))


def _scale(converter: Converter, spec: FieldSpec) -> Converter:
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
    return converter.then(dtype, converter.field.shape, apply)


def _transpose(converter: Converter, axes: tuple[int, ...]) -> Converter:
    shape = converter.field.shape
    if sorted(axes) != list(range(len(shape))):
        raise DataError(f'field "{converter.name}" is {converter.field}, so {list(axes)} is no order of its axes')
    order = (0, *(axis + 1 for axis in axes))
    return converter.then(
        converter.field.dtype, tuple(shape[axis] for axis in axes), lambda rows: rows.transpose(order)
    )
