"""Reads the samples of one file, where a sample is a row of its arrays, several rows, or the whole of them."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from hpcreader.core.errors import DataError
from hpcreader.core.fields import Fields, Outputs, Sample
from hpcreader.formats.arrays.boxes import Box, split_box
from hpcreader.formats.arrays.cells import Cells, among, pieces
from hpcreader.formats.arrays.converters import field_converter, stored_field
from hpcreader.formats.arrays.counts import Counts, Spans, convert_counted
from hpcreader.formats.arrays.recipes import MAX_LISTED, Recipes, arrays_of
from hpcreader.formats.arrays.selection import cells_of
from hpcreader.formats.arrays.steps import Converter, Input
from hpcreader.formats.arrays.stored_arrays import BAND_BYTES, Contiguous, StoredArray
from hpcreader.formats.arrays.tree import Tree
from hpcreader.formats.arrays.views import Narrowed, Repeated

COUNTED_BYTES = 4 << 20  # of samples that lie end to end, which are best read by one call


class Conversion:
    """Says which arrays make each field, and how. Files whose arrays are alike share one."""

    def __init__(self, recipes: Recipes, tree: Tree, *, by_row: bool) -> None:
        self.by_row = by_row
        self.stored = {path: stored_field(tree, path, by_row=by_row) for path in arrays_of(recipes)}
        self.converters = {name: field_converter(name, recipe, self.stored) for name, recipe in recipes.items()}
        self.cells: dict[Input, Cells] = {
            key: cells_of(key.select, self.stored[key.path].shape)
            for converter in self.converters.values()
            for key in converter.inputs
        }
        if by_row:
            _check_row_dimensions({key.path: self.stored[key.path].dimensions for key in self.cells if not key.counts})
        self.fields: Fields = {name: converter.field for name, converter in self.converters.items()}
        self.weight = sum(2 + len(converter.claims) for converter in self.converters.values()) << 9
        self.fits: Fields | None = None  # the catalog's fields that it was last checked against

        # Fields of the same cells, such as a compound's members, share one reading of them.
        self.readings: dict[tuple[Input, ...], list[Converter]] = defaultdict(list)
        for converter in self.converters.values():
            self.readings[converter.inputs].append(converter)

    def suits(self, tree: Tree) -> bool:
        """Tell whether another file has the same arrays, apart from their values and their number of rows."""
        return all(
            tree.array(path) and stored_field(tree, path, by_row=self.by_row) == usual
            for path, usual in self.stored.items()
        )


class FileSamples:
    """Knows where a file's samples are, and reads them. It holds no file open."""

    def __init__(self, conversion: Conversion, tree: Tree) -> None:
        self.conversion = conversion
        self._arrays: dict[Input, StoredArray] = {}
        self._counts: dict[str, Counts] = {}
        for key, cells in conversion.cells.items():
            array = tree.array(key.path)
            assert array is not None
            array = array if conversion.by_row else Repeated(array)
            self._arrays[key] = Narrowed(array, cells) if cells else array
            if key.counts and key.counts not in self._counts:
                self._counts[key.counts] = Counts(key.counts, tree)
        self.count, self.grain = (self._common_length(), self._grain()) if conversion.by_row else (1, 1)
        self.weight = conversion.weight + sum(array.weight for array in self._arrays.values())
        self.weight += sum(counts.weight for counts in self._counts.values())

    def _common_length(self) -> int:
        lengths = {path: counts.samples for path, counts in self._counts.items()}
        for key, array in self._arrays.items():
            if not key.counts:
                lengths[key.path] = array.shape[0]
            elif (total := self._counts[key.counts].total) != array.shape[0]:
                remedy = "they should be the number of rows of each sample, and not where it starts"
                if total in array.shape[1:]:
                    remedy = f"it is {array.shape}, and samples can lie end to end only along its first axis"
                raise DataError(
                    f'the counts "{key.counts}" add up to {total}, but "{key.path}" has {array.shape[0]} rows: {remedy}'
                )
        if len(set(lengths.values())) > 1:
            listed = ", ".join([f'"{path}" has {length}' for path, length in lengths.items()][:MAX_LISTED])
            raise DataError(f'its arrays differ in their number of rows ({listed}): list those to read under "fields"')
        return next(iter(lengths.values()))

    def _grain(self) -> int:
        """Go by the largest array, as a small one's long chunks are cheap to inflate twice."""
        key, array = max(self._arrays.items(), key=lambda item: item[1].row_bytes * item[1].shape[0])
        rows = max(array.grain, array.inseparable_rows)
        if not key.counts:
            return rows
        rows = min(max(rows, COUNTED_BYTES // max(array.row_bytes, 1)), array.shape[0])
        return max(1, rows * self._counts[key.counts].samples // max(array.shape[0], 1))

    def read(self, rows: np.ndarray, out: Outputs, fields: Fields) -> None:
        spans = {path: counts.spans(rows) for path, counts in self._counts.items()}
        for keys, converters in self.conversion.readings.items():
            if spans and any(key.counts for key in keys):
                self._read_counted(converters, rows, spans, out, fields)
            elif len(converters) > 1 or not self._read_in_place(converters[0], rows, out):
                self._read_and_convert(converters, rows, out, fields)

    def read_runs(self, firsts: np.ndarray, out: Mapping[str, np.ndarray]) -> bool:
        """Only if every array lies row after row. Return whether they do."""
        if self._counts or not all(isinstance(array, Contiguous) for array in self._arrays.values()):
            return False
        for converter in self.conversion.converters.values():
            column, arrays = out[converter.name], {key: self._arrays[key] for key in converter.inputs}
            length, rows = column.shape[1], column.reshape(-1, *column.shape[2:])
            if converter.as_stored and column.dtype == (array := arrays[converter.inputs[0]]).dtype:
                array.runs(firsts, length, rows)  # type: ignore[attr-defined]
            else:
                values = {key: array.runs(firsts, length) for key, array in arrays.items()}  # type: ignore[attr-defined]
                converter.put(values, rows, 0, column.dtype)
        return True

    def _read_in_place(self, converter: Converter, rows: np.ndarray, out: Outputs) -> bool:
        column, array = out[converter.name], self._arrays[converter.inputs[0]]
        if not converter.as_stored or not isinstance(column, np.ndarray) or column.dtype != converter.field.dtype:
            return False
        array.read(rows, column.view(array.dtype).reshape(len(rows), *array.shape[1:]))
        if column.dtype != array.dtype:
            column.byteswap(inplace=True)
        return True

    def _read_and_convert(self, converters: list[Converter], rows: np.ndarray, out: Outputs, fields: Fields) -> None:
        arrays = {key: self._arrays[key] for key in converters[0].inputs}
        widest = max(arrays.values(), key=lambda array: array.row_bytes)
        row_bytes = sum(array.row_bytes for array in arrays.values())
        fitting = max(BAND_BYTES, widest.chunk_bytes) // max(row_bytes, 1) // widest.grain * widest.grain
        for piece in pieces(rows, min(widest.piece_rows, fitting or widest.grain)):
            values = {key: array.take((rows[piece],)) for key, array in arrays.items()}
            for converter in converters:
                converter.put(values, out[converter.name], piece.start, fields[converter.name].dtype)

    def _read_counted(
        self, converters: list[Converter], rows: np.ndarray, spans: dict[str, Spans], out: Outputs, fields: Fields
    ) -> None:
        values = {
            key: self._arrays[key].take((spans[key.counts].rows() if key.counts else rows,))
            for key in converters[0].inputs
        }
        counts = {path: each.counts for path, each in spans.items()}
        for converter in converters:
            made, column = convert_counted(converter, values, counts, fields[converter.name].dtype), out[converter.name]
            if isinstance(column, list):
                column.append(made)  # type: ignore[arg-type]
            else:
                column[...] = made.values.reshape(column.shape)

    def read_part(self, row: int, boxes: Mapping[str, Box], fields: Fields) -> Sample | None:
        """Return one sample's fields, each cut to its box if it has one; None if that would save no reading."""
        converters, rows = self.conversion.converters, np.array([row])
        spans = {path: counts.spans(rows) for path, counts in self._counts.items()}
        plans = {}
        for name, converter in converters.items():
            key = converter.inputs[0]
            array = self._arrays[key]
            shape = (spans[key.counts].counts.item(), *array.shape[1:]) if key.counts else array.shape[1:]
            plans[name] = split_box(boxes.get(name, ()), converter.axes, shape if array.reads_parts else None)
        if not any(cells for cells, _ in plans.values()):
            return None
        sample = {}
        for name, (cells, rest) in plans.items():
            values = {key: self._part(key, row, spans, cells) for key in converters[name].inputs}
            made = converters[name].make(values)[0, ...]
            sample[name] = np.asarray(made[rest] if rest else made, fields[name].dtype, order="C")
        return sample

    def _part(self, key: Input, row: int, spans: dict[str, Spans], cells: Cells) -> np.ndarray:
        if not key.counts:
            return self._arrays[key].take((range(row, row + 1), *cells))
        rows = spans[key.counts].rows()
        return self._arrays[key].take((among(rows, cells[0]), *cells[1:]) if cells else (rows,))[None]


def _check_row_dimensions(dimensions: dict[str, tuple[str, ...]]) -> None:
    """Arrays can have equally many rows by chance, as t(time, lat) and lat(lat) can."""
    by_first = {names[0]: path for path, names in dimensions.items() if names and names[0]}
    for path, names in dimensions.items():
        for name in names[1:]:
            if name in by_first and name != names[0]:
                raise DataError(
                    f'the rows of "{by_first[name]}" run along "{name}", but "{path}" has the dimensions '
                    f'({", ".join(names)}): list only arrays with one first dimension under "fields"'
                )
