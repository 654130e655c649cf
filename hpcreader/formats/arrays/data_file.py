"""Files are read by position, through a bounded number of descriptors."""

import os
import resource
import time
from abc import ABC, abstractmethod
from itertools import pairwise

import numpy as np

from hpcreader.core.columns import address_of
from hpcreader.core.errors import DataError
from hpcreader.core.stamps import Stamp
from hpcreader.formats.arrays.cells import runs
from hpcreader.formats.arrays.lru_cache import LruCache
from hpcreader.kernels.cpu import read_many

TRIAL_READS, CACHED_READ = 16, 8e-6  # seconds, at most, for a small read from the page cache
SCRATCH_BYTES = 8 << 20  # bytes handled at a time
GAP_BYTES = 8 << 10  # reading this many unwanted bytes costs about as much as another call
FEW_READS = 24  # so few reads are quicker made than planned
COMPILED_READS = 64  # so many repay a compiled call

Numbers = list[int] | np.ndarray


def descriptor_share(divisor: int, most: int) -> int:
    """Return a part of `ulimit -n`. The rest is for MPI and the user."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return most if limit == resource.RLIM_INFINITY else min(most, limit // divisor)


def bytes_of(array: np.ndarray) -> memoryview:
    """Return the memory of a C-contiguous array."""
    return np.frombuffer(array, np.uint8).data


class ByteSource(ABC):
    """Gives the bytes of a file, or of a member of an archive."""

    size: int
    spacing = 1  # reading one byte costs as much as reading this many
    is_checked_whole = False  # its first read, however short, goes through all of it for a checksum
    weight = 0  # about the most memory that it will keep

    @property
    def prefers_whole_rows(self) -> bool:
        """Tell whether the bytes that a read leaves out would have to be read all the same."""
        return self.spacing > 1

    @abstractmethod
    def head(self, size: int) -> bytes:
        """Return up to this many of the first bytes."""

    @abstractmethod
    def gather(self, offsets: np.ndarray, out: np.ndarray) -> None:
        """Fill each `out[i]` with the bytes at `offsets[i]`. `out` is C-contiguous."""


class _Descriptor:
    """A descriptor closes when neither the pool nor a reading thread holds it."""

    _close = os.close  # still there while the interpreter shuts down
    number = -1

    def __init__(self, path: str) -> None:
        self.number = os.open(path, os.O_RDONLY)

    def __del__(self) -> None:
        if self.number >= 0:
            type(self)._close(self.number)


#: One pool for all roles, as the limit is the process's.
descriptors: LruCache[_Descriptor] = LruCache(lambda: descriptor_share(4, most=8192))


class DataFile(ByteSource):
    """Reads one version of a file. What was learnt of its layout holds only while its stamp stays the same."""

    def __init__(self, path: str) -> None:
        self.path = path
        descriptor = descriptors.get(self, lambda: _Descriptor(path))
        status = os.fstat(descriptor.number)
        self.device, self.size, self.stamp = status.st_dev, status.st_size, Stamp.of(status)

    def descriptor(self) -> _Descriptor:
        return descriptors.get(self, self._reopen)

    def _reopen(self) -> _Descriptor:
        try:
            return _Descriptor(self.path)
        finally:
            self.check_unchanged()

    def check_unchanged(self) -> None:
        self.stamp.check(self.path)

    def head(self, size: int) -> bytes:
        return bytes(self.read(0, min(size, self.size)))

    def read(self, offset: int, size: int) -> memoryview:
        """Return these bytes. The caller checks that the file is unchanged."""
        target = np.empty(size, np.uint8).data
        self._fill(self.descriptor(), [offset], [0, size], target)
        return target

    def gather(self, offsets: np.ndarray, out: np.ndarray) -> None:
        if not out.nbytes:
            return
        descriptor, target, width = self.descriptor(), bytes_of(out), out.nbytes // len(out)
        if len(offsets) <= FEW_READS:
            self._fill(descriptor, *_joined(offsets.tolist(), width), target)
        else:
            self._gather_many(descriptor, offsets, width, target)
        self.check_unchanged()

    def _gather_many(self, descriptor: _Descriptor, offsets: np.ndarray, width: int, target: memoryview) -> None:
        gaps = offsets[1:] - offsets[:-1] - width
        far = (gaps < 0) | (gaps > GAP_BYTES)
        pieces = np.count_nonzero(gaps) + 1
        if pieces < 2 * (np.count_nonzero(far) + 1) or pieces * 2 * GAP_BYTES < len(target):
            firsts = np.concatenate(([0], gaps.nonzero()[0] + 1))
            self._fill(descriptor, offsets[firsts], np.append(firsts * width, len(target)), target)
            return

        # Many small pieces close together: read across the gaps, then pick.
        places = np.concatenate(([0], np.cumsum(np.where(far, 0, gaps) + width)))
        items = np.frombuffer(target, f"V{width}")
        scratch = np.empty(min(int(places[-1]), SCRATCH_BYTES // 8) + width, np.uint8)
        windows = np.ndarray(len(scratch) - width + 1, items.dtype, scratch, strides=(1,))
        for start, stop in runs(np.diff(places // (SCRATCH_BYTES // 8))):
            local = places[start:stop] - places[start]
            firsts = np.concatenate(([0], far[start : stop - 1].nonzero()[0] + 1))
            bounds = [*local[firsts].tolist(), int(local[-1]) + width]
            self._fill(descriptor, offsets[start + firsts].tolist(), bounds, scratch.data)
            items[start:stop] = windows[local]

    def _fill(self, descriptor: _Descriptor, offsets: Numbers, bounds: Numbers, target: memoryview) -> None:
        """Fill `target[bounds[i]:bounds[i + 1]]` from `offsets[i]`."""
        number, began = descriptor.number, time.perf_counter()
        self._fill_each(number, offsets[:TRIAL_READS], bounds[: TRIAL_READS + 1], target)
        if not len(offsets := offsets[TRIAL_READS:]):
            return
        bounds, sizes = bounds[TRIAL_READS:], np.diff(bounds[TRIAL_READS:])
        if time.perf_counter() - began > TRIAL_READS * CACHED_READ:
            # The file is not all in the page cache, so let the disk work on the other reads at once.
            for offset, size in zip(np.asarray(offsets).tolist(), sizes.tolist(), strict=True):
                os.posix_fadvise(number, offset, size, os.POSIX_FADV_WILLNEED)
        targets = np.add(bounds[:-1], address_of(np.frombuffer(target, np.uint8)))
        if len(offsets) < COMPILED_READS or not read_many(number, np.asarray(offsets), targets, sizes):
            self._fill_each(number, offsets, bounds, target)  # which also finds out what is wrong

    def _fill_each(self, number: int, offsets: Numbers, bounds: Numbers, target: memoryview) -> None:
        for offset, (start, stop) in zip(offsets, pairwise(bounds), strict=True):
            while start < stop:  # one call moves under 2 GiB
                count = os.preadv(number, [target[start:stop]], offset)
                if not count:
                    raise DataError(f"{self.path} is truncated: it ends before byte {offset}")
                start += count
                offset += count


def _joined(offsets: list[int], width: int) -> tuple[list[int], list[int]]:
    """Return offsets and bounds, with neighbours made one read."""
    firsts = [i for i, offset in enumerate(offsets) if not i or offset != offsets[i - 1] + width]
    return [offsets[i] for i in firsts], [i * width for i in (*firsts, len(offsets))]
