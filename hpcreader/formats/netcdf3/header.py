"""Reads the header, which says where each variable's plain numbers lie.

No library tells that. netCDF's own serves one thread at a time and gives zeros beyond the end of a truncated file, and
SciPy's reader lacks CDF-5 and maps the file into memory.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hpcreader.core.columns import rounded_up
from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.data_file import DataFile

T = TypeVar("T")

# From the netCDF file format specification.
SIGNATURES = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
DIMENSIONS, VARIABLES, ATTRIBUTES = 10, 11, 12
TYPES = dict(enumerate(map(np.dtype, ["i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8"]), 1))
ALIGNMENT = 4
READ_AHEAD = 8 << 10


class Variable(NamedTuple):
    dimensions: tuple[str, ...]
    lengths: tuple[int, ...]  # the first is 0 if it has a row in each record
    attributes: dict[str, Any]
    dtype: np.dtype
    offset: int


class Header:
    def __init__(self, file: DataFile) -> None:
        self._file, self._bytes, self._at = file, b"", 0
        version = self._take(4)[3]
        self._count_size, self._offset_size = 8 if version == 5 else 4, 4 if version == 1 else 8
        records = self._count()
        self.records = None if records == 256**self._count_size - 1 else records  # a stream leaves it open
        self._dimensions = self._list(DIMENSIONS, self._count)
        self._list(ATTRIBUTES, self._attribute)
        self.variables = dict(self._list(VARIABLES, self._variable))
        self.size = self._at

    def _variable(self) -> Variable:
        numbers = self._numbers(np.dtype(f">u{self._count_size}"), self._count()).tolist()
        if any(number >= len(self._dimensions) for number in numbers):
            raise self._damaged()
        names, lengths = (tuple(self._dimensions[number][part] for number in numbers) for part in (0, 1))
        attributes, dtype = dict(self._list(ATTRIBUTES, self._attribute)), self._type()
        self._count()  # its size, which overflows in large files
        return Variable(names, lengths, attributes, dtype, int.from_bytes(self._take(self._offset_size)))

    def _attribute(self) -> Any:
        values = self._numbers(self._type(), self._count())
        return values.tobytes().rstrip(b"\0") if values.dtype.kind == "S" else values.astype(values.dtype.name)

    def _list(self, tag: int, item: Callable[[], T]) -> list[tuple[str, T]]:
        found, count = int.from_bytes(self._take(4)), self._count()
        if found != tag and (found or count):
            raise self._damaged()
        return [(self._take(self._count()).decode(errors="surrogateescape"), item()) for _ in range(count)]

    def _type(self) -> np.dtype:
        if (number := int.from_bytes(self._take(4))) not in TYPES:
            raise self._damaged()
        return TYPES[number]

    def _count(self) -> int:
        return int.from_bytes(self._take(self._count_size))

    def _numbers(self, dtype: np.dtype, count: int) -> np.ndarray:
        return np.frombuffer(self._take(count * dtype.itemsize), dtype)

    def _take(self, size: int) -> bytes:
        start, self._at = self._at, self._at + rounded_up(size, ALIGNMENT)
        if self._at > self._file.size:
            raise DataError("its netCDF header is truncated or damaged: it reaches beyond the end of the file")
        if self._at > len(self._bytes):
            self._bytes = self._file.head(2 * self._at + READ_AHEAD)
        return self._bytes[start : start + size]

    def _damaged(self) -> DataError:
        return DataError(f"its netCDF header is damaged before byte {self._at}")
