"""The `raw` reader takes files of plain numbers. The config's `stored` says what a row is."""

import math

import numpy as np

from hpcreader.config.model import Reader, Stored
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.listing import Listing
from hpcreader.formats.arrays import Contiguous, DataFile, SingleArrayTree, Tree, TreeSource
from hpcreader.formats.arrays.writers import check_no_local_writer


class RawSource(TreeSource):
    def __init__(self, reader: Reader, listing: Listing) -> None:
        super().__init__(reader, listing)
        self._stored = reader.stored or Stored()
        try:
            self._dtype = np.dtype(self._stored.dtype)
        except (TypeError, ValueError, SyntaxError):
            self._dtype = np.dtype("V")
        if self._dtype.kind not in "biufc":
            raise ConfigError(
                f'{reader.where or listing.origin}: the stored dtype "{self._stored.dtype}" should be a NumPy number '
                'type, such as "<u2" or float32'
            )

    def tree(self, entry: int) -> Tree:
        file, shape, offset = DataFile(self.listing.path(entry)), self._stored.shape, self._stored.offset
        check_no_local_writer(file)
        if offset == 0 and (kind := _with_header(file.head(8))):
            raise DataError(f'is {kind} file, whose header is no data: use its own reader, or give "stored" an offset')
        row_bytes = self._dtype.itemsize * math.prod(shape)
        rows, rest = divmod(file.size - offset, row_bytes)
        if rows < 0 or rest:
            raise DataError(
                f"has {file.size} bytes, which are not {offset} and then whole rows of {row_bytes} bytes "
                f'({self._stored.dtype} {list(shape)}): it is truncated, or "stored" is wrong'
            )
        return SingleArrayTree(Contiguous(self._dtype, (rows, *shape), file, offset))


def _with_header(head: bytes) -> str | None:
    """These signatures are too long to begin plain numbers by chance."""
    return "an .npy" if head.startswith(b"\x93NUMPY") else "an HDF5" if head == b"\x89HDF\r\n\x1a\n" else None
