"""An array can hold all its samples end to end, while another array says how many rows each of them has."""

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from hpcreader.core.columns import Ragged, running_total
from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.cells import Places, runs
from hpcreader.formats.arrays.recipes import locate
from hpcreader.formats.arrays.steps import Converter, Input
from hpcreader.formats.arrays.tree import Tree

MARK_EVERY = 128  # samples


class Spans(NamedTuple):
    """Says where some samples' rows are."""

    starts: np.ndarray
    counts: np.ndarray

    def rows(self) -> Places:
        first, total = self.starts.item(0), int(self.counts.sum())
        if self.starts.item(-1) + self.counts.item(-1) - first == total:
            return range(first, first + total)
        return np.repeat(self.starts - running_total(self.counts)[:-1], self.counts) + np.arange(total)


class Counts:
    """Keeps where every so many samples start, and reads the counts between those again, so memory stays small."""

    def __init__(self, path: str, tree: Tree) -> None:
        self._path = path
        array_path, self._members = locate(path, tree)
        array = tree.array(array_path)
        assert array is not None
        self._array = array
        dtype = reduce(lambda compound, member: compound[member], self._members, array.dtype)
        if dtype.kind not in "iuf" or not array.shape or array.row_bytes != array.dtype.itemsize:
            raise DataError(f'the counts "{path}" are {dtype} {array.shape}, but should be one number for each sample')
        self.samples, self.total = array.shape[0], 0
        self._marks = np.empty(-(-self.samples // MARK_EVERY), np.int64)
        step = -(-array.piece_rows // MARK_EVERY) * MARK_EVERY
        for first in range(0, self.samples, step):
            totals = running_total(self._checked(range(first, min(first + step, self.samples))))
            self._marks[first // MARK_EVERY :][: step // MARK_EVERY] = totals[:-1:MARK_EVERY] + self.total
            self.total += totals.item(-1)
        self.weight = array.weight + self._marks.nbytes

    def spans(self, samples: np.ndarray) -> Spans:
        blocks, within = np.divmod(samples, MARK_EVERY)
        blocks, which = np.unique(blocks, return_inverse=True)
        needed = (blocks[:, None] * MARK_EVERY + np.arange(MARK_EVERY)).ravel()
        counts = self._read(needed[needed < self.samples]).astype(np.int64)
        before, places = running_total(counts), which * MARK_EVERY + within
        return Spans(self._marks[blocks[which]] + before[places] - before[places - within], counts[places])

    def _read(self, samples: Places) -> np.ndarray:
        return reduce(lambda rows, member: rows[member], self._members, self._array.take((samples,))).ravel()

    def _checked(self, samples: range) -> np.ndarray:
        counts = self._read(samples)
        sound = (counts >= 0) & (counts < 2**40) & (counts % 1 == 0 if counts.dtype.kind == "f" else True)
        if not sound.all():
            at = int(sound.argmin())
            raise DataError(f'the counts "{self._path}" have {counts[at]} for sample {samples[at]}, which is no count')
        return counts.astype(np.int64)


def convert_counted(
    converter: Converter, values: Mapping[Input, np.ndarray], counts: Mapping[str, np.ndarray], dtype: np.dtype
) -> Ragged:
    """Convert samples without a Python call for each. A counted input has the samples' rows end to end."""
    keys = converter.inputs
    if converter.axes and converter.axes[0].source == 0:  # each row converts by itself
        rows = converter.make({keys[0]: values[keys[0]][None]})[0]
        return Ragged.of_rows(np.ascontiguousarray(rows, dtype), counts[keys[0].counts or ""])

    # Samples that have equal counts have equal shapes, and are converted together.
    used = {key.counts: counts[key.counts] for key in keys if key.counts}
    starts = {path: running_total(each) for path, each in used.items()}
    table = np.array(list(used.values()))
    order = np.lexsort(table)
    shapes, batches = np.empty((len(order), len(converter.axes)), np.int64), []
    for start, stop in runs(np.any(np.diff(table[:, order]), axis=0)):
        alike = order[start:stop]
        rows_of = {path: starts[path][alike, None] + np.arange(each[alike[0]]) for path, each in used.items()}
        made = converter.make({key: values[key][rows_of[key.counts] if key.counts else alike] for key in keys})
        shapes[alike] = made.shape[1:]
        batches.append((alike, made.reshape(len(alike), -1)))
    offsets = running_total(shapes.prod(axis=1))
    joined = np.empty(offsets.item(-1), dtype)
    for alike, made in batches:
        joined[offsets[alike, None] + np.arange(made.shape[1])] = made
    return Ragged(joined, offsets, shapes)
