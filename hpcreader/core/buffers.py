"""Memory that is reused, because a fresh array costs a page fault every 4 KiB."""

import math
import mmap
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

HUGE_PAGE = 2**21
SMALLEST_POOLED = 2**16  # malloc reuses smaller blocks well enough
MOST_IDLE = 32  # so that a burst, such as a kept epoch that is let go, is given back
LOOSEST_FIT = 4  # times its size that a loan may hold
SLAB = 7 * 2**19  # which with its room to grow fills two huge pages
SCRATCH_BYTES = 64 * 2**20  # of records that a thread holds on their way to somewhere else


def scratch_rows(row_size: int) -> int:
    return max(1, SCRATCH_BYTES // max(1, row_size))


def spans(count: int, longest: int) -> Iterator[slice]:
    return (slice(first, min(first + longest, count)) for first in range(0, count, longest))


def fresh_bytes(size: int | tuple[int, ...]) -> np.ndarray:
    return np.empty(size, np.uint8)


def _with_room_to_grow(size: int) -> np.ndarray:
    """A large block is in whole huge pages, into which copies run a tenth faster."""
    size += size // 8
    if size < HUGE_PAGE // 2:
        return fresh_bytes(size)
    block = mmap.mmap(-1, -(-size // HUGE_PAGE) * HUGE_PAGE, mmap.MAP_PRIVATE)
    with suppress(OSError):
        block.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(block, np.uint8)


class BufferPool:
    """A block comes back by itself when the last view of it is dropped, so a kept batch never changes."""

    def __init__(
        self, new_block: Callable[[int], np.ndarray] = _with_room_to_grow, smallest: int = SMALLEST_POOLED
    ) -> None:
        self._new_block, self._smallest = new_block, smallest
        self._idle: list[np.ndarray] = []
        self._returned: deque[np.ndarray] = deque(maxlen=MOST_IDLE)  # finalizers run anywhere, so they take no lock
        self._lock = threading.Lock()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype | type = np.uint8) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < self._smallest:
            return np.empty(shape, dtype)
        block = self._take(size)
        # Through a memoryview, so that `loan`, and not the block, is the base of every view.
        loan = np.frombuffer(block.data, np.uint8, size)
        weakref.finalize(loan, self._returned.append, block).atexit = False
        return loan.view(dtype).reshape(shape)

    def _take(self, size: int) -> np.ndarray:
        with self._lock:
            while self._returned:
                self._idle.append(self._returned.popleft())
            del self._idle[:-MOST_IDLE]
            fits = [(len(b), -index) for index, b in enumerate(self._idle) if size <= len(b) <= LOOSEST_FIT * size]
            if fits:  # the tightest, and of those the latest, which is likeliest to be in the CPU's cache
                return self._idle.pop(-min(fits)[1])
            # Sizes that vary must not pile up: the new block replaces one that was just too small.
            for index, block in enumerate(self._idle):
                if size // 2 < len(block) < size:
                    del self._idle[index]
                    break
        return self._new_block(size)

    def clear(self) -> None:
        with self._lock:
            self._idle.clear()
            self._returned = deque(maxlen=0)


class Slabs(threading.local):
    """Many short-lived arrays, cut in turn from large blocks. A thread's blocks are freed when it ends."""

    def __init__(self) -> None:
        self._pool, self._rest = BufferPool(), fresh_bytes(0)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype | type = np.uint8) -> np.ndarray:
        if not SMALLEST_POOLED <= (size := math.prod(shape) * np.dtype(dtype).itemsize) <= SLAB // 4:
            return self._pool.empty(shape, dtype)
        if size > len(self._rest):
            self._rest = self._pool.empty((SLAB,))
        piece, self._rest = self._rest[:size], self._rest[size + -size % 64 :]
        return piece.view(dtype).reshape(shape)


#: For what decoders make. malloc gives such sizes back to the system, and page faults then cost a fifth of a decode.
decoding_memory = Slabs()
