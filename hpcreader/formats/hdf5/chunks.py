"""Plain and gzip chunks are fetched and decoded outside h5py's lock, so that threads help."""

import math
import threading
from array import array
from functools import partial
from typing import NamedTuple

import deflate
import numpy as np
from h5py import h5d, h5z

from hpcreader.formats.arrays.cells import (
    Cells,
    Indexer,
    Places,
    as_array,
    by_block,
    completed,
    indexer,
    is_run,
    pick,
    pieces,
    runs,
)
from hpcreader.formats.arrays.stored_arrays import CellArray, Contiguous, gather_cells
from hpcreader.formats.hdf5.library_array import LibraryArray

GZIP, SHUFFLED_GZIP = (h5z.FILTER_DEFLATE,), (h5z.FILTER_SHUFFLE, h5z.FILTER_DEFLATE)
MAX_MAPPED = 1 << 20  # chunks
FREE_TO_MAP = 1 << 10  # so few chunks are mapped at the first read
MAP_PAYS = 8  # mapping this many chunks costs about what the map saves on one
LONG_CHUNK = 1 << 13  # rows, from which finding each of them costs more than a call for each chunk
LARGE_CHUNK = 1 << 17  # bytes, from which it pays to read only the wanted cells of a plain chunk


class _Tile(NamedTuple):
    """Describes one of the chunks across a row."""

    number: int
    target: tuple[slice, ...]  # among the wanted cells
    cells: Cells  # within the chunk
    indexers: tuple[Indexer, ...]  # of those cells


class ChunkedArray(CellArray):
    """A chunk that is unwritten, stored unusually or damaged is left to HDF5, which knows what to make of it."""

    def __init__(self, library: LibraryArray) -> None:
        super().__init__(library.dtype, library.shape)
        self._library = library
        self._chunks = library.chunk_shape
        self._grid = tuple(-(-length // size) for length, size in zip(self.shape, self._chunks, strict=True))
        self._count = math.prod(self._grid)
        self._map: np.ndarray | None = None  # each chunk's address and size; 0 where it is left to HDF5
        self._mappable = self._count <= MAX_MAPPED
        self._credit = FREE_TO_MAP
        self._lock = threading.Lock()
        self._rows_are_whole = not library.filters and self._chunks[1:] == self.shape[1:]
        if not self._rows_are_whole:
            self.grain, self.chunk_bytes, self.chunk_shape = library.grain, library.chunk_bytes, library.chunk_shape
        self.weight = 2 * library.weight + (16 * self._count if self._mappable else 0)

    def read_cells(self, cells: Cells, out: np.ndarray) -> None:
        rows, *within = completed(cells, self.shape)
        for piece in pieces(rows, self._chunks[0] * max(1, (1 << 18) // self._chunks[0])):
            if self._rows_are_whole and not (self._chunks[0] >= LONG_CHUNK and is_run(rows[piece])):
                self._read_rows(as_array(rows[piece]), tuple(within), out[piece])
            else:
                self._read_chunks(rows[piece], tuple(within), out[piece])

    def _read_rows(self, rows: np.ndarray, within: Cells, out: np.ndarray) -> None:
        bands, places = np.divmod(rows, self._chunks[0])
        found = self._places(int(np.count_nonzero(bands[1:] != bands[:-1])) + 1)
        if found is not None and (addresses := found[bands, 0]).all():
            gather_cells(self._library.holder, addresses + places * self.row_bytes, self.shape[1:], within, out)
        else:
            self._library.read_cells((rows, *within), out)

    def _read_chunks(self, rows: Places, within: Cells, out: np.ndarray) -> None:
        bands, tiles, across = list(by_block(rows, self._chunks[0])), self._tiles(within), math.prod(self._grid[1:])
        found = self._places(len(bands) * len(tiles))
        fetch = partial(self._ask, self._library.open()) if found is None else partial(self._fetch, found)
        in_place = found if not self._library.filters and self._library.chunk_bytes >= LARGE_CHUNK else None
        left = np.zeros(len(rows), bool)
        for band, span, places in bands:
            wanted = indexer(places)
            for tile in tiles:
                number, target = band * across + tile.number, out[span, *tile.target]
                if in_place is not None and in_place[number, 1] == self._library.chunk_bytes:
                    self._read_in_place(in_place.item(number, 0), (places, *tile.cells), target)
                elif (chunk := self._decode(fetch(number))) is not None:
                    target[...] = pick(chunk, (wanted, *tile.indexers))
                else:
                    left[span] = True
                    break
        for start, stop in runs(left[1:] != left[:-1]):
            if left[start]:
                self._library.read_cells((rows[start:stop], *within), out[start:stop])
        self._library.check_unchanged()

    def _read_in_place(self, address: int, cells: Cells, target: np.ndarray) -> None:
        chunk = Contiguous(self.dtype, self._chunks, self._library.holder, address)
        if target.flags.c_contiguous:
            chunk.read_cells(cells, target)
        else:
            target[...] = chunk.take(cells)

    def _tiles(self, within: Cells) -> list[_Tile]:
        tiles = [_Tile(0, (), (), ())]
        for places, size, count in zip(within, self._chunks[1:], self._grid[1:], strict=True):
            blocks = [(block, span, part, indexer(part)) for block, span, part in by_block(places, size)]
            tiles = [
                _Tile(number * count + block, (*target, span), (*cells, part), (*indexers, wanted))
                for number, target, cells, indexers in tiles
                for block, span, part, wanted in blocks
            ]
        return tiles

    def _decode(self, stored: memoryview | None) -> np.ndarray | None:
        filters, size = self._library.filters, self._library.chunk_bytes
        try:
            data = deflate.zlib_decompress(stored, size) if filters and stored else stored
        except deflate.DeflateError:
            return None
        if data is None or len(data) != size:
            return None
        values = np.frombuffer(data, np.uint8)
        if filters == SHUFFLED_GZIP:
            values = _unshuffle(values.reshape(self.dtype.itemsize, -1))
        return np.frombuffer(values, self.dtype).reshape(self._chunks)

    def _fetch(self, places: np.ndarray, number: int) -> memoryview | None:
        address, size = places[number].tolist()
        return self._library.holder.read(address, size) if size else None

    def _ask(self, dataset: h5d.DatasetID, number: int) -> memoryview | None:
        corner = []
        for count, size in zip(self._grid[::-1], self._chunks[::-1], strict=True):
            number, place = divmod(number, count)
            corner.append(place * size)
        # Given no room, h5py asks for a random amount of memory if the dataset was never written.
        room = np.empty(self._library.chunk_bytes * 9 // 8 + 64, np.uint8)
        try:
            skipped, stored = dataset.read_direct_chunk(tuple(corner[::-1]), out=room)
        except (OSError, RuntimeError, ValueError):
            return None
        return None if skipped else stored

    def _places(self, wanted: int) -> np.ndarray | None:
        """Return the map once enough chunks have been wanted to pay for it: a rank may need little of a large file."""
        with self._lock:
            self._credit += wanted * MAP_PAYS
            if self._mappable and self._credit >= self._count:
                self._map, self._mappable = self._make_map(), False
            return self._map

    def _make_map(self) -> np.ndarray | None:
        dataset = self._library.open()
        unlimited = [limit >= 1 << 63 for limit in dataset.get_space().get_simple_extent_dims(True)]
        if sum(unlimited) == 1 and not unlimited[0]:
            return None  # HDF5 can give such a dataset's chunk coordinates with the axes swapped
        found = array("q")
        dataset.chunk_iter(lambda c: found.extend((c.byte_offset, c.size, c.filter_mask, *c.chunk_offset)))
        table = np.frombuffer(found, np.int64).reshape(-1, 3 + len(self.shape))
        table = table[table[:, 2] == 0]
        corners = table[:, 3:]
        if not len(table) or (corners % self._chunks).any() or (corners >= self.shape).any():
            return None
        if table[:, :2].sum(axis=1).max() > self._library.holder.size:
            return None
        places = np.zeros((self._count, 2), np.int64)
        numbers = np.ravel_multi_index(tuple((corners // self._chunks).T), self._grid)
        places[numbers] = table[:, :2]
        return places


def _unshuffle(planes: np.ndarray) -> np.ndarray:
    """Rebuild whole values from the first byte of every value, then the second, and so on."""
    if len(planes) not in (1, 2, 4, 8) or not np.little_endian:
        return planes.T.copy()
    while len(planes) > 1:  # shifts run in vector registers, and a strided copy does not
        pairs = planes[1::2].astype(f"u{2 * planes.itemsize}")
        pairs <<= 8 * planes.itemsize
        pairs |= planes[::2]
        planes = pairs
    return planes
