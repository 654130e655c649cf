"""HDF5 itself reads these datasets, which may have any layout, filter and type."""

import copy
import math
import os
from collections.abc import Iterator
from functools import cache
from io import BytesIO
from itertools import product, starmap

import h5py
import numpy as np
from h5py import h5d, h5o, h5p, h5s, h5t, h5z

from hpcreader.core.errors import DamagedSample, DataError, import_extra
from hpcreader.core.stamps import Stamp
from hpcreader.formats.arrays.cells import (
    Cells,
    Places,
    as_array,
    by_block,
    completed,
    extent,
    indexer,
    is_run,
    pick,
    runs,
    shifted,
)
from hpcreader.formats.arrays.stored_arrays import CellArray, StoredArray
from hpcreader.formats.hdf5.handles import Hdf5File, decode, encode, file_name


class LibraryArray(CellArray):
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
        self.chunk_shape = creation.get_chunk() if self.layout == h5d.CHUNKED else ()
        self.filters = _filters(creation, path) if self.chunk_shape else ()
        if self.chunk_shape:
            self.chunk_bytes = math.prod(self.chunk_shape) * self._element.itemsize
            self.grain = min(self.chunk_shape[0], max(self.extent[0], 1))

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

    def read_cells(self, cells: Cells, out: np.ndarray) -> None:
        dataset = self.open()
        if self.extent:
            self._read_boxes(dataset, completed(cells, self.shape), out)
        else:  # a single element, which may be an array
            element = np.empty(self.shape or (1,), self.dtype)
            self._read_box(dataset, (), element)
            out[...] = pick(element, list(map(indexer, cells)))
        self.check_unchanged()  # HDF5 gives zeros beyond the end of a file

    def _read_boxes(self, dataset: h5d.DatasetID, cells: Cells, out: np.ndarray) -> None:
        """Read a box for each cluster of the cells. No chunk is in two boxes, and none is read in vain."""
        axes, sizes = len(self.extent), self.chunk_shape or (1, *self.extent[1:])
        spans = [list(_clusters(places, size)) for places, size in zip(cells, sizes, strict=False)]
        spans[0] = [
            slice(span.start + piece.start, span.start + piece.stop)
            for span in spans[0]
            for _, piece, _ in by_block(cells[0][span], self.piece_rows)
        ]
        for part in product(*spans):
            wanted = (*(places[span] for places, span in zip(cells, part, strict=False)), *cells[axes:])
            box, target = completed(tuple(map(extent, wanted[:axes])), self.shape), out[part]
            corner, shape = tuple(int(places[0]) for places in box), tuple(map(len, box))
            if shape == target.shape and target.flags.c_contiguous:
                self._read_box(dataset, corner[:axes], target)
            else:
                self._read_box(dataset, corner[:axes], values := np.empty(shape, self.dtype))
                within = (shifted(places, -first) for places, first in zip(wanted, corner, strict=True))
                target[...] = pick(values, list(map(indexer, within)))

    def check_unchanged(self) -> None:
        self.holder.check_unchanged()
        for path, stamp in self._raw_files.items():
            stamp.check(path)

    def _read_box(self, dataset: h5d.DatasetID, corner: tuple[int, ...], out: np.ndarray) -> None:
        if not out.dtype.hasobject:
            np.frombuffer(out, np.uint8).fill(0)  # HDF5 may leave unwritten parts as they are
        memory, wanted, count = h5s.ALL, h5s.ALL, out.shape[: len(corner)]
        if corner:
            memory, wanted = h5s.create_simple(count), dataset.get_space()
            wanted.select_hyperslab(corner, count)
        arguments = (memory, wanted, out, h5t.py_create(self._element))
        try:
            dataset.read(*arguments)
        except OSError:
            self.check_unchanged()
            if not self.filters:
                raise
            # Only a chunk that can be fetched, and still cannot be decoded, is damaged.
            self._fetch_chunks(dataset, tuple(map(slice, corner, np.add(corner, count).tolist())))
            try:
                dataset.read(*arguments)
            except OSError as error:
                raise DamagedSample(f'a chunk of "{self.path}" does not decode or fails its checksum') from error
        if out.dtype.hasobject:
            _fix_byte_order(out)

    def _fetch_chunks(self, dataset: h5d.DatasetID, box: tuple[slice, ...]) -> None:
        for part in h5py.Dataset(dataset).iter_chunks(box):
            corner = tuple(axis.start // size * size for axis, size in zip(part, self.chunk_shape, strict=True))
            if dataset.get_chunk_info_by_coord(corner).byte_offset is not None:
                dataset.read_direct_chunk(corner)


def _clusters(places: Places, size: int) -> Iterator[slice]:
    """Part the places wherever they skip a whole chunk of this size."""
    if is_run(places):
        return iter([slice(0, len(places))])
    return starmap(slice, runs(np.diff(as_array(places) // size) > 1))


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
