"""The `nifti` reader takes NIfTI-1 and NIfTI-2 files, gzipped or not. nibabel reads their headers."""

import gzip
import io
import math
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from isal import igzip, isal_zlib

from hpcreader.config.model import Reader
from hpcreader.core.errors import DamagedSample, DataError, import_extra
from hpcreader.core.listing import Listing
from hpcreader.formats.arrays import DataFile, SingleArrayTree, Tree, TreeSource
from hpcreader.formats.arrays.casts import checked_cast
from hpcreader.formats.arrays.cells import Cells, indexer, pick
from hpcreader.formats.arrays.cf_encoding import CfEncoding
from hpcreader.formats.arrays.stored_arrays import CellArray, ColumnMajor, copy_transposed
from hpcreader.formats.arrays.writers import check_no_local_writer

GZIP = b"\x1f\x8b"
LONGEST_HEADER = 540
PACKED_HEADER = 1 << 17  # bytes that hold any header, after gzip's own
MOST_INFLATION = 1032  # that deflate allows


class NiftiSource(TreeSource):
    def __init__(self, reader: Reader, listing: Listing) -> None:
        super().__init__(reader, listing)
        self._nibabel = import_extra("nibabel", package="nibabel", extra="nifti", needed_by='reader "nifti"')

    def tree(self, entry: int) -> Tree:
        file = DataFile(self.listing.path(entry))
        check_no_local_writer(file)
        head = file.head(LONGEST_HEADER)
        is_gzipped = head.startswith(GZIP)
        dtype, shape, offset, slope, intercept = self._parse(_inflated_head(file) if is_gzipped else head)
        size = offset + dtype.itemsize * math.prod(shape)
        if file.size * (MOST_INFLATION if is_gzipped else 1) < size:
            raise DataError(f"is truncated: its volume needs {size} bytes, but it has {file.size}")
        array = (GzippedVolume if is_gzipped else ColumnMajor)(dtype, shape, file, offset)
        if slope is None or (slope, intercept) == (1, 0) or dtype.names:
            return SingleArrayTree(array)
        scaled = np.promote_types(dtype, np.float64)
        return SingleArrayTree(array, Scaling(scaled, False, np.float64(slope), np.float64(intercept), (), ()))

    def _parse(self, head: bytes) -> tuple[np.dtype, tuple[int, ...], int, float | None, float | None]:
        nibabel: Any = self._nibabel
        kind = next(
            (kind for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header) if kind.may_contain_header(head)), None
        )
        if kind is None:
            raise DataError("is no NIfTI file" if head else "is empty (0 bytes)")
        header = kind(head[: kind.sizeof_hdr], check=False)  # checking would log trifles that bear on no value
        if header["magic"].item() != kind.single_magic:
            raise DataError("is the header of a .hdr and .img pair: save the volume as one .nii file")
        try:
            dtype, shape, scaling = header.get_data_dtype(), header.get_data_shape(), header.get_slope_inter()
            offset = header.get_data_offset() or kind.single_vox_offset
        except (nibabel.spatialimages.HeaderDataError, KeyError, ValueError, OverflowError) as error:
            raise DataError(f"its NIfTI header is damaged: {error!r}") from None
        if not dtype.itemsize or min(shape) < 1 or offset < kind.single_vox_offset:
            raise DataError(f"its NIfTI header is damaged: it gives {dtype} {shape} from byte {offset}")
        return dtype, shape, offset, *scaling


@dataclass(frozen=True)
class Scaling(CfEncoding):
    """Programs scale a mask's ids when they save it with a scan's header, so its stored numbers are not the ids."""

    ids: np.dtype | None = None

    def for_ids(self, stored: np.dtype) -> CfEncoding:
        return replace(self, dtype=np.dtype(np.int32), ids=self.dtype)

    def decode(self, stored: np.ndarray, field: str) -> np.ndarray:
        if self.ids is None:
            return super().decode(stored, field)
        values = replace(self, dtype=self.ids, ids=None).decode(stored, field)
        ids = np.rint(values)
        if not (np.abs(values - ids) <= 0.25).all():
            raise DataError(f'field "{field}" is a mask, but its slope and intercept do not give whole numbers')
        return checked_cast(ids, self.dtype, field)


class GzippedVolume(CellArray):
    """Any read inflates the whole file, whose checksum is at its end."""

    reads_parts = False

    def __init__(self, dtype: np.dtype, shape: tuple[int, ...], file: DataFile, offset: int) -> None:
        super().__init__(dtype, shape)
        self._file, self._offset = file, offset
        self.grain, self.chunk_bytes = shape[0], shape[0] * self.row_bytes

    def read_cells(self, cells: Cells, out: np.ndarray) -> None:
        packed = self._file.read(0, self._file.size)
        self._file.check_unchanged()
        try:
            data = igzip.decompress(packed)
        except EOFError:
            raise DataError("is truncated: its gzip stream ends early") from None
        except (igzip.BadGzipFile, isal_zlib.error):  # type: ignore[misc]
            raise DamagedSample("does not inflate, or fails its checksum") from None
        if len(data) < (size := self._offset + self.chunk_bytes):
            raise DataError(f"is truncated: its volume needs {size} bytes, but it inflates to {len(data)}")
        volume = np.ndarray(self.shape, self.dtype, data, self._offset, order="F")
        copy_transposed(pick(volume, list(map(indexer, cells))).T, out)


def _inflated_head(file: DataFile) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(file.head(PACKED_HEADER))) as stream:
            return stream.read(LONGEST_HEADER)
    except (EOFError, OSError, zlib.error) as error:
        raise DataError(f"its header does not inflate: {error}") from None
