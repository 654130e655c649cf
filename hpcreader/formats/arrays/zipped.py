"""Members of a zip archive are read by position."""

import struct
import threading
import zipfile
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import deflate
import numpy as np
from isal import isal_zlib

from hpcreader.core.errors import DamagedSample, DataError
from hpcreader.formats.arrays.checksums import Checksums, Stored
from hpcreader.formats.arrays.data_file import ByteSource, DataFile, bytes_of

AT_ONCE = 32 << 20  # a member up to this size is inflated like one chunk
BLOCK = 1 << 20
MAX_MARKS = 512
MARK_BYTES = 48 << 10  # zlib's state and window
LOCAL_HEADER = struct.Struct("<4s22xHH")
FAILS = "fails its checksum"


class Member(ByteSource):
    """No part of a member is in a batch before the checksum of all of it is found right."""

    def __init__(self, file: DataFile, info: zipfile.ZipInfo) -> None:
        magic, name_length, extra_length = LOCAL_HEADER.unpack(file.read(info.header_offset, LOCAL_HEADER.size))
        self._start = info.header_offset + LOCAL_HEADER.size + name_length + extra_length
        if magic != b"PK\x03\x04" or self._start + info.compress_size > file.size:
            raise DataError(f'its zip directory is wrong about "{info.filename}"')
        self._file = file
        self._info = info
        self._damage: str | None = None
        self.size = info.file_size

    def _damaged(self, cause: str) -> DamagedSample:
        """The checksum covers the whole member, so no part of it is trusted from now on."""
        self._file.check_unchanged()
        self._damage = cause
        return DamagedSample(f'"{self._info.filename}" {cause}')


class StoredMember(Member):
    def __init__(self, file: DataFile, info: zipfile.ZipInfo, entry: int, checksums: Checksums) -> None:
        super().__init__(file, info)
        self._checksums, self._key = checksums, Stored(entry, info.filename, self._start, self.size, info.CRC)
        checksums.note(self._key)
        self._is_sound = False
        self._lock = threading.Lock()

    @property
    def prefers_whole_rows(self) -> bool:
        return self._checksums.can_wait(self._key)

    def head(self, size: int) -> bytes:
        return bytes(self._file.read(self._start, min(size, self.size)))

    def gather(self, offsets: np.ndarray, out: np.ndarray) -> None:
        self._file.gather(offsets + self._start, out)
        if self._is_sound or not out.nbytes:
            return
        unbroken = bool((np.diff(offsets) == out.nbytes // len(out)).all())
        can_wait = self._checksums.can_wait(self._key)
        with nullcontext() if can_wait else self._lock:  # one thread reads the rest of the member
            known = bytes_of(out) if unbroken else b""
            if self._damage or not (
                self._is_sound or self._checksums.is_sound(self._key, self._file, offsets.item(0), known)
            ):
                raise self._damaged(FAILS)
            self._is_sound = not can_wait


@dataclass(frozen=True)
class _ResumePoint:
    """Inflating can go on from this place."""

    position: int
    consumed: int
    state: Any

    def copy(self) -> "_ResumePoint":
        return _ResumePoint(self.position, self.consumed, self.state.copy())


class DeflatedMember(Member):
    """The first read of a large one goes through all of it, to check it. Later ones leave marks as they go.

    ISA-L inflates more than twice as fast as zlib, but cannot copy its state to make a mark.
    """

    is_checked_whole = True

    def __init__(self, file: DataFile, info: zipfile.ZipInfo) -> None:
        super().__init__(file, info)
        self._marks: list[_ResumePoint] = []
        self._lock = threading.Lock()
        self.spacing = self.size if self.size <= AT_ONCE else max(BLOCK, self.size // MAX_MARKS)
        self.weight = 0 if self.size <= AT_ONCE else self.size // self.spacing * MARK_BYTES

    def head(self, size: int) -> bytes:
        packed = self._file.read(self._start, min(2 * size + 4096, self._info.compress_size))
        try:
            return zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, size)
        except zlib.error as error:
            raise DataError(f'the header of "{self._info.filename}" does not inflate: {error}') from None

    def gather(self, offsets: np.ndarray, out: np.ndarray) -> None:
        if self._damage:
            raise self._damaged(self._damage)
        if not out.nbytes:
            return
        target = np.frombuffer(out, np.uint8).reshape(len(out), -1)
        try:
            if self.size <= AT_ONCE:
                _copy(0, self._all(), offsets, target)
            elif not self._first_pass(offsets, target):
                self._from_marks(offsets, target)
        except (zlib.error, isal_zlib.error, deflate.DeflateError):  # type: ignore[misc]
            raise self._damaged("does not inflate") from None
        self._file.check_unchanged()

    def _check_sum(self, crc: int, size: int) -> None:
        if (crc, size) != (self._info.CRC, self.size):
            raise self._damaged(FAILS)

    def _all(self) -> bytearray:
        data = deflate.deflate_decompress(self._file.read(self._start, self._info.compress_size), self.size)
        self._check_sum(deflate.crc32(data), len(data))
        return data

    def _first_pass(self, offsets: np.ndarray, target: np.ndarray) -> bool:
        """Check the whole member and serve this read on the way. Return False if it was checked before."""
        with self._lock:
            if self._marks:
                return False
            crc = size = 0
            for block, after in self._blocks(_ResumePoint(0, 0, isal_zlib.decompressobj(-zlib.MAX_WBITS))):
                _copy(size, block, offsets, target)
                crc, size = deflate.crc32(block, crc), after.position
            self._check_sum(crc, size)
            self._marks = [_ResumePoint(0, 0, zlib.decompressobj(-zlib.MAX_WBITS))]
            return True

    def _from_marks(self, offsets: np.ndarray, target: np.ndarray) -> None:
        width, position = target.shape[1], 0
        blocks = self._blocks(self._marks[0].copy())
        while (unfinished := offsets.searchsorted(position - width, "right")) < len(offsets):
            mark = self._marks[bisect_right(self._marks, offsets[unfinished], key=lambda mark: mark.position) - 1]
            if mark.position > position:
                blocks, position = self._blocks(mark.copy()), mark.position
            block, after = next(blocks, (b"", mark))
            if not block:
                raise self._damaged("ends early")
            _copy(position, block, offsets, target)
            position = after.position
            with self._lock:
                if position >= self._marks[-1].position + self.spacing:
                    self._marks.append(after.copy())

    def _blocks(self, mark: _ResumePoint) -> Iterator[tuple[bytes, _ResumePoint]]:
        """Yield each block from the mark on, and the place after it. This uses up the mark's state."""
        position, consumed, state = mark.position, mark.consumed, mark.state
        while not state.eof:
            packed = self._file.read(self._start + consumed, min(BLOCK >> 4, self._info.compress_size - consumed))
            block = state.decompress(packed, BLOCK)
            if not block and not packed:
                return
            position += len(block)
            consumed += len(packed) - len(state.unconsumed_tail)
            if block:
                yield block, _ResumePoint(position, consumed, state)


def _copy(position: int, block: bytes | bytearray, offsets: np.ndarray, target: np.ndarray) -> None:
    """Copy what a block at this position has of the rows at these ascending offsets."""
    data, width, end = np.frombuffer(block, np.uint8), target.shape[1], position + len(block)
    first, stop = offsets.searchsorted([position - width + 1, end]).tolist()
    if stop - first > 2:
        windows = np.lib.stride_tricks.sliding_window_view(data, width)
        target[first + 1 : stop - 1] = windows[offsets[first + 1 : stop - 1] - position]
    for row in {first, stop - 1} if first < stop else ():  # these two may reach beyond the block
        offset = offsets.item(row)
        low, high = max(offset, position), min(offset + width, end)
        target[row, low - offset : high - offset] = data[low - position : high - position]


def open_member(file: DataFile, info: zipfile.ZipInfo, entry: int, checksums: Checksums) -> Member:
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or info.flag_bits & 1:
        raise DataError(f'"{info.filename}" is encrypted, or compressed otherwise than by numpy.savez_compressed')
    if info.compress_type == zipfile.ZIP_STORED:
        return StoredMember(file, info, entry, checksums)
    return DeflatedMember(file, info)
