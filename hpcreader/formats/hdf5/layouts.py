"""Chooses how a dataset is read."""

import math
import os

from h5py import h5d, h5t

from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.stored_arrays import Contiguous, StoredArray
from hpcreader.formats.hdf5.chunks import GZIP, SHUFFLED_GZIP, ChunkedArray
from hpcreader.formats.hdf5.handles import Hdf5File
from hpcreader.formats.hdf5.library_array import LibraryArray
from hpcreader.formats.hdf5.virtual import VirtualArray


def open_array(file: Hdf5File, path: str, dataset: h5d.DatasetID) -> StoredArray:
    library = LibraryArray(file, path, dataset)
    size = library.dtype.itemsize * math.prod(library.shape)
    if library.layout == h5d.VIRTUAL:
        return VirtualArray(library, dataset, open_array)
    if library.layout == h5d.CONTIGUOUS:
        # A dataset that was never written has no storage, though it may claim an offset.
        offset = dataset.get_offset() if dataset.get_storage_size() == size else None
        if offset is None:
            _check_external_storage(library, dataset, size)
        elif size and is_as_numpy_has_it(dataset):
            return Contiguous(library.dtype, library.shape, library.holder, offset)
    if size and library.chunks and _has_plain_chunks(library, dataset) and is_as_numpy_has_it(dataset):
        return ChunkedArray(library)
    return library


def is_as_numpy_has_it(dataset: h5d.DatasetID) -> bool:
    """Whether the stored bytes are those of the NumPy type, with no odd precision, padding or references."""
    dtype = dataset.dtype
    return not dtype.hasobject and dataset.get_type().equal(h5t.py_create(dtype, logical=True))


def _has_plain_chunks(library: LibraryArray, dataset: h5d.DatasetID) -> bool:
    if library.shape != library.extent:
        return False
    if library.filters == SHUFFLED_GZIP:
        return dataset.get_create_plist().get_filter(0)[2] == (library.dtype.itemsize,)
    return library.filters in ((), GZIP)


def _check_external_storage(library: LibraryArray, dataset: h5d.DatasetID, size: int) -> None:
    """HDF5 gives zeros for what a raw file beside the HDF5 file lacks."""
    creation = dataset.get_create_plist()
    prefix = os.environ.get("HDF5_EXTFILE_PREFIX", "").replace("${ORIGIN}", os.path.dirname(library.holder.path))
    for index in range(creation.get_external_count()):
        name, offset, length = creation.get_external(index)
        path, needed = os.path.join(prefix, os.fsdecode(name)), min(length, size)
        if needed and (not os.path.exists(path) or os.path.getsize(path) < offset + needed):
            raise DataError(f'"{library.path}" keeps its values in {path}, which is missing or truncated')
        size -= needed
