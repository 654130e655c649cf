"""Traces a box of a field, as it is delivered, back to the cells of its array."""

from collections.abc import Sequence

from hpcreader.formats.arrays.cells import Cells, is_whole
from hpcreader.formats.arrays.steps import Axis

Box = tuple[slice, ...]  # for the leading axes


def split_box(box: Box, axes: Sequence[Axis], shape: tuple[int, ...] | None) -> tuple[Cells, Box]:
    """Return the cells to read of an input of this shape, or () for all, and what is left to cut from the result."""
    if shape is None:
        return (), box
    cells, rest = list(map(range, shape)), list(box)
    for place, (axis, part) in enumerate(zip(axes, box, strict=False)):
        if axis.source is not None and (part.step or 1) > 0:
            order = slice(None, None, -1 if axis.reversed else 1)
            cells[axis.source], rest[place] = cells[axis.source][order][part][order], slice(None)
    return () if is_whole(tuple(cells), shape) else tuple(cells), tuple(rest)
