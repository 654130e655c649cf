"""Small datasets are read without HDF5, which takes many times longer to open one than to read it.

A dataset's header holds its type, shape, layout and attributes. If one is byte for byte that of a dataset that HDF5
has described, apart from its times, its remarks and where its data is, the description holds for both.
"""

import math
import struct
from dataclasses import dataclass

import numpy as np
from h5py import h5d, h5o

from hpcreader.formats.arrays.stored_arrays import StoredArray
from hpcreader.formats.hdf5.handles import Hdf5File
from hpcreader.formats.hdf5.layouts import plain_dtype
from hpcreader.formats.hdf5.object_headers import read_header


@dataclass(frozen=True)
class HeaderPattern:
    """Recognises the datasets in a file whose headers match that of one known dataset."""

    file: Hdf5File
    base: int  # the user block's size, which addresses leave out
    header: np.ndarray
    fixed: np.ndarray  # 255 for each byte that a match shares, else 0
    place: int  # in the header, of the data's address or of compact data itself
    compact: bool

    def read(self, addresses: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Fill `out[i]` if the object at `addresses[i]` matches, and say which do. -1 stands for no object."""
        size = out[:1].nbytes
        matches = np.flatnonzero((addresses >= 0) & (addresses + self.base + len(self.header) <= self.file.size))
        headers = np.empty((len(matches), len(self.header)), np.uint8)
        self.file.gather(addresses[matches] + self.base, headers)
        same = ~((headers ^ self.header) & self.fixed).any(axis=1)
        matches, found = matches[same], headers[same, self.place : self.place + (size if self.compact else 8)]
        if not self.compact:
            offsets = found.view("<i8")[:, 0]
            written = (offsets > 0) & (offsets <= self.file.size - self.base - size)
            matches, found = matches[written], np.empty((np.count_nonzero(written), size), np.uint8)
            self.file.gather(offsets[written] + self.base, found)
        np.frombuffer(out, np.uint8).reshape(len(out), size)[matches] = found
        done = np.zeros(len(out), bool)
        done[matches] = True
        return done


def pattern_of(file: Hdf5File, dataset: h5d.DatasetID, array: StoredArray) -> HeaderPattern | None:
    """Return None unless the dataset is contiguous or compact, with a header of a known form."""
    handle, size = file.handle(), array.dtype.itemsize * math.prod(array.shape)
    creation = handle.get_create_plist()
    if file.is_unclosed:  # then each dataset must be checked for unwritten parts
        return None
    if not size or dataset.fileno != handle.fileno or creation.get_sizes() != (8, 8) or plain_dtype(dataset) is None:
        return None
    base = creation.get_userblock()
    address = base + h5o.get_info(dataset).addr
    found = read_header(file, address)
    if found is None or found.layout is None:
        return None
    header, fixed, place = found.data, found.fixed, found.layout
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
    return HeaderPattern(file, base, np.frombuffer(header, np.uint8), fixed, place, compact)
