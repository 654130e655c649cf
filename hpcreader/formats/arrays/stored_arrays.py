"""These classes read rows or cells of an array, each from one layout in a file."""

import math
from abc import ABC, abstractmethod
from functools import cached_property, reduce

import numpy as np

from hpcreader.formats.arrays.cells import (
    Cells,
    as_array,
    completed,
    indexer,
    is_run,
    is_whole,
    parts,
    pick,
    pieces,
    runs,
)
from hpcreader.formats.arrays.data_file import GAP_BYTES, SCRATCH_BYTES, ByteSource

#: Rows that share chunks are handled together up to this size, or that of one chunk.
BAND_BYTES = 64 << 20
PIECE_BYTES = 256  # copying this many bytes costs about as much as finding one more piece in a file
PLANE_BYTES = 8 << 10
MAX_PIECES = 1 << 18  # that are planned at a time


class StoredArray(ABC):
    """Reads rows of one array. It holds no file open, so it can be kept for the whole job."""

    grain = 1  # rows that share a compressed chunk
    inseparable_rows = 0  # rows of which the first read, however short, costs as much as reading them all
    chunk_bytes = 0
    chunk_shape: tuple[int, ...] = ()  # of the chunks that are read whole
    weight = 2 << 10  # about the most memory that it will keep
    reads_parts = False  # a few cells of a row cost less than the row

    def __init__(self, dtype: np.dtype, shape: tuple[int, ...]) -> None:
        self.dtype = dtype  # in the file's byte order
        self.shape = shape
        self.row_bytes = dtype.itemsize * math.prod(shape[1:])

    @abstractmethod
    def read(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Fill `out`, C-contiguous and of this very type, with these rows (ascending, distinct, at least one).

        A scalar has the one row 0.
        """

    def read_cells(self, cells: Cells, out: np.ndarray) -> None:
        """Fill `out`, as `read` does, with these cells, of which there is at least one."""
        rows, within = cells[0], [slice(None), *map(indexer, cells[1:])]
        if is_whole(cells[1:], self.shape[1:]):
            for piece in pieces(rows, self.piece_rows * max(1, (1 << 16) // self.piece_rows)):
                self.read(as_array(rows[piece]), out[piece])
        else:
            for piece in pieces(rows, self.piece_rows):
                out[piece] = pick(self.take((rows[piece],)), within)

    def read_all(self, out: np.ndarray) -> None:
        if not self.shape:
            self.read(np.zeros(1, np.int64), out[None])
        elif out.size:
            self.read_cells((range(len(out)),), out)

    def fill(self, cells: Cells, out: np.ndarray) -> None:
        """Read any number of cells in the quickest way."""
        if out.size and isinstance(cells[0], np.ndarray) and is_whole(cells[1:], self.shape[1:]):
            self.read(cells[0], out)
        elif out.size:
            self.read_cells(cells, out)

    def take(self, cells: Cells) -> np.ndarray:
        values = np.empty((*map(len, cells), *self.shape[len(cells) :]), self.dtype)
        self.fill(cells, values) if cells else self.read_all(values)
        return values

    @cached_property
    def piece_rows(self) -> int:
        """This many rows are held in scratch memory at a time. Cutting at its multiples divides no chunk."""
        row_bytes = max(self.row_bytes, 8)  # a row's number takes memory too
        if self.grain * self.row_bytes > max(BAND_BYTES, self.chunk_bytes):
            return max(1, max(BAND_BYTES, self.chunk_bytes) // row_bytes)
        return max(1, SCRATCH_BYTES // row_bytes // self.grain) * self.grain


class CellArray(StoredArray):
    """Reads whole rows as it reads any other cells."""

    reads_parts = True

    def read(self, rows: np.ndarray, out: np.ndarray) -> None:
        if out.size:
            self.read_cells((rows,), out)

    @abstractmethod
    def read_cells(self, cells: Cells, out: np.ndarray) -> None: ...


class Contiguous(StoredArray):
    """The array lies row after row, from an offset."""

    def __init__(self, dtype: np.dtype, shape: tuple[int, ...], source: ByteSource, offset: int) -> None:
        super().__init__(dtype, shape)
        self._source = source
        self._offset = offset
        self.weight += source.weight
        self.reads_parts = source.spacing == 1
        self.grain = max(1, min(math.prod(shape[:1]), source.spacing // max(self.row_bytes, 1)))
        self.inseparable_rows = math.prod(shape[:1]) * source.is_checked_whole

    def read(self, rows: np.ndarray, out: np.ndarray) -> None:
        first = rows.item(0)
        if rows.item(-1) - first + 1 == len(rows):
            self._source.gather(np.array([self._offset + first * self.row_bytes]), out[None])
        else:
            self._source.gather(rows * self.row_bytes + self._offset, out)

    def runs(self, firsts: np.ndarray, length: int, out: np.ndarray | None = None) -> np.ndarray:
        """Return so many rows from each of these, end to end."""
        out = np.empty((len(firsts) * length, *self.shape[1:]), self.dtype) if out is None else out
        self._source.gather(firsts * self.row_bytes + self._offset, out.reshape(len(firsts), -1))
        return out

    def read_cells(self, cells: Cells, out: np.ndarray) -> None:
        if self._source.prefers_whole_rows and not is_whole(cells[1:], self.shape[1:]):
            super().read_cells(cells, out)
        else:
            gather_cells(self._source, np.array([self._offset]), self.shape, cells, out[None])

    def read_all(self, out: np.ndarray) -> None:
        self._source.gather(np.array([self._offset]), out[None])


class Interleaved(CellArray):
    """Each row lies in one piece, `stride` bytes after the last, with other data between them."""

    def __init__(self, dtype: np.dtype, shape: tuple[int, ...], source: ByteSource, offset: int, stride: int) -> None:
        super().__init__(dtype, shape)
        self._source, self._offset, self._stride = source, offset, stride

    def read_cells(self, cells: Cells, out: np.ndarray) -> None:
        for piece in pieces(cells[0], MAX_PIECES):
            starts = as_array(cells[0][piece]) * self._stride + self._offset
            gather_cells(self._source, starts, self.shape[1:], cells[1:], out[piece])


def gather_cells(source: ByteSource, starts: np.ndarray, shape: tuple[int, ...], cells: Cells, out: np.ndarray) -> None:
    """Fill `out[i]` with these cells of the array of this shape that lies, in C order, from byte `starts[i]`."""
    sizes = [out.itemsize * math.prod(shape[axis:]) for axis in range(len(shape) + 1)]  # from each axis on
    cells = completed(cells, shape)
    depth = _axes_to_pick_in_file(cells, shape, sizes)
    in_memory = None if is_whole(cells[depth:], shape[depth:]) else list(map(indexer, cells[depth:]))
    while in_memory and sizes[depth] > SCRATCH_BYTES:  # so that `parts` can cut these whole axes
        depth, in_memory = depth + 1, in_memory[1:]
    run = depth > 0 and is_run(cells[depth - 1])  # then a piece is all of those places
    most = MAX_PIECES * (out.shape[depth] if run else 1)
    if in_memory:
        most = min(most, max(1, SCRATCH_BYTES // sizes[depth]))
    for part in parts(out.shape[: depth + 1], most):
        places = [cells[axis][part[axis + 1]] for axis in range(depth)]
        if run:
            places[-1] = places[-1][:1]
        terms = (as_array(each) * size for each, size in zip(places, sizes[1:], strict=False))
        offsets = reduce(np.add.outer, terms, starts[part[0]]).ravel()
        target = out[part]
        found = np.empty(target.shape[: depth + 1] + shape[depth:], out.dtype) if in_memory else target
        source.gather(offsets, found.reshape(len(offsets), -1))
        if in_memory:
            target[...] = pick(found, [slice(None)] * (depth + 1) + in_memory)


def _axes_to_pick_in_file(cells: Cells, shape: tuple[int, ...], sizes: list[int]) -> int:
    """The later axes are whole, or would fall into pieces so small that they are quicker picked in memory."""
    for axis, places in reversed(list(enumerate(cells))):
        small = min(SCRATCH_BYTES, PIECE_BYTES * (1 if is_run(places) else len(places)))
        if len(places) < shape[axis] and sizes[axis] > small:
            return axis + 1
    return 0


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

    def read_cells(self, cells: Cells, out: np.ndarray) -> None:
        if not self.reads_parts and len(cells[0]) < self.shape[0]:
            return StoredArray.read_cells(self, cells, out)
        flipped = Contiguous(self.dtype, self.shape[::-1], self._source, self._offset)
        lines, *within = completed(cells, self.shape)[::-1]
        for piece in pieces(lines, flipped.piece_rows):
            copy_transposed(flipped.take((lines[piece], *within)), out[..., piece])

    def read_all(self, out: np.ndarray) -> None:
        StoredArray.read_all(self, out)


def copy_transposed(values: np.ndarray, out: np.ndarray) -> None:
    """Set `out[...] = values.T`. A large volume goes a plane at a time, as that stays in the processor's cache."""
    if values.ndim < 3 or values.nbytes // values.shape[1] < PLANE_BYTES:
        out[...] = values.T
    else:
        for plane in range(values.shape[1]):
            out[..., plane, :] = values[:, plane].T
