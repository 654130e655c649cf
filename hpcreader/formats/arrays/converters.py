"""Builds the converter that carries out a recipe, from what the file says of the recipe's arrays."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from hpcreader.core.errors import DataError
from hpcreader.core.fields import LABEL_FIELDS, Claim, Field, Origin, union
from hpcreader.formats.arrays import steps
from hpcreader.formats.arrays.casts import TENSOR_TYPES, native
from hpcreader.formats.arrays.cells import indexer, pick
from hpcreader.formats.arrays.cf_encoding import CfEncoding
from hpcreader.formats.arrays.recipes import Recipe
from hpcreader.formats.arrays.selection import IN_ORDER, REVERSED, Choice, arranged, choices
from hpcreader.formats.arrays.steps import Axis, Converter, Input, Shape, Values, flat, size_of
from hpcreader.formats.arrays.tree import Tree

IDS = "ids"  # what a mask asks for, in place of a kind of number
MAX_CHANNELS = 1 << 16  # an axis of which more is kept has no statistics for each place
#: Files from different sources spell these dimensions differently.
SHORT_NAMES = {"latitude": "lat", "lat": "lat", "longitude": "lon", "lon": "lon"}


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


def field_converter(name: str, recipe: Recipe, inputs: Mapping[str, StoredField]) -> Converter:
    converter = _converter(name, recipe, inputs, asked=None)
    field = converter.field
    if field.dtype.str[1:] not in TENSOR_TYPES:
        raise DataError(f'field "{name}" is {field.dtype}, which torch cannot hold: give the field a dtype')
    chosen = field.chosen_channels or (converter.axes[0].chosen if converter.axes else None)
    kind = "mask" if recipe.spec.kind == "mask" else field.kind
    return replace(converter, field=replace(field, kind=kind, chosen_channels=chosen))


def _converter(name: str, recipe: Recipe, inputs: Mapping[str, StoredField], asked: str | None) -> Converter:
    """`asked` is the kind of number, such as "f", that the pack around this recipe will turn its values into."""
    spec = recipe.spec
    if spec.kind == "mask" or asked == IDS:
        asked = IDS
    elif spec.dtype is not None:
        asked = np.dtype(spec.dtype).kind
    elif spec.scale is not None or spec.bias is not None:
        asked = "f"
    if recipe.array is None:
        parts = [_converter(name, part, inputs, asked) for part in recipe.parts]
        converter = _pack([steps.cast(part, spec.dtype) for part in parts] if spec.dtype and not spec.span else parts)
    else:
        source = inputs[recipe.array]
        converter = _decode(_leaf(name, recipe, recipe.array, source), source.encoding, asked)
    if spec.span is not None:
        converter = steps.span(converter, slice(*spec.span))
    if spec.dtype is not None:
        converter = _from_own_type(steps.cast(converter, spec.dtype))
    if spec.shape is not None:
        converter = steps.reshape(converter, spec.shape)
    if spec.scale is not None or spec.bias is not None:
        converter = steps.scale(converter, spec)
    if spec.transpose is not None:
        converter = steps.transpose(converter, spec.transpose)
    last = len(converter.axes) - 1
    if spec.channels == "last" and last > 0 and (spec.shape or not converter.field.chosen_channels):
        converter = steps.transpose(converter, (last, *range(last)))
    return converter


def _leaf(name: str, recipe: Recipe, array: str, source: StoredField) -> Converter:
    dtype, shape = source.dtype, source.shape
    for member in recipe.members:
        dtype, shape = dtype[member].base, shape + dtype[member].shape
    what = f'field "{name}"' + ("" if recipe.path == name else f' ("{recipe.path}")')
    element = dtype.metadata.get("vlen") if dtype.metadata else None
    is_sequence = isinstance(element, np.dtype) and element.kind in "biufc"
    select, counts = recipe.spec.select or (), recipe.spec.counts
    key = Input(array, () if is_sequence else select[: len(source.shape)], counts)

    def stored(values: Values) -> np.ndarray:
        return reduce(lambda rows, member: rows[member], recipe.members, values[key])

    claims = frozenset((*_dimension_claims(array, source.dimensions), *_enum_claims(recipe.path, dtype)))
    if element is not None and is_sequence:
        if counts or shape not in ((), (1,)):
            many = "several" if counts else shape
            raise DataError(f"{what} has {many} sequences of varying length in a sample, and a tensor holds only one")
        field = _field(native(element), (None,), claims)
        converter = Converter(
            name, field, (Axis(None),), (key,), lambda values: stored(values).item()[None], ragged=True
        )
        return _select_in_sequence(converter, recipe, what) if select else converter
    if dtype.names:
        raise DataError(f'{what} is a compound: name a member, as in "{recipe.path}/{dtype.names[0]}"')
    if dtype.kind not in "biufc":
        holds = "text" if dtype.kind in "SUT" or element in (str, bytes) else f"values of type {dtype}"
        raise DataError(f'{what} holds {holds}, which a tensor cannot hold: list the others under "fields"')
    lengths: Shape = (None, *shape) if counts else shape
    read = len(source.shape) + bool(counts)  # a member's own axes come whole
    axes = tuple(Axis(length, axis if axis < read else None) for axis, length in enumerate(lengths))
    converter = Converter(name, _field(native(dtype), lengths, claims), axes, (key,), stored, not recipe.members)
    return _select(converter, recipe, choices(select, shape, what)) if select else converter


def _select(converter: Converter, recipe: Recipe, chosen: list[Choice]) -> Converter:
    """The cells that are left out were never read, except along a compound member's own axes."""
    first, narrowed = bool(recipe.spec.counts), len(converter.inputs[0].select)
    axes = list(converter.axes[:first])
    for axis, choice, written in zip(converter.axes[first:], chosen, recipe.spec.select or (), strict=False):
        if choice.order is not None:
            picks = written != ":" and len(choice.indices) <= MAX_CHANNELS
            source = axis.source if isinstance(choice.order, slice) else None
            kept = (choice.length, tuple(choice.indices)) if picks else None
            axes.append(Axis(len(choice.indices), source, choice.order is REVERSED, kept))
    axes += converter.axes[first + len(chosen) :]
    unread = [IN_ORDER] * (1 + first + narrowed) + [indexer(choice.places) for choice in chosen[narrowed:]]
    selected = converter.rearranged(axes, lambda rows: arranged(pick(rows, unread), chosen, 1 + first))
    in_order = all(choice.order is None or choice.order is IN_ORDER for choice in chosen)
    field = replace(selected.field, chosen_channels=_lone_channel(converter, recipe, chosen))
    return replace(selected, field=field, as_stored=converter.as_stored and in_order)


def _lone_channel(unselected: Converter, recipe: Recipe, chosen: list[Choice]) -> tuple[int, tuple[int, ...]] | None:
    """One index on the channel axis leaves a plane with no such axis, unless a list on the next axis picks channels."""
    select = [*[":"] * bool(recipe.spec.counts), *(recipe.spec.select or ())]
    select += [":"] * (len(unselected.axes) - len(select))
    end = -1 if recipe.spec.channels == "last" else 0
    left = [index for index in select if not isinstance(index, int)]
    if not isinstance(select[end], int) or len(left) > 2 or (left and isinstance(left[end], tuple)):
        return None
    return chosen[end].length, tuple(chosen[end].indices)


def _select_in_sequence(converter: Converter, recipe: Recipe, what: str) -> Converter:
    """A sequence's length shows only when it is read."""
    select = recipe.spec.select or ()
    if len(select) > 1:
        raise DataError(f'the "select" of {what} is for {len(select)} axes, but a sequence has one')

    def cut(rows: np.ndarray) -> np.ndarray:
        chosen = choices(select, rows.shape[1:], what)
        return arranged(rows[:, indexer(chosen[0].places)], chosen, 1)

    (index,) = select
    return converter.rearranged(
        [] if isinstance(index, int) else [Axis(None if isinstance(index, str) else len(index))], cut
    )


def _field(dtype: np.dtype, shape: Shape, claims: frozenset[Claim]) -> Field:
    return Field(dtype, shape, origin=Origin(frozenset({dtype}), claims))


def _from_own_type(converter: Converter) -> Converter:
    """Forget the stored type, once the file or the user has said what its numbers mean."""
    origin = Origin(frozenset({converter.field.dtype}), converter.claims)
    return replace(converter, field=replace(converter.field, origin=origin))


def _dimension_claims(path: str, dimensions: tuple[str, ...]) -> Iterator[Claim]:
    dimensions = tuple(SHORT_NAMES.get(name.lower(), name) for name in dimensions)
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
    if encoding and asked == IDS:
        encoding = encoding.for_ids(converter.field.dtype)
    elif encoding and encoding.dtype.kind in "iu":
        if asked in ("f", "c"):
            encoding = encoding.as_floats()
        elif asked in ("i", "u"):
            encoding = replace(encoding, missing_if=(), unwritten_if=())
        elif converter.name in LABEL_FIELDS:  # whose mark is the class that a loss ignores
            encoding = replace(encoding, missing_if=())
    if encoding is None or not encoding.changes_values:
        return converter
    decode = partial(encoding.decode, field=converter.name)
    return _from_own_type(converter.then(encoding.dtype, decode))


def _pack(parts: list[Converter]) -> Converter:
    name = parts[0].name
    types = {part.field.dtype for part in parts}
    try:
        dtype = reduce(union, ({name: Field(dtype, ())} for dtype in sorted(types, key=str)))[name].dtype
    except DataError:
        listed = " and ".join(sorted(map(str, types)))
        raise DataError(f'field "{name}" joins {listed}, and no type holds them exactly: give it a dtype') from None
    sizes = [size_of(part.field.shape) for part in parts]
    shape = (None if None in sizes else sum(filter(None, sizes)),)
    return Converter(
        name,
        _field(dtype, shape, frozenset(claim for part in parts for claim in part.claims)),
        (Axis(shape[0]),),
        tuple(dict.fromkeys(key for part in parts for key in part.inputs)),
        lambda values: np.concatenate([flat(part.make(values)) for part in parts], axis=1, dtype=dtype),
        ragged=any(part.ragged for part in parts),
    )
