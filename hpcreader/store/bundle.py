"""Columns that are being filled."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from hpcreader.core.buffers import BufferPool
from hpcreader.core.fields import Column, Fields

BULKY = 2**19  # bytes


def bulky(size: int) -> bool:
    """Whether one sample's array of this many bytes is worth Python calls of its own."""
    return size >= BULKY


class Bundle:
    """Fixed fields have their arrays from the start. Any other gets a list when its first sample arrives."""

    def __init__(self, size: int, columns: dict[str, Any], pool: BufferPool) -> None:
        self.size, self.columns, self.pool = size, columns, pool

    @classmethod
    def empty(cls, fields: Fields, size: int, pool: BufferPool) -> Self:
        shapes: dict[str, Any] = {name: field.shape for name, field in fields.items() if field.fixed}
        return cls(size, {name: pool.empty((size, *shapes[name]), fields[name].dtype) for name in shapes}, pool)

    def room(self, row: int, name: str, like: np.ndarray) -> np.ndarray:
        """Where that sample's array is to be copied."""
        column = self._column(name)
        if isinstance(column, np.ndarray):
            return column[row, ...]
        column[row] = self.pool.empty(like.shape, like.dtype)
        return column[row]

    def put(self, row: int, name: str, array: np.ndarray) -> None:
        """A C-contiguous array that will never change."""
        np.copyto(self.room(row, name, array), array)

    def scatter(self, rows: np.ndarray, columns: Mapping[str, Column]) -> None:
        for name, values in columns.items():
            column = self._column(name)
            if isinstance(column, np.ndarray):
                column[rows] = values
            else:
                for row, value in zip(rows.tolist(), values, strict=True):
                    column[row] = value

    def _column(self, name: str) -> Any:
        return self.columns[name] if name in self.columns else self.columns.setdefault(name, [None] * self.size)
