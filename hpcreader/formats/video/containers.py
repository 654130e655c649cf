"""Damage that FFmpeg's demuxers pass over in silence, which would drop frames or move later ones up.

A container is a chain of chunks, each of which says where the next begins. A hole or a cut breaks the chain. A frame
count in the header that is merely wrong is no damage.
"""

import re
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from hpcreader.core.errors import DamagedSample

_FOURCC = re.compile(rb"[ -~\xa9]{4}")
_MOV_BOX = re.compile(rb"moov|moof|mdat")
_BITS_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_MXF_KEY = b"\x06\x0e\x2b\x34"
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_SEGMENT, _CLUSTER = 0x18538067, 0x1F43B675
_IN_CLUSTER = {0xE7, 0x5854, 0xA7, 0xAB, 0xA3, 0xA0, 0xAF, 0xEC, 0xBF}  # other top-level ids have four bytes


def kind(container: Any) -> str:
    return container.format.name.partition(",")[0]


def check_chain(data: np.ndarray, container: Any) -> None:
    if check := _CHECKS.get(kind(container)):
        check(data.data)


def check_whole(data: np.ndarray, stream: Any, packets: list[Any]) -> None:
    check_chain(data, stream.container)
    container = kind(stream.container)
    if container in ("yuv4mpegpipe", "ivf") and packets:  # nothing may follow the last frame
        _expect(data[len(data) - packets[-1].size :].tobytes() == bytes(packets[-1]), len(data))
    if any(packet.is_corrupt for packet in packets):
        raise DamagedSample("the video is damaged or cut short: a frame's data is incomplete")
    if container in ("avi", "mov"):
        indexed = sum(entry.size > 0 for entry in stream.index_entries)
        if len(packets) < indexed:
            raise DamagedSample(f"the video is damaged or cut short: {len(packets)} of its {indexed} frames are there")


def _expect(sound: object, at: int) -> None:
    if not sound:
        raise DamagedSample(f"the video is damaged or cut short at byte {at}")


def _avi(content: memoryview) -> None:
    at = end = 0
    while at < end or content[at : at + 4] == b"RIFF":  # past 1 GiB, one RIFF follows another
        name, size = content[at : at + 4], int.from_bytes(content[at + 4 : at + 8], "little")
        if name == b"RIFF":
            end = len(content) if size in (0, 0xFFFFFFFF) else at + 8 + size  # unknown if written to a pipe
        holds_frames = name == b"RIFF" or (name == b"LIST" and content[at + 8 : at + 12] in (b"movi", b"rec "))
        _expect(_FOURCC.fullmatch(name) and at + 8 + (0 if holds_frames else size) <= len(content), at)
        at += 12 if holds_frames else 8 + size + size % 2


def _mov(content: memoryview) -> None:
    at = 0
    while at < len(content):
        name, size = content[at + 4 : at + 8], int.from_bytes(content[at : at + 4])
        if size < 2:
            size = int.from_bytes(content[at + 8 : at + 16]) if size else len(content) - at
        if not (_FOURCC.fullmatch(name) and 8 <= size <= len(content) - at):
            _expect(not _MOV_BOX.search(content, at), at)  # phones append trailers that are not boxes
            return
        at += size


def _matroska(content: memoryview) -> None:
    at, end = 0, len(content)
    while at < end:
        id_width = 9 - content[at].bit_length()
        element = int.from_bytes(content[at : at + id_width])
        _expect((id_width == 4 or element in _IN_CLUSTER) and at + id_width < end, at)
        at += id_width
        size_width = 9 - content[at].bit_length()
        unknown = (1 << 7 * size_width) - 1  # written by recorders that cannot seek back
        size = int.from_bytes(content[at : at + size_width]) & unknown
        at += size_width
        _expect(size == unknown or at + size <= end, at)
        if element == _SEGMENT and size != unknown:
            end = at + size
        if element not in (_SEGMENT, _CLUSTER):
            at += size


def _flv(content: memoryview) -> None:
    at = int.from_bytes(content[5:9]) + 4
    while at < len(content):
        following = at + 15 + int.from_bytes(content[at + 1 : at + 4])
        _expect(content[at] & 31 in (8, 9, 15, 18) and following <= len(content), at)
        at = following


def _transport_stream(content: memoryview) -> None:
    layouts = ((0, 188), (4, 192), (0, 204))  # plain, Blu-ray and AVCHD, with error correction
    if not any(len(content) % size == 0 and set(content[sync::size]) == {0x47} for sync, size in layouts):
        raise DamagedSample("the video is damaged or cut short: it is not a row of whole transport packets")


def _ogg(content: memoryview) -> None:
    at, ended = 0, False
    while at < len(content) and (content[at : at + 4] == b"OggS" or not ended):  # a tag may follow the last page
        _expect(content[at : at + 4] == b"OggS" and at + 27 <= len(content), at)
        ended, sizes = bool(content[at + 5] & 4), content[at + 27 : at + 27 + content[at + 26]]
        page = bytes(content[at : at + 27 + content[at + 26] + sum(sizes)]).translate(_BITS_REVERSED)
        checksum = zlib.crc32(page[:22] + bytes(4) + page[26:], 0xFFFFFFFF) ^ 0xFFFFFFFF  # zlib's, mirrored
        _expect(checksum == int.from_bytes(page[22:26]), at)
        at += len(page)


def _mxf(content: memoryview) -> None:
    first = re.search(re.escape(_MXF_KEY), content)
    at = key = first.start() if first else 0
    while at < len(content):
        if content[at : at + 4] != _MXF_KEY:
            _expect(content[key + 12 : key + 14] == b"\x01\x11", at)  # padding may follow the closing index
            return
        _expect(at + 17 <= len(content), at)
        key, size, at = at, content[at + 16], at + 17
        if size > 127:
            size, at = int.from_bytes(content[at : at + size - 128]), at + size - 128
        at += size
    _expect(at == len(content), len(content))


def _asf(content: memoryview) -> None:
    """Its packets are of one size, and all begin alike."""
    start = int.from_bytes(content[16:24], "little")
    if properties := re.search(re.escape(_ASF_PROPERTIES), content[:start]):
        header = content[properties.start() :]
        count, size = (int.from_bytes(header[at:stop], "little") for at, stop in ((56, 64), (92, 96)))
        is_broadcast, start = header[88] & 1, start + 50
        if size and not is_broadcast:
            _expect(start + count * size <= len(content), len(content))
            for at in range(start, start + count * size, size):
                _expect(content[at] >> 7 == content[start] >> 7, at)


def _gif(content: memoryview) -> None:
    def colour_table(flags: int) -> int:
        return 6 << (flags & 7) if flags & 128 else 0

    at = 13 + colour_table(content[10])
    while at < len(content) and content[at] != 0x3B:
        _expect(content[at] == 0x21 or (content[at] == 0x2C and at + 10 < len(content)), at)
        at += 2 if content[at] == 0x21 else 11 + colour_table(content[at + 9])
        while at < len(content) and content[at]:
            at += 1 + content[at]
        at += 1
    _expect(at <= len(content), len(content))


_CHECKS: dict[str, Callable[[memoryview], None]] = {
    "avi": _avi,
    "mov": _mov,
    "matroska": _matroska,
    "flv": _flv,
    "mpegts": _transport_stream,
    "ogg": _ogg,
    "mxf": _mxf,
    "asf": _asf,
    "gif": _gif,
}
