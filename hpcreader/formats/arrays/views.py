"""These classes show a stored array in another shape, and read only the cells of it that are asked for."""

from bisect import bisect_left
from itertools import groupby

import numpy as np

from hpcreader.formats.arrays.cells import Cells, among, by_block, completed, is_whole
from hpcreader.formats.arrays.stored_arrays import CellArray, StoredArray


class View(CellArray):
    def __init__(self, array: StoredArray, shape: tuple[int, ...]) -> None:
        super().__init__(array.dtype, shape)
        self._array = array
        self.weight, self.reads_parts = array.weight, array.reads_parts


class Repeated(View):
    """Has a new axis, at each place of which is the whole array. With a count of 1, the array is a single row."""

    def __init__(self, array: StoredArray, count: int = 1, axis: int = 0) -> None:
        super().__init__(array, (*array.shape[:axis], count, *array.shape[axis:]))
        self._axis = axis

    def read(self, rows: np.ndarray, out: np.ndarray) -> None:
        if self._axis == 0 and len(rows) == 1:  # the commonest read, of a whole file
            self._array.read_all(out[0, ...])
        else:
            super().read(rows, out)

    def read_cells(self, cells: Cells, out: np.ndarray) -> None:
        axis = self._axis
        within = (*cells[:axis], *cells[axis + 1 :])
        if out.shape[axis] > 1:
            out[...] = np.expand_dims(self._array.take(within), axis)
        elif is_whole(within, self._array.shape):
            self._array.read_all(out.squeeze(axis))
        else:
            self._array.fill(within, out.squeeze(axis))


class Narrowed(View):
    """Has only these cells of each row."""

    def __init__(self, array: StoredArray, within: Cells) -> None:
        self._within = completed(within, array.shape[1:])
        super().__init__(array, (array.shape[0], *map(len, self._within)))
        self.grain, self.chunk_bytes, self.inseparable_rows = array.grain, array.chunk_bytes, array.inseparable_rows

    def read_cells(self, cells: Cells, out: np.ndarray) -> None:
        rows, *within = cells
        self._array.fill((rows, *map(among, self._within, within), *self._within[len(within) :]), out)


class Reshaped(StoredArray):
    """Gives each row another shape."""

    def __init__(self, array: StoredArray, row_shape: tuple[int, ...]) -> None:
        super().__init__(array.dtype, (array.shape[0], *row_shape))
        self._array = array
        self.grain, self.chunk_bytes = array.grain, array.chunk_bytes

    def read(self, rows: np.ndarray, out: np.ndarray) -> None:
        self._array.read(rows, out.reshape(len(out), *self._array.shape[1:]))


class Steps(View):
    """Shows an array of (trajectory, time, ...) with a row for each step of each trajectory."""

    def __init__(self, array: StoredArray) -> None:
        trajectories, self._steps, *within = array.shape
        super().__init__(array, (trajectories * self._steps, *within))
        self.chunk_bytes, self.inseparable_rows = array.chunk_bytes, array.inseparable_rows * self._steps
        if array.grain > 1:
            self.grain = array.grain * self._steps
        elif array.chunk_shape:
            self.grain = max(1, min(array.chunk_shape[1], self._steps))

    def read_cells(self, cells: Cells, out: np.ndarray) -> None:
        """Trajectories of which the same steps are wanted are read together."""
        for _, alike in groupby(by_block(cells[0], self._steps), lambda found: _comparable(found[2])):
            trajectories, rows, (steps, *_) = zip(*alike, strict=True)
            target = out[rows[0].start : rows[-1].stop].reshape(len(trajectories), len(steps), *out.shape[1:])
            self._array.fill((np.array(trajectories), steps, *cells[1:]), target)


def _comparable(places: range | np.ndarray) -> range | bytes:
    return places if isinstance(places, range) else places.tobytes()


class Padded(View):
    """Shows an array as a larger one, whose other cells hold a fill value."""

    def __init__(self, array: StoredArray, shape: tuple[int, ...], fill: float) -> None:
        super().__init__(array, shape)
        self._fill = fill
        self.grain, self.chunk_bytes, self.chunk_shape = array.grain, array.chunk_bytes, array.chunk_shape

    def read_cells(self, cells: Cells, out: np.ndarray) -> None:
        pairs = zip(completed(cells, self.shape), self._array.shape, strict=True)
        stored = tuple(places[: bisect_left(places, length)] for places, length in pairs)
        out[...] = self._fill
        out[tuple(slice(len(places)) for places in stored)] = self._array.take(stored)
