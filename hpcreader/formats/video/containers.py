"""Damage that FFmpeg's demuxers pass over in silence, which would drop frames or move later ones up.

A container is a chain of chunks, each of which says where the next begins. A hole or a cut breaks the chain. A frame
count in the header that is merely wrong is no damage.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from hpcreader.core.errors import DamagedSample

_FOURCC = re.compile(rb"[ -~\xa9]{4}")
_MOV_BOX = re.compile(rb"moof|mdat")
_SEGMENT, _CLUSTER = 0x18538067, 0x1F43B675
_IN_CLUSTER = {0xE7, 0x5854, 0xA7, 0xAB, 0xA3, 0xA0, 0xAF, 0xEC, 0xBF}  # other top-level ids have four bytes


def kind(stream: Any) -> str:
    return stream.container.format.name.partition(",")[0]


def check_whole(data: np.ndarray, stream: Any, packets: list[Any]) -> None:
    container = kind(stream)
    if container in _CHECKS:
        _CHECKS[container](data.data)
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


_CHECKS: dict[str, Callable[[memoryview], None]] = {
    "avi": _avi,
    "mov": _mov,
    "matroska": _matroska,
    "flv": _flv,
    "mpegts": _transport_stream,
}
