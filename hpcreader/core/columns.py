"""One field of many samples, as it lies in the store, on the wire and in a fetch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Ragged:
    """Arrays of varying shape, end to end. Sample i is `values[offsets[i]:offsets[i + 1]]`, shaped `shapes[i]`."""

    values: Any  # a flat array, or a tensor once it is on a GPU
    offsets: np.ndarray
    shapes: np.ndarray

    @classmethod
    def of_rows(cls, rows: np.ndarray, counts: np.ndarray) -> Self:
        """Each sample has the next so many of these rows."""
        shapes = np.empty((len(counts), rows.ndim), np.int64)
        shapes[:, 0], shapes[:, 1:] = counts, rows.shape[1:]
        return cls(rows.reshape(-1), running_total(shapes.prod(axis=1)), shapes)

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.values[self.offsets[index] : self.offsets[index + 1]].reshape(self.shapes[index])

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def part(self, first: int, stop: int) -> "Ragged":
        offsets = self.offsets[first : stop + 1]
        return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0], self.shapes[first:stop])


#: A dense column is one C-contiguous array, whose first axis counts the samples.
Column = np.ndarray | Ragged
Columns = dict[str, Column]


@dataclass(slots=True)
class Views:
    """Where each of many arrays lies in memory. Making and cutting views copies none of their values.

    `shapes` and `strides` have a row an axis, and a column a sample, or one column that holds for all samples.
    """

    dtype: np.dtype
    addresses: np.ndarray
    shapes: np.ndarray
    strides: np.ndarray | None  # in bytes; None if every array is C-contiguous
    memory: Any  # what keeps the addresses valid

    @classmethod
    def of(cls, column: Column, rows: np.ndarray | None = None) -> Self:
        """Those rows of a column, or all."""
        if isinstance(column, Ragged):
            chosen = slice(len(column)) if rows is None else rows
            addresses = column.offsets[chosen] * column.dtype.itemsize + address_of(column.values)
            return cls(column.dtype, addresses, column.shapes[chosen].T, None, column)
        addresses = (np.arange(len(column)) if rows is None else rows) * (column.nbytes // max(1, len(column)))
        addresses += address_of(column)
        return cls(column.dtype, addresses, np.array(column.shape[1:], np.int64)[:, None], None, column)

    @classmethod
    def of_arrays(cls, arrays: Sequence[np.ndarray]) -> Self:
        """One or more arrays of one type and number of axes."""
        numbers = np.array([(address_of(array), *array.shape, *array.strides) for array in arrays], np.int64).T
        shapes, strides = numbers[1:].reshape(2, -1, len(arrays))
        packed = all(array.flags.c_contiguous for array in arrays)
        return cls(arrays[0].dtype, numbers[0].copy(), shapes, None if packed else strides, arrays)

    @classmethod
    def of_pieces(cls, pieces: Sequence[np.ndarray | Ragged]) -> "Views":
        """Each piece is one sample's array, or else they are all columns of several."""
        if not isinstance(pieces[0], Ragged):
            return cls.of_arrays(list(map(np.ascontiguousarray, pieces)))
        parts = list(map(cls.of, pieces))
        addresses = np.concatenate([part.addresses for part in parts])
        return cls(parts[0].dtype, addresses, np.hstack([part.shapes for part in parts]), None, pieces)

    def __len__(self) -> int:
        return len(self.addresses)

    def sizes(self) -> np.ndarray:
        """The bytes of each array, or of all alike."""
        return self.shapes.prod(axis=0) * self.dtype.itemsize

    def steps(self) -> np.ndarray:
        """The strides, worked out if need be."""
        if self.strides is not None:
            return self.strides
        strides = np.full(self.shapes.shape, self.dtype.itemsize)
        strides[:-1] *= self.shapes[:0:-1].cumprod(axis=0)[::-1]
        return strides

    def take(self, rows: np.ndarray | slice) -> "Views":
        def chosen(numbers: np.ndarray) -> np.ndarray:
            return numbers[:, rows] if numbers.shape[1] == len(self) else numbers

        strides = None if self.strides is None else chosen(self.strides)
        return Views(self.dtype, self.addresses[rows], chosen(self.shapes), strides, self.memory)

    def stacked(self, length: int) -> "Views":
        """Each with those that follow it in memory, along a new first axis. All have one shape."""
        return Views(self.dtype, self.addresses, np.vstack([[length], self.shapes]), None, self.memory)

    def array(self, index: int) -> np.ndarray:
        """One of the views, which must be C-contiguous, as an array that keeps its memory alive."""
        shape = self.shapes[:, index if self.shapes.shape[1] > 1 else 0]
        interface = {
            "shape": tuple(shape.tolist()),
            "typestr": self.dtype.str,
            "data": (self.addresses.item(index), False),
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, memory=self.memory))


def part_of(column: Column, first: int, stop: int) -> Column:
    return column.part(first, stop) if isinstance(column, Ragged) else column[first:stop]


def sample_of(columns: Columns, row: int) -> dict[str, np.ndarray]:
    return {name: column[row] if isinstance(column, Ragged) else column[row, ...] for name, column in columns.items()}


def address_of(array: np.ndarray) -> int:
    return array.ctypes.data


def running_total(sizes: np.ndarray) -> np.ndarray:
    """Where things of these sizes begin when laid end to end, and then where they end."""
    totals = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=totals[1:])
    return totals


def rounded_up(size: Any, unit: int) -> Any:
    return -(-size // unit) * unit
