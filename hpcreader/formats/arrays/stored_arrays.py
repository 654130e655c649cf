"""These classes read rows of an array, each from one layout in a file."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from hpcreader.formats.arrays.data_file import GAP_BYTES, SCRATCH_BYTES, ByteSource, runs

#: Rows that share chunks are handled together up to this size, or that of one chunk.
BAND_BYTES = 64 << 20


class StoredArray(ABC):
    """Reads rows of one array. It holds no file open, so it can be kept for the whole job."""

    grain = 1  # rows that share a compressed chunk
    inseparable_rows = 0  # rows of which the first read, however short, costs as much as reading them all
    chunk_bytes = 0
    weight = 2 << 10  # about the most memory that it will keep

    def __init__(self, dtype: np.dtype, shape: tuple[int, ...]) -> None:
        self.dtype = dtype  # in the file's byte order
        self.shape = shape
        self.row_bytes = dtype.itemsize * math.prod(shape[1:])

    @abstractmethod
    def read(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Fill `out`, C-contiguous and of this very type, with these rows (ascending, distinct, at least one).

        A scalar has the one row 0.
        """

    def read_all(self, out: np.ndarray) -> None:
        out = np.atleast_1d(out)
        step = self.piece_rows * max(1, (1 << 16) // self.piece_rows)
        for start in range(0, len(out) if out.size else 0, step):
            part = out[start : start + step]
            self.read(np.arange(start, start + len(part)), part)

    def take(self, rows: np.ndarray) -> np.ndarray:
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        self.read(rows, values)
        return values

    @cached_property
    def piece_rows(self) -> int:
        """This many rows are held in scratch memory at a time. Cutting at its multiples divides no chunk."""
        row_bytes = max(self.row_bytes, 8)  # a row's number takes memory too
        if self.grain * self.row_bytes > max(BAND_BYTES, self.chunk_bytes):
            return max(1, max(BAND_BYTES, self.chunk_bytes) // row_bytes)
        return max(1, SCRATCH_BYTES // row_bytes // self.grain) * self.grain


def pieces(rows: np.ndarray, most: int) -> Iterator[slice]:
    """Yield parts of `rows` with at most `most` each, cut only at multiples of `most`."""
    start = 0
    while len(rows) - start > most:
        stop = int(rows.searchsorted(rows[start + most] // most * most))
        yield slice(start, stop)
        start = stop
    yield slice(start, len(rows))


class Contiguous(StoredArray):
    """The array lies row after row, from an offset."""

    def __init__(self, dtype: np.dtype, shape: tuple[int, ...], source: ByteSource, offset: int) -> None:
        super().__init__(dtype, shape)
        self._source = source
        self._offset = offset
        self.weight += source.weight
        self.grain = max(1, min(math.prod(shape[:1]), source.spacing // max(self.row_bytes, 1)))
        self.inseparable_rows = math.prod(shape[:1]) * source.is_checked_whole

    def read(self, rows: np.ndarray, out: np.ndarray) -> None:
        first = rows.item(0)
        if rows.item(-1) - first + 1 == len(rows):
            self._source.gather(np.array([self._offset + first * self.row_bytes]), out[None])
        else:
            self._source.gather(rows * self.row_bytes + self._offset, out)

    def read_all(self, out: np.ndarray) -> None:
        self._source.gather(np.array([self._offset]), out[None])


class SingleRow(StoredArray):
    """Shows a whole array as a single row."""

    def __init__(self, array: StoredArray) -> None:
        super().__init__(array.dtype, (1, *array.shape))
        self._array = array
        self.weight = array.weight

    def read(self, rows: np.ndarray, out: np.ndarray) -> None:
        self._array.read_all(out[0, ...])


class Padded(StoredArray):
    """Shows an array as a larger one, whose other cells hold a fill value."""

    def __init__(self, array: StoredArray, shape: tuple[int, ...], fill: float) -> None:
        super().__init__(array.dtype, shape)
        self._array, self._fill = array, fill
        self.grain, self.chunk_bytes, self.weight = array.grain, array.chunk_bytes, array.weight

    def read(self, rows: np.ndarray, out: np.ndarray) -> None:
        out[...] = self._fill
        if self._array.row_bytes and (count := rows.searchsorted(self._array.shape[0])):
            out[:count, *map(slice, self._array.shape[1:])] = self._array.take(rows[:count])


class ColumnMajor(Contiguous):
    """Fortran order has a line for each place in a row, which holds that place's value in every row."""

    def read(self, rows: np.ndarray, out: np.ndarray) -> None:
        size, count = self.dtype.itemsize, self.shape[0]
        line_count = math.prod(self.shape[1:])
        if self._source.spacing > 1:
            breaks = np.diff(rows // (BAND_BYTES // size))  # each span costs a pass through the compressed data
        else:
            breaks = (np.diff(rows) > GAP_BYTES // size) | (np.diff(rows // max(1, SCRATCH_BYTES // size)) > 0)
        by_line = out.reshape(len(out), -1).T
        for start, stop in runs(breaks):
            first = rows.item(start)
            length = rows.item(stop - 1) + 1 - first
            picked = slice(None) if length == stop - start else rows[start:stop] - first
            step = max(1, max(SCRATCH_BYTES, self._source.spacing) // max(length * size, 8))
            for line in range(0, line_count if out.size else 0, step):
                lines = np.arange(line, min(line + step, line_count))
                values = np.empty((len(lines), length), self.dtype)
                self._source.gather(self._offset + (lines * count + first) * size, values)
                places = np.ravel_multi_index(np.unravel_index(lines, self.shape[1:], "F"), self.shape[1:])
                by_line[places, start:stop] = values[:, picked]

    def read_all(self, out: np.ndarray) -> None:
        flipped, target = Contiguous(self.dtype, self.shape[::-1], self._source, self._offset), out.T
        for start in range(0, len(target), flipped.piece_rows):
            part = target[start : start + flipped.piece_rows]
            part[...] = flipped.take(np.arange(start, start + len(part)))
