"""HDF5 gives fill values for a virtual dataset's source that it fails to open, so each is opened here first."""

import math
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from h5py import h5d, h5s

from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.cells import Cells, as_array, pieces, runs
from hpcreader.formats.arrays.stored_arrays import MAX_PIECES, CellArray, StoredArray
from hpcreader.formats.arrays.views import Repeated, Reshaped
from hpcreader.formats.hdf5.handles import H5PY_LOCK, Hdf5File, encode
from hpcreader.formats.hdf5.library_array import LibraryArray

MAX_NESTING = 16
SPARE_DESCRIPTORS = 8
OpenArray = Callable[[Hdf5File, Hdf5File, str, h5d.DatasetID], StoredArray]
Box = tuple[tuple[int, ...], tuple[int, ...]]  # the first corner, and just beyond the last


@dataclass
class _Mapping:
    """Describes one source's part in the dataset."""

    file_name: str
    path: str
    rows: range  # those that it touches
    size: int  # the values that it gives; 0 if that grows with the source
    reach: tuple[int, ...]  # the least shape that the source must have; () if all of it is taken
    taken: Box | None = None  # from the source, if that is one box; ((), ()) for all of it
    array: StoredArray | None = None  # the source, once it is known to line up row for row
    tried: bool = False


class VirtualArray(CellArray):
    """Whole rows from a source are read from the source itself, as quickly as any dataset. HDF5 reads the rest."""

    def __init__(self, library: LibraryArray, dataset: h5d.DatasetID, open_array: OpenArray) -> None:
        super().__init__(library.dtype, library.shape)
        self._library = library
        self._open_array = open_array
        self._depth = 0  # how many virtual datasets lead to this one
        self._mappings = _mappings(dataset)
        self._starts = np.array([mapping.rows.start for mapping in self._mappings], np.int64)
        self._stops = np.array([mapping.rows.stop for mapping in self._mappings], np.int64)
        self._edges = np.union1d(self._starts, self._stops)
        self._files = {name: self._find(name) for name in {mapping.file_name for mapping in self._mappings}}
        for path in set(self._files.values()) - {library.holder.path}:
            library.holder.check_linked(path)
        self.weight *= 1 + 3 * len(self._mappings)

    def _find(self, name: str) -> str:
        """Look for the source file where HDF5 looks."""
        own = self._library.holder.path
        if name == ".":
            return own
        folder = os.path.dirname(own)
        prefixes = [prefix for prefix in os.environ.get("HDF5_VDS_PREFIX", "").split(os.pathsep) if prefix]
        folders = [*(prefix.replace("${ORIGIN}", folder) for prefix in prefixes), folder, os.getcwd()]
        tail = os.path.basename(name) if os.path.isabs(name) else name
        places = [name] * os.path.isabs(name) + [os.path.join(folder, tail) for folder in folders]
        for place in places:
            if os.path.exists(place):
                return place
        if os.path.exists(place := os.path.join(os.path.dirname(os.path.realpath(own)), tail)):
            return place
        raise DataError(f'the virtual dataset "{self._library.path}" needs the file {name}, which is missing')

    def read_cells(self, cells: Cells, out: np.ndarray) -> None:
        for piece in pieces(cells[0], MAX_PIECES):
            self._read(as_array(cells[0][piece]), cells[1:], out[piece])

    def _read(self, rows: np.ndarray, within: Cells, out: np.ndarray) -> None:
        for start, stop in runs(np.diff(self._edges.searchsorted(rows, "right"))):
            touching = np.flatnonzero((self._starts <= rows[start]) & (rows[start] < self._stops))
            mappings = [self._mappings[index] for index in touching]
            if len(mappings) == 1 and (array := self._lined_up(mappings[0])):
                self._read_source(mappings[0], array, rows[start:stop], within, out[start:stop])
            else:
                self._read_with_sources_open(mappings, (rows[start:stop], *within), out[start:stop])

    def _read_source(
        self, mapping: _Mapping, array: StoredArray, rows: np.ndarray, within: Cells, out: np.ndarray
    ) -> None:
        assert mapping.taken is not None
        rows = rows - mapping.rows.start
        if array.row_bytes != self.row_bytes or not array.shape:
            array = Repeated(array)
        elif mapping.taken[0]:
            rows += mapping.taken[0][0]
        (array if array.shape[1:] == self.shape[1:] else Reshaped(array, self.shape[1:])).fill((rows, *within), out)

    def _lined_up(self, mapping: _Mapping) -> StoredArray | None:
        """Return the source, if its rows are our rows or all of it is one row."""
        whole_rows = mapping.size * self.dtype.itemsize == len(mapping.rows) * self.row_bytes
        if not mapping.tried and whole_rows and mapping.taken and self._library.extent == self.shape:
            library, dataset, array = self._open(mapping)
            low, high = mapping.taken if mapping.taken[0] else ((0,) * len(array.shape), array.shape)
            if dataset.shape == array.shape:
                if array.dtype != self.dtype and not isinstance(array, VirtualArray):
                    array = library.converted(self.dtype)
                by_rows = array.row_bytes == self.row_bytes and not any(low[1:]) and high[1:] == array.shape[1:]
                one_row = len(mapping.rows) == 1 and not any(low) and high == array.shape
                mapping.array = array if array.dtype == self.dtype and (by_rows or one_row) else None
        mapping.tried = True
        return mapping.array

    def _read_with_sources_open(self, mappings: list[_Mapping], cells: Cells, out: np.ndarray) -> None:
        """HDF5 shares a file that is open already, but needs a spare descriptor to see that it is the same."""
        with H5PY_LOCK:  # so that no other thread takes many descriptors meanwhile
            held = self._hold(mappings)
            with ExitStack() as spares:
                for _ in range(SPARE_DESCRIPTORS):
                    spares.enter_context(open(os.devnull, "rb"))
            self._library.read_cells(cells, out)
        for library, _ in held:
            library.check_unchanged()

    def _hold(self, mappings: list[_Mapping]) -> list[tuple[LibraryArray, h5d.DatasetID]]:
        held = []
        for mapping in mappings:
            library, dataset, array = self._open(mapping)
            held.append((library, dataset))
            if isinstance(array, VirtualArray):
                held += array._hold(array._mappings)
        return held

    def _open(self, mapping: _Mapping) -> tuple[LibraryArray, h5d.DatasetID, StoredArray]:
        path = self._files[mapping.file_name]
        needs = f'the virtual dataset "{self._library.path}" needs "{mapping.path}" in {path}'
        try:
            file = self._library.holder.linked(path)
            dataset, holder = file.open_object(encode(mapping.path))
            if not isinstance(dataset, h5d.DatasetID):
                raise DataError("it is no dataset")
            array = self._open_array(file, holder, mapping.path, dataset)
            library = LibraryArray(file, holder, mapping.path, dataset)
        except (OSError, KeyError, DataError) as error:
            raise DataError(f"{needs}: {error}") from error
        if isinstance(array, VirtualArray):
            array._depth = self._depth + 1
            if array._depth > MAX_NESTING:
                raise DataError(f'the virtual dataset "{self._library.path}" is its own source')
        high = mapping.reach
        if high and (len(high) != len(dataset.shape) or np.greater(high, dataset.shape).any()):
            raise DataError(f"{needs} to reach {high}, but its shape is {dataset.shape}")
        if not high and math.prod(dataset.shape) != mapping.size:
            raise DataError(f"{needs} to have {mapping.size} values, but its shape is {dataset.shape}")
        return library, dataset, array


def _mappings(dataset: h5d.DatasetID) -> list[_Mapping]:
    creation, shape = dataset.get_create_plist(), dataset.shape or (1,)
    mappings = []
    for index in range(creation.get_virtual_count()):
        names = creation.get_virtual_filename(index), creation.get_virtual_dsetname(index)
        space = creation.get_virtual_vspace(index)
        if space.get_select_type() == h5s.SEL_NONE:
            continue
        source = creation.get_virtual_srcspace(index)
        if (axis := _unlimited_axis(space)) is None:
            low, high = space.get_select_bounds() if dataset.shape else ((0,), (0,))
            rows, size = range(low[0], high[0] + 1), space.get_select_npoints()
            mappings.append(_Mapping(*_expand(names, 0), rows, size, _reach(source), _box(source)))
        elif _expand(names, 0) == _expand(names, 1):
            reach = _reach(source, _selected_below(space, axis, shape[axis]))
            mappings.append(_Mapping(*_expand(names, 0), range(shape[0]), 0, reach))
        else:  # each block has its own source, named by its number
            start, stride, count, block = space.get_regular_hyperslab()
            size = math.prod(block) * math.prod(count[:axis] + count[axis + 1 :])
            for number, first in enumerate(range(start[axis], shape[axis], stride[axis])):
                rows = range(shape[0]) if axis else range(first, first + block[0])
                mappings.append(_Mapping(*_expand(names, number), rows, size, _reach(source)))
    return mappings


def _box(space: h5s.SpaceID) -> Box | None:
    if space.get_select_type() == h5s.SEL_ALL:
        return (), ()
    low, last = space.get_select_bounds()
    high = tuple(place + 1 for place in last)
    return (low, high) if space.get_select_npoints() == np.subtract(high, low).prod() else None


def _unlimited_axis(space: h5s.SpaceID) -> int | None:
    """Return the axis along which a selection grows with its sources, if it does."""
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return None
    _, _, count, block = space.get_regular_hyperslab()
    return next((axis for axis, pair in enumerate(zip(count, block, strict=True)) if h5s.UNLIMITED in pair), None)


def _selected_below(space: h5s.SpaceID, axis: int, length: int) -> int:
    """Count the places that a selection has along its unlimited axis, up to this length."""
    start, stride, _, block = (each[axis] for each in space.get_regular_hyperslab())
    if block == h5s.UNLIMITED:
        return max(0, length - start)
    blocks, rest = divmod(max(0, length - start), stride)
    return blocks * block + min(rest, block)


def _reach(space: h5s.SpaceID, places: int = 0) -> tuple[int, ...]:
    """Return the least shape that holds a selection, with this many places along its unlimited axis if it has one."""
    if space.get_select_type() == h5s.SEL_ALL:
        return ()
    if (unlimited := _unlimited_axis(space)) is None:
        return tuple(place + 1 for place in space.get_select_bounds()[1])
    reach = []
    for axis, (start, stride, count, block) in enumerate(zip(*space.get_regular_hyperslab(), strict=True)):
        selected = places if axis == unlimited else count * block
        blocks, rest = divmod(selected - 1, block)
        reach.append(start + blocks * stride + rest + 1 if selected else 0)
    return tuple(reach)


def _expand(names: tuple[str, str], block: int) -> tuple[str, str]:
    file_name, path = ("%".join(part.replace("%b", str(block)) for part in name.split("%%")) for name in names)
    return file_name, path
