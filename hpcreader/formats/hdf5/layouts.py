"""Chooses how a dataset is read."""

import math

from h5py import h5d, h5t

from hpcreader.formats.arrays.stored_arrays import Contiguous, StoredArray
from hpcreader.formats.hdf5.chunks import GZIP, SHUFFLED_GZIP, ChunkedArray
from hpcreader.formats.hdf5.library_array import LibraryArray
from hpcreader.formats.hdf5.virtual import VirtualArray


def open_array(library: LibraryArray, dataset: h5d.DatasetID) -> StoredArray:
    size = library.dtype.itemsize * math.prod(library.shape)
    if library.layout == h5d.VIRTUAL:
        return VirtualArray(library, dataset, open_array)
    if library.layout == h5d.CONTIGUOUS:
        # A dataset that was never written has no storage, though it may claim an offset.
        offset = dataset.get_offset() if dataset.get_storage_size() == size else None
        if offset is not None and size and is_as_numpy_has_it(dataset):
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
