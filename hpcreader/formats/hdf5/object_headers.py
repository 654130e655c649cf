"""Reads an object's header as the file has it, and finds which of its bytes bear on what is read."""

import struct
from dataclasses import dataclass

import numpy as np

from hpcreader.formats.hdf5.conventions import ATTRIBUTES
from hpcreader.formats.hdf5.handles import Hdf5File, decode

# From the HDF5 file format specification: message types, a message's flag, and a version 2 header's flags.
NIL, LAYOUT, ATTRIBUTE, MODIFIED = 0x00, 0x08, 0x0C, 0x12
IS_SHARED = 0x02
HAS_ORDER, HAS_LIMITS, HAS_TIMES = 0x04, 0x10, 0x20
MAX_HEADER = 1 << 17


@dataclass(frozen=True)
class ObjectHeader:
    data: bytes  # its first block
    fixed: np.ndarray  # 0 for each byte of its times, its remarks and its checksum, else 255
    layout: int | None  # where a dataset's layout message is


def read_header(file: Hdf5File, address: int) -> ObjectHeader | None:
    """Return None unless the header has a known form."""
    prefix = bytes(file.read(address, min(40, file.size - address)))
    if prefix.startswith(b"OHDR\x02"):
        flags = prefix[5]
        at, width = 6 + 16 * bool(flags & HAS_TIMES) + 4 * bool(flags & HAS_LIMITS), 1 << (flags & 3)
        start, length = at + width, int.from_bytes(prefix[at : at + width], "little")
        message, checksum = struct.Struct("<BHB2x" if flags & HAS_ORDER else "<BHB"), 4
        free = slice(6, 22 if flags & HAS_TIMES else 6)
    elif prefix.startswith(b"\x01\x00"):
        start, length = 16, int.from_bytes(prefix[8:12], "little")
        message, checksum = struct.Struct("<HHB3x"), 0
        free = slice(4, 8)  # the count of links to it
    else:
        return None
    if length > MAX_HEADER:
        return None
    end = start + length
    header = bytes(file.read(address, end + checksum))
    fixed = np.full(len(header), 255, np.uint8)
    fixed[free] = fixed[end:] = 0
    layout = None
    while start + message.size <= end:
        kind, size, message_flags = message.unpack_from(header, start)
        start += message.size
        if kind in (NIL, MODIFIED):
            fixed[start : start + size] = 0
        elif kind == ATTRIBUTE and not message_flags & IS_SHARED:
            fixed[start + _telling_bytes(header[start : start + size]) : start + size] = 0
        elif kind == LAYOUT:
            layout = start
        start += size
    return ObjectHeader(header, fixed, layout)


def _telling_bytes(attribute: bytes) -> int:
    """Return how much of an attribute's message must match: only up to its name, unless it bears on the values."""
    start = {1: 8, 2: 8, 3: 9}.get(attribute[0])  # by version
    if start is None:
        return len(attribute)
    stop = start + int.from_bytes(attribute[2:4], "little")
    return len(attribute) if decode(attribute[start:stop]).rstrip("\0") in ATTRIBUTES else stop
