"""The samples of one file, where a sample is a row of its arrays or the whole of them."""

from collections import defaultdict

import numpy as np

from hpcreader.core.errors import DataError
from hpcreader.core.fields import Columns, Fields
from hpcreader.formats.arrays.makers import Input, Maker, field_maker
from hpcreader.formats.arrays.recipes import MAX_LISTED, Recipes, Tree
from hpcreader.formats.arrays.stored import BAND, Stored, Whole, pieces


class FileTable:
    def __init__(self, recipes: Recipes, tree: Tree, *, by_row: bool) -> None:
        self._arrays: dict[str, Stored] = {}
        for path in dict.fromkeys(path for recipe in recipes.values() for path in recipe.arrays):
            array = tree.array(path)
            assert array is not None
            if by_row and not array.shape:
                raise DataError(f'"{path}" is a scalar, so it has no rows: leave it out of "fields"')
            self._arrays[path] = array if by_row else Whole(array)
        inputs = {path: Input(array.row, tree.packing(path)) for path, array in self._arrays.items()}
        makers = {name: field_maker(name, recipe, inputs) for name, recipe in recipes.items()}

        self.count = self._common_length()
        self.fields: Fields = {name: maker.field for name, maker in makers.items()}
        widest = _widest(self._arrays)  # a narrow array's long chunks are cheap to inflate twice
        self.grain = max(widest.grain, widest.stream_rows)
        self.weight = sum(array.weight for array in self._arrays.values()) + (len(makers) << 9)
        self.fits: Fields | None = None  # the catalog's fields that it was last checked against

        # Fields of the same arrays, such as a compound's members, share one reading of them.
        self._makers: dict[tuple[str, ...], list[Maker]] = defaultdict(list)
        for name, recipe in recipes.items():
            self._makers[recipe.arrays].append(makers[name])

    def _common_length(self) -> int:
        lengths = {path: array.shape[0] for path, array in self._arrays.items()}
        if len(set(lengths.values())) > 1:
            listed = ", ".join([f'"{path}" has {length}' for path, length in lengths.items()][:MAX_LISTED])
            raise DataError(f'its arrays differ in their number of rows ({listed}): list those to read under "fields"')
        return next(iter(lengths.values()))

    def read(self, rows: np.ndarray, out: Columns, fields: Fields) -> None:
        for paths, makers in self._makers.items():
            column = out[makers[0].name]
            if len(makers) == 1 and makers[0].as_stored and isinstance(column, np.ndarray):
                array = self._arrays[paths[0]]
                if column.dtype == array.dtype:
                    array.read(rows, column)
                    continue
                if column.dtype == makers[0].field.dtype:
                    array.read(rows, column.view(array.dtype))
                    column.byteswap(inplace=True)
                    continue
            self._make({path: self._arrays[path] for path in paths}, makers, rows, out, fields)

    @staticmethod
    def _make(arrays: dict[str, Stored], makers: list[Maker], rows: np.ndarray, out: Columns, fields: Fields) -> None:
        widest = _widest(arrays)
        row_bytes = sum(array.row_bytes for array in arrays.values())
        fitting = max(BAND, widest.chunk_bytes) // max(row_bytes, 1) // widest.grain * widest.grain
        for piece in pieces(rows, min(widest.piece_rows, fitting or widest.grain)):
            values = {path: array.take(rows[piece]) for path, array in arrays.items()}
            for maker in makers:
                maker.put(values, out[maker.name], piece.start, fields[maker.name].dtype)


def _widest(arrays: dict[str, Stored]) -> Stored:
    return max(arrays.values(), key=lambda array: array.row_bytes)
