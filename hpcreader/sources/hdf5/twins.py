"""Small datasets read without HDF5, which takes many times longer to open one than to read it.

A dataset's header holds its type, shape, layout and attributes. If one is byte for byte that of a dataset that HDF5
has described, apart from its times, its remarks and where its data is, the description holds for both.
"""

import math
import struct
from dataclasses import dataclass

import numpy as np
from h5py import h5d, h5o

from hpcreader.sources.arrays.stored import Stored
from hpcreader.sources.hdf5.datasets import is_as_numpy_has_it
from hpcreader.sources.hdf5.files import Hdf5File, decode
from hpcreader.sources.hdf5.netcdf import ATTRIBUTES

# From the HDF5 file format specification: message types, a message's flag, and a version 2 header's flags.
NIL, LAYOUT, ATTRIBUTE, MODIFIED = 0x00, 0x08, 0x0C, 0x12
IS_SHARED = 0x02
HAS_ORDER, HAS_LIMITS, HAS_TIMES = 0x04, 0x10, 0x20
MAX_HEADER = 1 << 17


@dataclass(frozen=True)
class Pattern:
    """What the headers of a dataset's twins in the same file look like."""

    file: Hdf5File
    base: int  # the user block's size, which addresses leave out
    header: np.ndarray
    fixed: np.ndarray  # 255 for each byte that a twin shares, else 0
    place: int  # in the header, of the data's address or of compact data itself
    compact: bool

    def read(self, addresses: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Fill `out[i]` if the object at `addresses[i]` is a twin, and say which are. -1 stands for no object."""
        size = out[:1].nbytes
        twins = np.flatnonzero((addresses >= 0) & (addresses + self.base + len(self.header) <= self.file.size))
        headers = np.empty((len(twins), len(self.header)), np.uint8)
        self.file.gather(addresses[twins] + self.base, headers)
        same = ~((headers ^ self.header) & self.fixed).any(axis=1)
        twins, found = twins[same], headers[same, self.place : self.place + (size if self.compact else 8)]
        if not self.compact:
            offsets = found.view("<i8")[:, 0]
            written = (offsets > 0) & (offsets <= self.file.size - self.base - size)
            twins, found = twins[written], np.empty((np.count_nonzero(written), size), np.uint8)
            self.file.gather(offsets[written] + self.base, found)
        np.frombuffer(out, np.uint8).reshape(len(out), size)[twins] = found
        done = np.zeros(len(out), bool)
        done[twins] = True
        return done


def pattern_of(file: Hdf5File, dataset: h5d.DatasetID, array: Stored) -> Pattern | None:
    """None unless the dataset is contiguous or compact, with a header of a known form."""
    handle, size = file.handle(), array.dtype.itemsize * math.prod(array.shape)
    creation = handle.get_create_plist()
    if not size or dataset.fileno != handle.fileno or creation.get_sizes() != (8, 8) or not is_as_numpy_has_it(dataset):
        return None
    base = creation.get_userblock()
    address = base + h5o.get_info(dataset).addr
    parsed = _parse(file, address)
    if parsed is None:
        return None
    header, fixed, place = parsed
    if header[place] not in (3, 4, 5):  # the layout message's version
        return None
    compact = header[place + 1] == h5d.COMPACT
    if compact and struct.unpack_from("<H", header, place + 2) == (size,):
        place += 4
    elif header[place + 1] == h5d.CONTIGUOUS and (offset := dataset.get_offset()) is not None:
        place += 2
        if struct.unpack_from("<QQ", header, place) != (offset - base, size):
            return None
    else:
        return None
    fixed[place : place + (size if compact else 8)] = 0
    return Pattern(file, base, np.frombuffer(header, np.uint8), fixed, place, compact)


def _parse(file: Hdf5File, address: int) -> tuple[bytes, np.ndarray, int] | None:
    """A header's first block, the mask of its bytes that matter, and where its layout message is."""
    prefix = bytes(file.read(address, min(40, file.size - address)))
    if prefix.startswith(b"OHDR\x02"):
        flags = prefix[5]
        at, width = 6 + 16 * bool(flags & HAS_TIMES) + 4 * bool(flags & HAS_LIMITS), 1 << (flags & 3)
        start, length = at + width, int.from_bytes(prefix[at : at + width], "little")
        message, free = (
            struct.Struct("<BHB2x" if flags & HAS_ORDER else "<BHB"),
            slice(6, 22 if flags & HAS_TIMES else 6),
        )
    elif prefix.startswith(b"\x01\x00"):
        start, length = 16, int.from_bytes(prefix[8:12], "little")
        message, free = struct.Struct("<HHB3x"), slice(4, 8)  # the count of links to it
    else:
        return None
    if length > MAX_HEADER:
        return None
    header = bytes(file.read(address, start + length))
    fixed = np.full(len(header), 255, np.uint8)
    fixed[free] = 0
    layout = None
    while start + message.size <= len(header):
        kind, size, message_flags = message.unpack_from(header, start)
        start += message.size
        if kind in (NIL, MODIFIED):
            fixed[start : start + size] = 0
        elif kind == ATTRIBUTE and not message_flags & IS_SHARED:
            fixed[start + _telling_bytes(header[start : start + size]) : start + size] = 0
        elif kind == LAYOUT:
            layout = start
        start += size
    return None if layout is None else (header, fixed, layout)


def _telling_bytes(attribute: bytes) -> int:
    """How much of an attribute's message a twin must share: only up to its name, unless it changes the values."""
    start = {1: 8, 2: 8, 3: 9}.get(attribute[0])  # by version
    if start is None:
        return len(attribute)
    stop = start + int.from_bytes(attribute[2:4], "little")
    return len(attribute) if decode(attribute[start:stop]).rstrip("\0") in ATTRIBUTES else stop
