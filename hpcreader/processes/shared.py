"""Memory that a rank shares with its workers, and objects that travel through it."""

import io
import mmap
import os
import pickle
import weakref
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcreader.comm.node_file import Address, NodeFile, aligned_offsets, create, reach
from hpcreader.core.buffers import HUGE_PAGE, SMALLEST_POOLED, BufferPool
from hpcreader.core.columns import address_of, rounded_up
from hpcreader.core.errors import ClusterError

#: A pickle, and then the arrays that it leaves out.
Pieces = Sequence[bytes | memoryview]

_made: dict[int, tuple[NodeFile, Address]] = {}  # in a rank: its blocks, by where they are mapped
_reached: dict[int, NodeFile] = {}  # in a worker: the same, by their inodes


def new_block(size: int) -> np.ndarray:
    file, address = create(size, None, by_name=False, reserve=True)
    block = file.map_part(0, size)
    _made[address_of(block)] = file, address
    weakref.finalize(block, _made.pop, address_of(block)).atexit = False
    return block


def shared_pool() -> BufferPool:
    return BufferPool(lambda size: new_block(rounded_up(size + size // 8, HUGE_PAGE if size > HUGE_PAGE else 1)))


def shared_bytes(pool: BufferPool, size: int) -> np.ndarray:
    """A pool gives private memory for less."""
    return pool.empty((max(size, SMALLEST_POOLED),))


def live_blocks() -> set[int]:
    return {address.status.st_ino for _, address in _made.copy().values()}


def forget_blocks(live: Collection[int]) -> None:
    for inode in _reached.keys() - live:
        del _reached[inode]


class Parcel(NamedTuple):
    """Where some pieces lie, for a worker."""

    address: Address
    sizes: list[int]

    @classmethod
    def of(cls, pieces: Pieces, block: np.ndarray) -> "Parcel":
        """The sender keeps the block for as long as the parcel is needed."""
        sizes = list(map(len, pieces))
        for piece, place in zip(pieces, cut(block.data, sizes), strict=True):
            place[:] = piece
        return cls(_made[address_of(block)][1], sizes)

    @property
    def inode(self) -> int:
        return self.address.status.st_ino

    @property
    def file(self) -> NodeFile:
        return _file_at(self.address)

    def pieces(self) -> list[memoryview]:
        return cut(self.file.map().data, self.sizes)

    def private_pieces(self) -> list[memoryview]:
        """They take no memory until they are written to, which no other process then sees."""
        return cut(memoryview(mmap.mmap(self.file.descriptor, 0, access=mmap.ACCESS_COPY)), self.sizes)


def size_of(pieces: Pieces) -> int:
    return aligned_offsets(map(len, pieces))[-1]


def cut(memory: memoryview, sizes: Sequence[int]) -> list[memoryview]:
    return [memory[start : start + size] for start, size in zip(aligned_offsets(sizes), sizes, strict=False)]


def pack(value: Any) -> list[Any]:
    """Arrays that are in shared blocks already stay where they are."""
    file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    _InPlace(file, 5, buffer_callback=buffers.append).dump(value)
    return [file.getvalue(), *(buffer.raw() for buffer in buffers)]


def unpack(pieces: Pieces) -> Any:
    return pickle.loads(pieces[0], buffers=pieces[1:])


def post(outbox: NodeFile, value: Any) -> list[int]:
    """Write a worker's reply, and return what `collect` needs to read it."""
    pieces = pack(value)
    for piece, offset in zip(pieces, aligned_offsets(map(len, pieces)), strict=False):
        outbox.write(offset, np.frombuffer(piece, np.uint8))
    return list(map(len, pieces))


def collect(outbox: NodeFile, sizes: list[int], pool: BufferPool) -> Any:
    memory, done = pool.empty((aligned_offsets(sizes)[-1],)).data, 0
    while count := os.preadv(outbox.descriptor, [memory[done:]], done):
        done += count
    return unpack(cut(memory, sizes))


class _InPlace(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.flags.c_contiguous and value.nbytes:
            at = address_of(value)
            for start, (file, address) in _made.copy().items():
                if 0 <= at - start < file.size:
                    return _array_at, (address, at - start, value.shape, value.dtype.str)
        return NotImplemented


def _array_at(address: Address, offset: int, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    return np.ndarray(shape, dtype, _file_at(address).map(), offset)


def _file_at(address: Address) -> NodeFile:
    if (inode := address.status.st_ino) not in _reached:
        if not (file := reach(address)):
            raise ClusterError(f"a worker cannot open its rank's memory, {address.path}")
        _reached[inode] = file
    return _reached[inode]
