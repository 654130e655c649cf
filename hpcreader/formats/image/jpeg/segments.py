"""A JPEG taken apart into its segments, without the oddities that libjpeg complains of though they change no pixel."""

import re
import struct
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
import simplejpeg

from hpcreader.core.errors import DamagedSample
from hpcreader.formats.image.picture import require_bounded, unsupported

_HUFFMAN_TABLES, _FIRST_RESTART, _END, _SCAN, _RESTART_INTERVAL, _JFIF = 0xC4, 0xD0, 0xD9, 0xDA, 0xDD, 0xE0
_FRAMES = {0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA}
_OTHER_FRAMES = {0xC5, 0xC6, 0xC7, 0xCB, 0xCD, 0xCE, 0xCF, 0xDE, 0xF7}
_WITHOUT_LENGTH = {0x01, *range(0xD0, 0xD9)}
_MARKER = re.compile(rb"\xff[^\x00\xff]")


class Frame(NamedTuple):
    marker: int
    bits: int
    height: int
    width: int
    sampling: list[tuple[int, int, int]]  # each component's id, and its blocks across and down in a unit

    @property
    def progressive(self) -> bool:
        return self.marker & 3 == 2

    @property
    def lossless(self) -> bool:
        return self.marker & 3 == 3

    @property
    def arithmetic(self) -> bool:
        return bool(self.marker & 8)


@dataclass
class Scan:
    header: bytes
    components: list[int]  # places in the frame
    tables: list[tuple[bytes | None, bytes | None]]  # DC and AC, for each block of a unit
    band: range  # of coefficients
    refines: bool
    units: int
    interval: int  # units between restart markers
    pieces: list[bytes] = field(default_factory=list)  # the coded data of each interval


class Jpeg:
    """Up to its last scan. Raises `DamagedSample` unless the scans cover every bit of every coefficient."""

    frame: Frame

    def __init__(self, content: bytes) -> None:
        self.parts: list[bytes | Scan] = []
        self._tables: dict[int, bytes] = {}
        self._interval = 0
        self._missing: dict[tuple[int, int], int | None] = {}  # low bits, of each component's coefficients
        at = 2
        while not self._missing or any(bits != 0 for bits in self._missing.values()):
            marker, at = _next_marker(content, at)
            if marker in (None, _END):
                raise damaged("it ends before its last scan")
            if marker not in _WITHOUT_LENGTH:
                body = content[at + 2 : at + int.from_bytes(content[at : at + 2])]
                at += 2 + len(body)
                if marker == _SCAN:
                    at = self._add_scan(body, content, at)
                else:
                    self._add_segment(marker, body)
        self.closed = content[at : at + 2] == bytes([0xFF, _END])

    @property
    def scans(self) -> list[Scan]:
        return [part for part in self.parts if isinstance(part, Scan)]

    def joined(self) -> bytes:
        chunks = [b"\xff\xd8"]
        for part in self.parts:
            if isinstance(part, Scan):
                for number, piece in enumerate(part.pieces):
                    chunks += [bytes([0xFF, _FIRST_RESTART + (number - 1) % 8]) if number else part.header, piece]
            else:
                chunks.append(part)
        return b"".join([*chunks, bytes([0xFF, _END])])

    def _add_segment(self, marker: int, body: bytes) -> None:
        if marker in _OTHER_FRAMES:
            raise unsupported("JPEG-LS, or a hierarchical or lossless arithmetic JPEG")
        if marker in _FRAMES:
            self.frame = _frame(marker, body)
            coefficients = range(1 if self.frame.lossless else 64)
            self._missing = {(c, k): None for c in range(len(self.frame.sampling)) for k in coefficients}
        elif marker == _HUFFMAN_TABLES:
            self._tables |= _huffman_tables(body)
        elif marker == _RESTART_INTERVAL:
            self._interval = int.from_bytes(body)
        elif marker == _JFIF and body.startswith(b"JFIF\0"):
            body = body[:5] + b"\1" + body[6:]  # the only major version
        self.parts.append(_segment(marker, body))

    def _add_scan(self, body: bytes, content: bytes, at: int) -> int:
        if not self._missing:
            raise damaged("it has a scan before its frame header")
        scan = self._scan(body)
        self.parts.append(scan)
        for number in range(-(-scan.units // scan.interval)):
            if number:
                marker, at = _next_marker(content, at)
                if marker != _FIRST_RESTART + (number - 1) % 8:
                    raise damaged("a restart marker is missing")
            marker, after = _next_marker(content, at)
            stop = after if marker is None else after - 2
            scan.pieces.append(content[at:stop].rstrip(b"\xff"))
            at = stop
        if marker == _FIRST_RESTART + number % 8 and content[after : after + 1] not in (b"\xff", b""):
            raise damaged("a scan goes on past the image's end")
        return at

    def _scan(self, body: bytes) -> Scan:
        frame, (first, last, bits) = self.frame, body[-3:]
        if frame.lossless:
            first = last = bits = 0
        elif not frame.progressive:  # some cameras write zeros here, which libjpeg ignores
            first, last, bits = 0, 63, 0
            body = body[:-3] + bytes([first, last, bits])
        components: list[int] = []
        for name in body[1:-3:2]:  # some writers give all of them one id
            alike = [c for c, (own, *_) in enumerate(frame.sampling) if own == name and c not in components]
            components.append(alike[0])
        for coefficient in [(c, k) for c in components for k in range(first, last + 1)]:
            if self._missing[coefficient] != (bits >> 4 or None):
                raise damaged("a scan is missing or repeated")
            self._missing[coefficient] = bits & 15
        known = _standard_tables() | self._tables
        tables = [(known.get(choice >> 4), known.get(16 + (choice & 15))) for choice in body[2:-3:2]]
        units, blocks = _units(frame, components)
        by_block = [pair for pair, count in zip(tables, blocks, strict=True) for _ in range(count)]
        band = range(first, last + 1)
        return Scan(_segment(_SCAN, body), components, by_block, band, bits > 15, units, self._interval or units)


def damaged(how: object) -> DamagedSample:
    return DamagedSample(f"the JPEG is truncated or corrupt: {how}")


def _next_marker(content: bytes, at: int) -> tuple[int | None, int]:
    found = _MARKER.search(content, at)
    return (found[0][1], found.end()) if found else (None, len(content))


def _segment(marker: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def _frame(marker: int, body: bytes) -> Frame:
    bits, height, width, count = struct.unpack_from(">BHHB", body)
    sampling = [(name, factors >> 4, factors & 15) for name, factors, _ in struct.iter_unpack("BBB", body[6:])]
    if not width or not count or count != len(sampling):
        raise damaged("its frame header is not whole")
    if not height:
        raise unsupported("a JPEG that gives its height after its pixels")
    require_bounded(height, width)
    return Frame(marker, bits, height, width, sampling)


def _units(frame: Frame, components: list[int]) -> tuple[int, list[int]]:
    """How many units a scan has, and how many blocks of each component are in one."""
    factors = np.array(frame.sampling)[:, 1:]
    size, unit = np.array([frame.width, frame.height]), factors.max(axis=0) * (1 if frame.lossless else 8)
    if len(components) == 1:
        return int(np.ceil(size * factors[components[0]] / unit).prod()), [1]
    return int(np.ceil(size / unit).prod()), factors[components].prod(axis=1).tolist()


def _huffman_tables(body: bytes) -> dict[int, bytes]:
    """Each is the count of codes of each length, and then their symbols. AC tables are numbered from 16."""
    tables = {}
    while len(body) > 16:
        stop = 17 + sum(body[1:17])
        tables[body[0]], body = body[1:stop], body[stop:]
    return tables


@cache
def _standard_tables() -> dict[int, bytes]:
    """Motion JPEG leaves them out, and libjpeg writes them."""
    content = simplejpeg.encode_jpeg(np.zeros((1, 1, 3), np.uint8))
    tables: dict[int, bytes] = {}
    for found in re.finditer(rb"\xff\xc4(..)", content, re.DOTALL):
        tables |= _huffman_tables(content[found.end() : found.start(1) + int.from_bytes(found[1])])
    return tables
