"""Fields that a batch joins along their first axis, and the row numbers that point into them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcreader.core.columns import Column, Columns, Ragged, running_total
from hpcreader.core.errors import ConfigError, UnsuitableSample
from hpcreader.core.fields import Fields


@dataclass(frozen=True)
class Joined:
    """The rows of all of a fetch's samples. Sample i has those from `starts[i]` to `starts[i + 1]`."""

    rows: Any  # an array, or a tensor on a GPU
    starts: np.ndarray

    def batch(self, first: int, stop: int) -> Any:
        return self.rows[self.starts[first] : self.starts[stop]]


def joined(columns: dict[str, Any], fields: Fields) -> dict[str, Any]:
    def join(column: Any, shape: tuple) -> Joined:
        starts = running_total(row_counts(column))
        return Joined((column.values if isinstance(column, Ragged) else column).reshape(starts[-1], *shape[1:]), starts)

    return {
        name: join(column, fields[name].shape) if fields[name].concat else column for name, column in columns.items()
    }


def check_concatenated(fields: Fields) -> None:
    for name, field in fields.items():
        if field.concat and (not field.shape or None in field.shape[1:]):
            raise ConfigError(
                f'field "{name}" is {field}, but "collate: concat" joins along the first axis, so only that may vary: '
                "`transpose` it, or give it a `shape`"
            )
        if field.index_into and field.dtype not in (np.int32, np.int64):
            raise ConfigError(
                f'field "{name}" is {field.dtype}, which may not hold a batch\'s row numbers: give it `dtype: int64`'
            )


def row_counts(column: Column) -> np.ndarray:
    return column.shapes[:, 0] if isinstance(column, Ragged) else np.full(len(column), column.shape[1])


def shift_indices(columns: Columns, fields: Fields, firsts: np.ndarray) -> None:
    """Make each row number count from the start of its batch. The batches begin at these samples."""
    for name, field in fields.items():
        if field.index_into and len(column := columns[name]):
            values = column.values if isinstance(column, Ragged) else column.reshape(-1)
            sizes = np.diff(column.offsets) if isinstance(column, Ragged) else np.full(len(column), column[0].size)
            counts = row_counts(columns[field.index_into])
            before, starts, some = running_total(counts), running_total(sizes)[:-1], np.flatnonzero(sizes)
            if len(some):  # as unsigned numbers, negative ones are too large as well
                largest = np.maximum.reduceat(values.view(f"u{values.itemsize}"), starts[some])
                if (wrong := largest >= counts[some].astype(largest.dtype)).any():
                    sample = some[wrong.argmax()]
                    raise UnsuitableSample(
                        f'"{name}" must count from 0 within the sample\'s {counts[sample]} rows of '
                        f'"{field.index_into}", '
                        f"but has {largest.view(values.dtype)[wrong.argmax()]}",
                        sample,
                    )
            shifts = before[:-1] - before[firsts].repeat(np.diff(firsts, append=len(counts)))
            values += shifts.astype(values.dtype).repeat(sizes)
