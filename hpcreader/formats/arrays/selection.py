"""Works out a field's `select`: which cells are read, in the file's order, and how they are then arranged."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpcreader.config.indices import as_index
from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.cells import Cells, Places, pick

Select = tuple[int | tuple[int, ...] | str, ...]
IN_ORDER, REVERSED = slice(None), slice(None, None, -1)


class Choice(NamedTuple):
    """Describes what is kept of one axis."""

    length: int  # as stored
    indices: Sequence[int]  # in the order asked for
    places: Places
    order: slice | np.ndarray | None  # among the places; None drops the axis


def choices(select: Select, shape: Sequence[int], what: str) -> list[Choice]:
    if len(select) > len(shape):
        raise DataError(f'the "select" of {what} is for {len(select)} axes, but a row has the shape {tuple(shape)}')
    found = [_choice(as_index(index), length) for index, length in zip(select, shape, strict=False)]
    for axis, choice in enumerate(found):
        if choice is None:
            written = list(index) if isinstance(index := select[axis], tuple) else index
            raise DataError(
                f'the "select" of {what} has {written} for axis {axis}, which is out of range or picks nothing: '
                f"a row has the shape {tuple(shape)}, and indices count from 0"
            )
    return [choice for choice in found if choice]


def cells_of(select: Select, shape: Sequence[int]) -> Cells:
    return tuple(choice.places for choice in choices(select, shape, "a field"))


def _choice(index: int | tuple[int, ...] | slice, length: int) -> Choice | None:
    if isinstance(index, slice):
        indices = range(length)[index]
        if any(abs(end or 0) > length for end in (index.start, index.stop)) or (length and not indices):
            return None
        order = IN_ORDER if indices.step > 0 else REVERSED
        return Choice(length, indices, indices[order], order)
    listed = index if isinstance(index, tuple) else (index,)
    if not all(-length <= each < length for each in listed):
        return None
    listed = tuple(each % length for each in listed)
    places, among = np.unique(listed, return_inverse=True)
    return Choice(
        length, listed, places, None if isinstance(index, int) else IN_ORDER if listed == tuple(places) else among
    )


def arranged(rows: np.ndarray, chosen: Sequence[Choice], first_axis: int) -> np.ndarray:
    """`rows` has just the chosen places, along its axes from this one on."""
    rows = pick(rows, [IN_ORDER] * first_axis + [IN_ORDER if each.order is None else each.order for each in chosen])
    return rows.squeeze(tuple(axis for axis, each in enumerate(chosen, first_axis) if each.order is None))
