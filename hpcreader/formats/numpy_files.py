"""The `numpy` reader takes .npy and .npz files, and tells them apart by their content."""

import io
import math
import os
import zipfile
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
from numpy.lib import format as npy

from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import DamagedSample, DataError
from hpcreader.core.fields import Outputs
from hpcreader.core.listing import Listing
from hpcreader.formats.arrays.checksums import Checksums
from hpcreader.formats.arrays.data_file import ByteSource, DataFile
from hpcreader.formats.arrays.source import TreeSource
from hpcreader.formats.arrays.stored_arrays import ColumnMajor, Contiguous, StoredArray
from hpcreader.formats.arrays.tree import ONLY_ARRAY, Tree
from hpcreader.formats.arrays.writers import check_no_local_writer
from hpcreader.formats.arrays.zipped import FAILS, open_member
from hpcreader.formats.base import Ranks

USUAL_HEADER = 256
MAX_HEADER = 1 << 17


class NumpySource(TreeSource):
    def __init__(self, reader: Reader, listing: Listing) -> None:
        super().__init__(reader, listing)
        self._checksums = Checksums(self._file)

    def tree(self, entry: int) -> Tree:
        return NumpyTree(DataFile(self.listing.path(entry)), entry, self._checksums)

    def preload(self, read: Callable[[], None], ranks: Ranks) -> bool:
        if self.sample == "file":  # then no two ranks share a member
            return super().preload(read, ranks)
        return self._checksums.preload(read, ranks)

    def read(self, catalog: Catalog, entry: int, rows: np.ndarray, out: Outputs) -> None:
        try:
            super().read(catalog, entry, rows, out)
        except DataError as error:
            # A value that no field can hold may be damage that has yet to be found.
            if not isinstance(error, DamagedSample) and (member := self._checksums.damaged_now(entry)):
                raise DamagedSample(f'"{member.name}" {FAILS}') from None
            raise

    def _file(self, entry: int) -> DataFile:
        with self.opening(entry):
            return DataFile(self.listing.path(entry))


class NumpyTree(Tree):
    """Shows an .npz file's keys, or an .npy file as the one array "data"."""

    def __init__(self, file: DataFile, entry: int, checksums: Checksums) -> None:
        check_no_local_writer(file)  # a memory-mapped file has its full size from the start
        self._file, self._entry, self._checksums = file, entry, checksums
        self._members: dict[str, zipfile.ZipInfo] = {}
        self._arrays: dict[str, StoredArray] = {}
        head = file.head(USUAL_HEADER)
        if head.startswith(npy.MAGIC_PREFIX):
            self._arrays[ONLY_ARRAY] = _array(file, head, ONLY_ARRAY)
        elif head.startswith(b"PK"):
            self._members = _directory(file)
        else:
            raise DataError("is neither an .npy nor an .npz file" if head else "is empty (0 bytes)")

    def children(self, path: str) -> list[str] | None:
        prefix = path and f"{path}/"
        keys = [key.removeprefix(prefix) for key in self._members or self._arrays if key.startswith(prefix)]
        return list(dict.fromkeys(key.partition("/")[0] for key in keys)) if keys or not path else None

    def walk(self, path: str = "") -> Iterator[str]:
        """Unlike a group, the key "a" can stand beside "a/b"."""
        keys = [key for key in self._members or self._arrays if not path or f"{key}/".startswith(f"{path}/")]
        return iter(keys or ([path] if path else []))

    def array(self, path: str) -> StoredArray | None:
        if path not in self._arrays and path in self._members:
            member = open_member(self._file, self._members[path], self._entry, self._checksums)
            self._arrays[path] = _array(member, member.head(USUAL_HEADER), path)
        return self._arrays.get(path)


def _directory(file: DataFile) -> dict[str, zipfile.ZipInfo]:
    descriptor = file.descriptor()
    try:
        with os.fdopen(descriptor.number, "rb", closefd=False) as stream, zipfile.ZipFile(stream) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise DataError(f"is a truncated or damaged .npz file: {error}") from None
    return {info.filename.removesuffix(".npy").strip("/"): info for info in members if info.filename.endswith(".npy")}


def _array(source: ByteSource, head: bytes, key: str) -> StoredArray:
    width = 2 if head[6:7] == b"\x01" else 4  # of the header's length
    offset = 8 + width + int.from_bytes(head[8 : 8 + width], "little")
    if offset > MAX_HEADER:
        raise DataError(f'the header of "{key}" is longer than the limit of {MAX_HEADER} bytes')
    header = head[:offset] if offset <= len(head) else source.head(offset)
    try:
        shape, fortran_order, dtype = _parse_header(header)
    except Exception as error:  # NumPy lets the errors of Python's own parser through
        raise DataError(f'the header of "{key}" is truncated or damaged: {error}') from None
    if dtype.hasobject:
        raise DataError(f'"{key}" holds pickled objects, which are never loaded: leave it out, or save it as numbers')
    size = offset + dtype.itemsize * math.prod(shape)
    if source.size < size:
        raise DataError(f'is truncated: "{key}" needs {size} bytes, but has {source.size}')
    return (ColumnMajor if fortran_order and len(shape) > 1 else Contiguous)(dtype, shape, source, offset)


@lru_cache(maxsize=64)  # a list's files mostly have the same header
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    stream = io.BytesIO(header)
    version = npy.read_magic(stream)[0]
    if version not in (1, 2, 3):
        raise ValueError(f"version {version} is unknown")
    read = npy.read_array_header_1_0 if version == 1 else npy.read_array_header_2_0
    shape, fortran_order, dtype = read(stream, max_header_size=MAX_HEADER)
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape is {shape}")
    if version == 3 and dtype.names:  # version 2 with its names in UTF-8
        dtype.names = tuple(name.encode("latin1").decode() for name in dtype.names)
    return shape, fortran_order, dtype
