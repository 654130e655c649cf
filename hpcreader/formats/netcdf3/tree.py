"""Shows a netCDF-3 file's variables. Those along the unlimited dimension take turns, a row of each in a record."""

import math
from typing import Any

from hpcreader.core.columns import rounded_up
from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.cf_encoding import CfEncoding, cf_encoding
from hpcreader.formats.arrays.data_file import DataFile
from hpcreader.formats.arrays.stored_arrays import Contiguous, Interleaved, StoredArray
from hpcreader.formats.arrays.tree import Tree
from hpcreader.formats.arrays.writers import check_no_local_writer
from hpcreader.formats.netcdf3.header import ALIGNMENT, Header, Variable


class ClassicTree(Tree):
    noun = "variable"

    def __init__(self, file: DataFile, *, unpack: bool) -> None:
        check_no_local_writer(file)  # netCDF gives a file its full size from the start
        self._file, self._unpack, self._header = file, unpack, Header(file)
        self._variables = self._header.variables
        in_records = [variable for variable in self._variables.values() if variable.lengths[:1] == (0,)]
        sizes = list(map(_row_bytes, in_records))
        self._record_bytes = sizes[0] if len(sizes) == 1 else sum(rounded_up(size, ALIGNMENT) for size in sizes)
        first = min((variable.offset for variable in in_records), default=file.size)
        streamed = max(0, file.size - first + ALIGNMENT - 1 if len(sizes) > 1 else file.size - first)
        self._records = streamed // max(self._record_bytes, 1) if self._header.records is None else self._header.records

    def children(self, path: str) -> list[str] | None:
        return None if path else list(self._variables)

    def array(self, path: str) -> StoredArray | None:
        if (variable := self._variables.get(path)) is None:
            return None
        dtype, shape, offset, stride = variable.dtype, variable.lengths, variable.offset, _row_bytes(variable)
        if shape[:1] == (0,):
            shape, stride = (self._records, *shape[1:]), self._record_bytes
        rows = math.prod(shape[:1])
        if rows and offset < self._header.size:
            raise DataError(f'its netCDF header is damaged: it puts "{path}" within itself')
        if rows and (end := offset + (rows - 1) * stride + _row_bytes(variable)) > self._file.size:
            raise DataError(f'is truncated: "{path}" needs {end} bytes, but it has {self._file.size}')
        if stride == _row_bytes(variable):
            return Contiguous(dtype, shape, self._file, offset)
        return Interleaved(dtype, shape, self._file, offset, stride)

    def attribute(self, path: str, name: str) -> Any:
        return self._variables[path].attributes.get(name)

    def encoding(self, path: str) -> CfEncoding | None:
        variable = self._variables[path]
        if not self._unpack or variable.dtype.kind == "S":
            return None
        return cf_encoding(variable.attributes, variable.dtype, path, netcdf=True)

    def dimensions(self, path: str) -> tuple[str, ...]:
        return self._variables[path].dimensions


def _row_bytes(variable: Variable) -> int:
    return variable.dtype.itemsize * math.prod(variable.lengths[1:])
