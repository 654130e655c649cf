"""The last work on a window's columns before they are tensors."""

import numpy as np

from hpcreader.core.buffers import BufferPool
from hpcreader.core.fields import Columns, Fields
from hpcreader.core.workers import Workers
from hpcreader.transforms import apply_affine

Affines = dict[str, tuple[np.ndarray, np.ndarray]]

THREAD_WORTH = 2**20  # values that repay waking a thread


def stack_agreeing(columns: Columns, fields: Fields, pool: BufferPool) -> Columns:
    """For shapes that nobody could know in advance: one array for each field whose samples agree."""
    stacked = dict(columns)
    for name, column in columns.items():
        if isinstance(column, list) and not (name in fields and fields[name].kind in ("boxes", "per_box")):
            kinds = {(array.shape, array.dtype) for array in column}
            if len(kinds) == 1:
                shape, dtype = kinds.pop()
                stacked[name] = np.stack(column, out=pool.empty((len(column), *shape), dtype))
    return stacked


def no_samples(fields: Fields) -> Columns:
    return {name: np.empty((0, *field.shape), field.dtype) if field.fixed else [] for name, field in fields.items()}  # type: ignore[type-var]


def normalise(columns: Columns, affines: Affines, pool: BufferPool, workers: Workers) -> Columns:
    """`x * scale + bias` in float32, on the CPU."""

    def convert(array: np.ndarray, scale: np.ndarray, bias: np.ndarray, divisible: bool) -> np.ndarray:
        out = pool.empty(array.shape, np.float32)
        parts = min(workers.count + 1, array.size // THREAD_WORTH, len(array)) if divisible else 1
        if parts > 1:
            outs, arrays = np.array_split(out, parts), np.array_split(array, parts)
            workers.each(lambda part: apply_affine(outs[part], arrays[part], scale, bias), parts)
        elif array.size:
            apply_affine(out, array, scale, bias)
        return out

    converted = dict(columns)
    for name, affine in affines.items():
        column = columns[name]
        ragged = isinstance(column, list)
        converted[name] = [convert(x, *affine, False) for x in column] if ragged else convert(column, *affine, True)  # type: ignore[arg-type]
    return converted
