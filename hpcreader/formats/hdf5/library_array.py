"""HDF5 itself reads these datasets, which may have any layout, filter and type."""

import copy
import math
import os
from collections.abc import Iterator
from functools import cache
from io import BytesIO

import h5py
import numpy as np
from h5py import h5d, h5o, h5p, h5s, h5t, h5z

from hpcreader.core.errors import DamagedSample, DataError, import_extra
from hpcreader.core.stamps import Stamp
from hpcreader.formats.arrays.data_file import runs
from hpcreader.formats.arrays.stored_arrays import StoredArray
from hpcreader.formats.hdf5.handles import Hdf5File, decode, encode, file_name


class LibraryArray(StoredArray):
    def __init__(self, file: Hdf5File, holder: Hdf5File, path: str, dataset: h5d.DatasetID) -> None:
        self.extent: tuple[int, ...] = dataset.shape
        self._element = dataset.dtype  # may be an array type
        super().__init__(self._element.base, self.extent + self._element.shape)
        self.path = path
        self._file, self.holder = file, holder
        self._place = None if holder is file else _place_of(dataset)

        creation = dataset.get_create_plist()
        self._raw_files = dict(self._find_raw_files(creation))
        self.layout = creation.get_layout()
        self.chunks: tuple[int, ...] = creation.get_chunk() if self.layout == h5d.CHUNKED else ()
        self.filters = _filters(creation, path) if self.chunks else ()
        if self.chunks:
            self.chunk_bytes = math.prod(self.chunks) * self._element.itemsize
            self.grain = min(self.chunks[0], max(self.extent[0], 1))

    def _find_raw_files(self, creation: h5p.PropDCID) -> Iterator[tuple[str, Stamp]]:
        """A dataset can keep its values in raw files. HDF5 gives zeros for what those lack."""
        size = self.dtype.itemsize * math.prod(self.shape)
        for index in range(creation.get_external_count()):
            name, offset, length = creation.get_external(index)
            prefix = os.environ.get("HDF5_EXTFILE_PREFIX", "").replace("${ORIGIN}", os.path.dirname(self.holder.path))
            path, needed = os.path.join(prefix, os.fsdecode(name)), min(length, size)
            if needed:
                stamp = self.holder.check_linked(path)
                if stamp.size < offset + needed:
                    raise DataError(f'"{self.path}" keeps its values in {path}, which is missing or truncated')
                yield path, stamp
            size -= needed

    def converted(self, dtype: np.dtype) -> "LibraryArray":
        """Return the same array of numbers, which HDF5 will convert to this type."""
        array = copy.copy(self)
        array._element = dtype
        StoredArray.__init__(array, dtype, self.shape)
        return array

    def open(self) -> h5d.DatasetID:
        try:
            dataset = h5d.open(self._file.handle(), encode(self.path))
        except KeyError:
            self.check_unchanged()
            raise
        if self._place and _place_of(dataset) != self._place:
            self.check_unchanged()
            raise DataError(f'the link "{self.path}" was changed while the job was reading it')
        return dataset

    def read(self, rows: np.ndarray, out: np.ndarray) -> None:
        dataset = self.open()
        apart = (np.diff(rows) > 1) & (np.diff(rows // self.grain) > 0)
        for start, stop in runs(apart | (np.diff(rows // self.piece_rows) > 0)):
            first = rows.item(start)
            count = rows.item(stop - 1) + 1 - first
            if count == stop - start:
                self.read_span(dataset, first, out[start:stop])
            else:
                span = np.empty((count, *out.shape[1:]), out.dtype)
                self.read_span(dataset, first, span)
                out[start:stop] = span[rows[start:stop] - first]
        self.check_unchanged()  # HDF5 gives zeros beyond the end of a file

    def check_unchanged(self) -> None:
        self.holder.check_unchanged()
        for path, stamp in self._raw_files.items():
            stamp.check(path)

    def read_span(self, dataset: h5d.DatasetID, first: int, out: np.ndarray) -> None:
        if not out.size:
            return
        if not out.dtype.hasobject:
            np.frombuffer(out, np.uint8).fill(0)  # HDF5 may leave unwritten parts as they are
        memory, wanted = h5s.ALL, h5s.ALL
        if self.extent:
            count = (len(out), *self.extent[1:])
            memory, wanted = h5s.create_simple(count), dataset.get_space()
            wanted.select_hyperslab((first,) + (0,) * (len(count) - 1), count)
        target = out if self.extent or not self._element.shape else np.empty(self.shape, out.dtype)
        arguments = (memory, wanted, target, h5t.py_create(self._element))
        try:
            dataset.read(*arguments)
        except OSError:
            self.check_unchanged()
            if not self.filters:
                raise
            # Only a chunk that can be fetched, and still cannot be decoded, is damaged.
            self._fetch_chunks(dataset, first, first + len(out))
            try:
                dataset.read(*arguments)
            except OSError as error:
                raise DamagedSample(f'a chunk of "{self.path}" does not decode or fails its checksum') from error
        if target is not out:
            out[...] = target[first : first + len(out)]
        if out.dtype.hasobject:
            _fix_byte_order(out)

    def _fetch_chunks(self, dataset: h5d.DatasetID, start: int, stop: int) -> None:
        for part in h5py.Dataset(dataset).iter_chunks((slice(start, stop), *(slice(0, n) for n in self.extent[1:]))):
            corner = tuple(axis.start // size * size for axis, size in zip(part, self.chunks, strict=True))
            if dataset.get_chunk_info_by_coord(corner).byte_offset is not None:
                dataset.read_direct_chunk(corner)


def _place_of(dataset: h5d.DatasetID) -> tuple[str, int]:
    return file_name(dataset), h5o.get_info(dataset).addr


def _filters(creation: h5p.PropDCID, path: str) -> tuple[int, ...]:
    """Return the dataset's filters, with the plugins loaded if it needs one."""
    filters = [creation.get_filter(index) for index in range(creation.get_nfilters())]
    for code, _, _, name in filters:
        if not h5z.filter_avail(code):
            needs = f'"{path}", stored with filter {code} ({decode(name).partition(";")[0] or "unnamed"}),'
            import_extra("hdf5plugin", package="hdf5plugin", extra="filters", needed_by=needs)
            if not h5z.filter_avail(code):
                raise DataError(f"{needs} needs a plugin that hdf5plugin lacks: add its folder to HDF5_PLUGIN_PATH")
    return tuple(code for code, *_ in filters)


def _fix_byte_order(values: np.ndarray) -> None:
    for name in values.dtype.names or ():
        _fix_byte_order(values[name])
    element = h5py.check_vlen_dtype(values.dtype)
    if isinstance(element, np.dtype) and not element.isnative and _sequences_arrive_unswapped():
        for sequence in values.flat:
            sequence.byteswap(inplace=True)


@cache
def _sequences_arrive_unswapped() -> bool:
    """h5py, at 3.16, labels a big-endian sequence as native and leaves its bytes as they are."""
    foreign = np.dtype("i2").newbyteorder()
    with h5py.File(BytesIO(), "w") as file:
        probe = file.create_dataset("probe", (1,), h5py.vlen_dtype(foreign))
        probe[0] = np.array([1, 2], foreign)
        return probe[0][0] != 1
