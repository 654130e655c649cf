"""Names some cells of an array by their places along each axis. The axes are independent of each other."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise, product

import numpy as np

#: Along one axis: ascending and distinct. A range costs no memory, however long it is.
Places = range | np.ndarray
#: Places for the leading axes. The other axes are taken whole.
Cells = tuple[Places, ...]
Indexer = slice | np.ndarray


def runs(breaks: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the (start, stop) of each run of items, where `breaks[i]` parts item i from the next."""
    return pairwise([0, *(breaks.nonzero()[0] + 1).tolist(), len(breaks) + 1])


def completed(cells: Cells, shape: tuple[int, ...]) -> Cells:
    return (*cells, *map(range, shape[len(cells) :]))


def is_whole(cells: Cells, shape: tuple[int, ...]) -> bool:
    return all(len(places) == length for places, length in zip(cells, shape, strict=False))


def extent(places: Places) -> range:
    """Return all from the first place to the last."""
    return range(int(places[0]), int(places[-1]) + 1)


def is_run(places: Places) -> bool:
    return len(extent(places)) == len(places)


def as_array(places: Places) -> np.ndarray:
    return np.arange(places.start, places.stop, places.step) if isinstance(places, range) else places


def shifted(places: Places, by: int) -> Places:
    return range(places.start + by, places.stop + by, places.step) if isinstance(places, range) else places + by


def among(places: Places, chosen: Places) -> Places:
    """Return `places[chosen]`."""
    if isinstance(chosen, range):
        return places[chosen.start : chosen.stop : chosen.step]
    return chosen * places.step + places.start if isinstance(places, range) else places[chosen]


def indexer(places: Places) -> Indexer:
    if not isinstance(places, range) and len(places) and is_run(places):
        places = extent(places)
    return slice(places.start, places.stop, places.step) if isinstance(places, range) else places


def pick(values: np.ndarray, indexers: Sequence[Indexer]) -> np.ndarray:
    """Index each leading axis by itself. NumPy would pair up the items of two lists."""
    values = values[tuple(each if isinstance(each, slice) else slice(None) for each in indexers)]
    for axis, each in enumerate(indexers):
        if not isinstance(each, slice):
            values = values.take(each, axis) if values.flags.c_contiguous else values[(slice(None),) * axis + (each,)]
    return values


def by_block(places: Places, size: int) -> Iterator[tuple[int, slice, Places]]:
    """For each block of this size that has any of the places, yield its number, which they are, and where in it."""
    if isinstance(places, range) or is_run(places):
        places, start = places if isinstance(places, range) else extent(places), 0
        while start < len(places):
            block = places[start] // size
            stop = start + len(range(places[start], min(places.stop, (block + 1) * size), places.step))
            yield block, slice(start, stop), shifted(places[start:stop], -block * size)
            start = stop
    else:
        blocks, within = np.divmod(places, size)
        for start, stop in runs(blocks[1:] != blocks[:-1]):
            yield blocks.item(start), slice(start, stop), within[start:stop]


def pieces(places: Places, most: int) -> Iterator[slice]:
    """Yield parts of `places` with at most `most` each, cut only at multiples of `most`."""
    start = 0
    while len(places) - start > most:
        stop = bisect_left(places, places[start + most] // most * most)
        yield slice(start, stop)
        start = stop
    yield slice(start, len(places))


def parts(shape: tuple[int, ...], most: int) -> Iterator[tuple[slice, ...]]:
    """Cut a C-contiguous array into C-contiguous parts of at most this many cells, and at least one."""
    axis = next((axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most), len(shape) - 1)
    step = max(1, most // math.prod(shape[axis + 1 :]))
    rest = (slice(None),) * (len(shape) - axis - 1)
    for *outer, start in product(*map(range, shape[:axis]), range(0, shape[axis], step)):
        yield (*(slice(place, place + 1) for place in outer), slice(start, start + step), *rest)
