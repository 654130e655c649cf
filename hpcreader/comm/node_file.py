"""Nameless files that a node's ranks share. The kernel frees one with its last user, so a kill leaves nothing."""

import errno
import itertools
import os
import tempfile
import weakref
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hpcreader.comm.huge_pages import collapse, map_aligned
from hpcreader.core.buffers import HUGE_PAGE
from hpcreader.core.errors import ClusterError
from hpcreader.core.log import size_text

ALIGNMENT = 64


class NodeFile:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.size = os.fstat(descriptor).st_size
        self._memory: np.ndarray | None = None
        weakref.finalize(self, os.close, descriptor).atexit = False

    def map(self) -> np.ndarray:
        """The whole file as bytes. Reserve a part before writing to it this way."""
        if self._memory is None:
            self._memory = self.map_part(0, self.size)
        return self._memory

    def map_part(self, offset: int, size: int) -> np.ndarray:
        """The offset is a multiple of a huge page."""
        try:
            return map_aligned(self.descriptor, offset, size) if size else np.empty(0, np.uint8)
        except OSError as error:
            raise ClusterError(f"cannot map {size_text(size)} of shared memory: {cause_of(error)}") from None

    def resize(self, size: int) -> None:
        os.ftruncate(self.descriptor, size)
        self.size = size

    def reserve(self, offset: int, size: int) -> None:
        """Claim pages now, so that a lack of them is an OSError here and not a SIGBUS later."""
        if size >= HUGE_PAGE:
            collapse(self.descriptor, offset, size)
        if size:
            os.posix_fallocate(self.descriptor, offset, size)

    def write(self, offset: int, array: np.ndarray) -> None:
        data, done = array.reshape(-1).view(np.uint8), 0
        while done < len(data):
            done += os.pwrite(self.descriptor, data[done:].data, offset + done)


@dataclass(frozen=True)
class Address:
    path: str
    status: os.stat_result
    named: bool

    def remove_name(self) -> None:
        if self.named:
            os.unlink(self.path)


def create(size: int, folder: str | None, by_name: bool, reserve: bool) -> tuple[NodeFile, Address]:
    path = None
    try:
        if by_name:
            descriptor, path = tempfile.mkstemp(prefix="hpcreader-", dir=folder or "/dev/shm")
        elif folder or not hasattr(os, "memfd_create"):  # which Pythons built for old systems lack
            with tempfile.TemporaryFile(dir=folder or "/dev/shm") as nameless:
                descriptor = os.dup(nameless.fileno())
        else:
            descriptor = os.memfd_create("hpcreader")
        file = NodeFile(descriptor)
        file.resize(size)
        file.reserve(0, size if reserve else 0)
    except OSError as error:
        if path:
            os.unlink(path)
        place = f"spill_dir {folder}" if folder else "shared memory"
        raise ClusterError(f"cannot get {size_text(size)} of {place}: {cause_of(error)}") from None
    return file, Address(path or f"/proc/{os.getpid()}/fd/{descriptor}", os.fstat(descriptor), by_name)


def reach(address: Address) -> NodeFile | None:
    try:
        # In another PID namespace the same path is some other file.
        if os.path.samestat(os.stat(address.path), address.status):
            return NodeFile(os.open(address.path, os.O_RDWR))
    except OSError as error:
        if error.errno == errno.EMFILE:
            raise ClusterError(f"cannot open the node's shared memory: {cause_of(error)}") from None
    return None


def cause_of(error: OSError) -> str:
    """In the system's few words, since HDF5's are many."""
    cause = os.strerror(error.errno) if error.errno else str(error)
    return cause + ": raise `ulimit -n`" * (error.errno == errno.EMFILE)


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def aligned_offsets(sizes: Iterable[int]) -> list[int]:
    """Where blocks of these sizes begin when laid end to end, and then where they end."""
    return list(itertools.accumulate(map(aligned, sizes), initial=0))
