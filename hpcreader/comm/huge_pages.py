"""Shared memory in 2 MiB pages, which fill several times faster than small ones and are quicker to gather from.

Most sites leave huge pages off for shared memory, but since Linux 6.1 a process may ask for them range by range.
"""

import ctypes
import mmap
import os
from contextlib import suppress

import numpy as np

from hpcreader.core.buffers import HUGE_PAGE

MAP_FIXED, MAP_NORESERVE, MADV_COLLAPSE = 0x10, 0x4000, 25  # which the mmap module lacks

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)
_libc.mmap.restype = ctypes.c_void_p
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def map_aligned(descriptor: int, size: int) -> np.ndarray:
    """The file's bytes, mapped from a huge page's boundary for as long as any view of them lives."""
    room = np.frombuffer(mmap.mmap(-1, size + HUGE_PAGE, mmap.MAP_SHARED | MAP_NORESERVE), np.uint8)
    memory = room[-room.ctypes.data % HUGE_PAGE :][:size]
    address, access = memory.ctypes.data, mmap.PROT_READ | mmap.PROT_WRITE
    if _libc.mmap(address, size, access, mmap.MAP_SHARED | MAP_FIXED, descriptor, 0) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return memory


def collapse(descriptor: int, memory: np.ndarray, offset: int, size: int) -> None:
    """Ask for huge pages under this part of an aligned map. Its contents are kept, and a refusal does no harm."""
    pages = range(offset // HUGE_PAGE * HUGE_PAGE, min(offset + size, len(memory) - HUGE_PAGE + 1), HUGE_PAGE)
    with suppress(OSError):
        for page in pages:
            os.posix_fallocate(descriptor, page, 1)  # the kernel passes over a range that is wholly empty
            _libc.madvise(memory.ctypes.data + page, HUGE_PAGE, MADV_COLLAPSE)
