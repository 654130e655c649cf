"""Reads the samples of one file, where a sample is a row of its arrays or the whole of them."""

from collections import defaultdict

import numpy as np

from hpcreader.core.errors import DataError
from hpcreader.core.fields import Columns, Fields
from hpcreader.formats.arrays.converters import Converter, field_converter, stored_field
from hpcreader.formats.arrays.recipes import MAX_LISTED, Recipes, arrays_of
from hpcreader.formats.arrays.stored_arrays import BAND_BYTES, SingleRow, StoredArray, pieces
from hpcreader.formats.arrays.tree import Tree


class Conversion:
    """Says which arrays make each field, and how. Files whose arrays are alike share one."""

    def __init__(self, recipes: Recipes, tree: Tree, *, by_row: bool) -> None:
        self.by_row = by_row
        self.inputs = {path: stored_field(tree, path, by_row=by_row) for path in arrays_of(recipes)}
        converters = {name: field_converter(name, recipe, self.inputs) for name, recipe in recipes.items()}
        if by_row:
            _check_row_dimensions({path: each.dimensions for path, each in self.inputs.items() if each.dimensions})
        self.fields: Fields = {name: converter.field for name, converter in converters.items()}
        self.weight = sum(2 + len(converter.claims) for converter in converters.values()) << 9
        self.fits: Fields | None = None  # the catalog's fields that it was last checked against

        # Fields of the same arrays, such as a compound's members, share one reading of them.
        self.converters: dict[tuple[str, ...], list[Converter]] = defaultdict(list)
        for name, recipe in recipes.items():
            self.converters[recipe.arrays].append(converters[name])

    def suits(self, tree: Tree) -> bool:
        """Tell whether another file has the same arrays, apart from their values and their number of rows."""
        return all(
            tree.array(path) and stored_field(tree, path, by_row=self.by_row) == usual
            for path, usual in self.inputs.items()
        )


class FileSamples:
    """Knows where a file's samples are, and reads them. It holds no file open."""

    def __init__(self, conversion: Conversion, tree: Tree) -> None:
        self.conversion = conversion
        arrays = {path: array for path in conversion.inputs if (array := tree.array(path))}
        self._arrays = {path: array if conversion.by_row else SingleRow(array) for path, array in arrays.items()}
        self.count = self._common_length()
        widest = _widest(self._arrays)  # a narrow array's long chunks are cheap to inflate twice
        self.grain = max(widest.grain, widest.inseparable_rows)
        self.weight = conversion.weight + sum(array.weight for array in arrays.values())

    def _common_length(self) -> int:
        lengths = {path: array.shape[0] for path, array in self._arrays.items()}
        if len(set(lengths.values())) > 1:
            listed = ", ".join([f'"{path}" has {length}' for path, length in lengths.items()][:MAX_LISTED])
            raise DataError(f'its arrays differ in their number of rows ({listed}): list those to read under "fields"')
        return next(iter(lengths.values()))

    def read(self, rows: np.ndarray, out: Columns, fields: Fields) -> None:
        for paths, converters in self.conversion.converters.items():
            column = out[converters[0].name]
            if len(converters) == 1 and converters[0].as_stored and isinstance(column, np.ndarray):
                array = self._arrays[paths[0]]
                if column.dtype == array.dtype:
                    array.read(rows, column)
                    continue
                if column.dtype == converters[0].field.dtype:
                    array.read(rows, column.view(array.dtype))
                    column.byteswap(inplace=True)
                    continue
            self._make({path: self._arrays[path] for path in paths}, converters, rows, out, fields)

    @staticmethod
    def _make(
        arrays: dict[str, StoredArray], converters: list[Converter], rows: np.ndarray, out: Columns, fields: Fields
    ) -> None:
        widest = _widest(arrays)
        row_bytes = sum(array.row_bytes for array in arrays.values())
        fitting = max(BAND_BYTES, widest.chunk_bytes) // max(row_bytes, 1) // widest.grain * widest.grain
        for piece in pieces(rows, min(widest.piece_rows, fitting or widest.grain)):
            values = {path: array.take(rows[piece]) for path, array in arrays.items()}
            for converter in converters:
                converter.put(values, out[converter.name], piece.start, fields[converter.name].dtype)


def _check_row_dimensions(dimensions: dict[str, tuple[str, ...]]) -> None:
    """Arrays can have equally many rows by chance, as t(time, lat) and lat(lat) can."""
    by_first = {names[0]: path for path, names in dimensions.items() if names[0]}
    for path, names in dimensions.items():
        for name in names[1:]:
            if name in by_first and name != names[0]:
                raise DataError(
                    f'the rows of "{by_first[name]}" run along "{name}", but "{path}" has the dimensions '
                    f'({", ".join(names)}): list only arrays with one first dimension under "fields"'
                )


def _widest(arrays: dict[str, StoredArray]) -> StoredArray:
    return max(arrays.values(), key=lambda array: array.row_bytes)
