"""Chooses how a dataset is read."""

import math
from functools import lru_cache

import numpy as np
from h5py import h5d, h5t

from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.stored_arrays import Contiguous, StoredArray
from hpcreader.formats.hdf5.chunks import GZIP, SHUFFLED_GZIP, ChunkedArray
from hpcreader.formats.hdf5.handles import Hdf5File
from hpcreader.formats.hdf5.library_array import LibraryArray
from hpcreader.formats.hdf5.unclosed import check_all_written
from hpcreader.formats.hdf5.virtual import VirtualArray


def open_array(file: Hdf5File, holder: Hdf5File, path: str, dataset: h5d.DatasetID) -> StoredArray:
    """Choose the quickest sure way to read a dataset. `path` leads from `file` to it, and `holder` has it."""
    if dataset.shape is None:
        raise DataError(f'"{path}" has no shape and no values: leave it out of "fields"')
    if holder.is_unclosed:
        check_all_written(holder, path, dataset)
    if array := contiguous(holder, dataset):
        return array
    library = LibraryArray(file, holder, path, dataset)
    if library.layout == h5d.VIRTUAL:
        return VirtualArray(library, dataset, open_array)
    return ChunkedArray(library) if library.chunk_shape and _has_plain_chunks(library, dataset) else library


def contiguous(holder: Hdf5File, dataset: h5d.DatasetID) -> Contiguous | None:
    """Return None unless the values lie in one piece of the file, just as NumPy would hold them."""
    if (offset := dataset.get_offset()) is None or (dtype := plain_dtype(dataset)) is None:
        return None
    shape = dataset.shape
    # A dataset that was never written has no storage, though it may claim an offset.
    if shape is None or not 0 < dtype.itemsize * math.prod(shape) == dataset.get_storage_size():
        return None
    return Contiguous(dtype.base, shape + dtype.shape, holder, offset)


def plain_dtype(dataset: h5d.DatasetID) -> np.dtype | None:
    """Return the NumPy type if the stored bytes are just its own, with no odd precision, padding or references."""
    return _plain_dtype(dataset.get_type().encode())


@lru_cache(maxsize=256)
def _plain_dtype(encoded: bytes) -> np.dtype | None:
    stored = h5t.decode(encoded)
    dtype = stored.dtype
    return dtype if not dtype.hasobject and stored.equal(h5t.py_create(dtype, logical=True)) else None


def _has_plain_chunks(library: LibraryArray, dataset: h5d.DatasetID) -> bool:
    if library.shape != library.extent or 0 in library.shape or plain_dtype(dataset) is None:
        return False
    if library.filters == SHUFFLED_GZIP:
        return dataset.get_create_plist().get_filter(0)[2] == (library.dtype.itemsize,)
    return library.filters in ((), GZIP)
