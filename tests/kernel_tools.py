"""Random plans over random arrays, each with what NumPy and Pillow make of the same steps."""

import numpy as np
from PIL import Image

from hpcreader.core.buffers import BufferPool
from hpcreader.core.columns import Ragged, Views, running_total
from hpcreader.core.fields import Field
from hpcreader.kernels.buffer import BatchBuffer, Part
from hpcreader.kernels.plan import ColumnPlan


def random_column(rng, dtype, axes, count=3, longest=40):
    """Dense or ragged. Its channels never vary."""
    shapes = rng.integers(1, [*[4] * (axes - 2), longest, longest][-axes:] if axes else 1, (count, axes))
    shapes[:, :1] = shapes[0, :1]
    if rng.random() < 0.4 or not axes:
        return rng.integers(0, 256, (count, *shapes[0])).astype(dtype)
    offsets = running_total(shapes.prod(axis=1))
    return Ragged(rng.integers(0, 256, offsets[-1]).astype(dtype), offsets, shapes)


def moved(rng, plan, arrays):
    """One crop, pad or flip, of the plan and of the arrays."""
    axes = min(arrays[0].ndim, 3)
    sizes, choice = np.array([array.shape[-axes:] for array in arrays]), rng.integers(3)
    if choice == 0:
        axis, where = rng.choice([0, *range(-axes, 0)]), rng.random(len(arrays)) < 0.6
        return plan.flipped(axis, where), [np.flip(a, axis) if w else a for a, w in zip(arrays, where, strict=True)]
    margin = (choice == 2) * np.array([arrays[0].ndim > axes, 20, 20][-axes:])
    corners = rng.integers(-margin, sizes)
    lengths = rng.integers(1, sizes - corners + margin + 1)
    if arrays[0].ndim == axes:
        corners[:, 0], lengths[:, 0] = 0, sizes[:, 0]
    fill = float(rng.integers(2))
    widths = [(0, 0)] * (arrays[0].ndim - axes) + [(n, n) for n in margin]
    arrays = [
        np.pad(array, widths, constant_values=fill)[(..., *map(slice, corner + margin, corner + margin + length))]
        for array, corner, length in zip(arrays, corners, lengths, strict=True)
    ]
    return plan.padded(corners.T, lengths.T, (fill,)) if choice == 2 else plan.crop(corners.T, lengths.T), arrays


def random_moves(rng, column):
    order = rng.permutation(len(column))
    plan, arrays = ColumnPlan(Views.of(column, order)), [np.asarray(column[row]) for row in order]
    for _ in range(rng.integers(4) if arrays[0].ndim else 0):
        plan, arrays = moved(rng, plan, arrays)
    return plan, arrays


def random_coefficients(rng, array):
    shape = (*array.shape[:1], *[1] * (array.ndim - 1))
    return rng.random(shape), rng.random((1,) * array.ndim)


def by_pillow(array, size):
    planes = [Image.fromarray(np.ascontiguousarray(plane)) for plane in array.reshape(-1, *array.shape[-2:])]
    resized = [np.asarray(plane.resize(tuple(size[::-1]), Image.BILINEAR)) for plane in planes]
    return np.reshape(resized, (*array.shape[:-2], *size))


def on_cpu(plan, coefficients=None, workers=None):
    fields = {"x": Field(plan.dtype, (None,) * len(plan.shape))}
    buffer = BatchBuffer(fields, len(plan), BufferPool(), {"x": coefficients} if coefficients else {})
    buffer.add(Part(None, {"x": plan}))
    return list(buffer.finish(workers)["x"])
