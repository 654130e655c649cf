"""Shared memory in 2 MiB pages, which fill several times faster than small ones and are quicker to gather from.

Most sites leave huge pages off for shared memory, but since Linux 6.1 a process may ask for them range by range.
"""

import ctypes
import mmap
import os
import weakref
from contextlib import suppress
from typing import Any

import numpy as np

from hpcreader.core.buffers import HUGE_PAGE

MAP_FIXED, PROT_NONE, MADV_COLLAPSE = 0x10, 0, 25  # which the mmap module lacks

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def map_aligned(descriptor: int, offset: int, size: int) -> np.ndarray:
    """Part of a file, from a huge page's boundary in both the file and memory. It stays mapped while any view lives."""
    # Addresses that cannot be used are charged to nobody, even under strict overcommit.
    room = _map(None, size + HUGE_PAGE, PROT_NONE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    address = room + -room % HUGE_PAGE
    buffer: Any = (ctypes.c_char * size).from_address(address)
    weakref.finalize(buffer, _libc.munmap, room, size + HUGE_PAGE).atexit = False
    _map(address, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | MAP_FIXED, descriptor, offset)
    return np.frombuffer(buffer, np.uint8)


def collapse(descriptor: int, offset: int, size: int) -> None:
    """Ask for huge pages under this part of a file. Its contents are kept, and a refusal does no harm."""
    first = offset // HUGE_PAGE * HUGE_PAGE
    pages = range(first, min(offset + size, os.fstat(descriptor).st_size - HUGE_PAGE + 1), HUGE_PAGE)
    with suppress(OSError):
        memory = map_aligned(descriptor, first, len(pages) * HUGE_PAGE)
        for page in pages:
            os.posix_fallocate(descriptor, page, 1)  # the kernel passes over a range that is wholly empty
            _libc.madvise(memory.ctypes.data + page - first, HUGE_PAGE, MADV_COLLAPSE)


def _map(*arguments: int | None) -> int:
    if (address := _libc.mmap(*arguments)) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return address
