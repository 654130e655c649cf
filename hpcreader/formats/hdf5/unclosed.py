"""HDF5 marks a file while it is open for writing. The mark stays if the writer dies, or just exits."""

import math
import os

from h5py import h5d

from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.data_file import DataFile

# From the HDF5 file format specification.
SIGNATURE = b"\x89HDF\r\n\x1a\n"
SMALLEST_USER_BLOCK = 512
MARKS = (b"\x01", b"\x05")  # of a writer, and of a SWMR writer. HDF5 1.6 left 3 in every file


def superblock_of(file: DataFile) -> bytes:
    """Return the start of the superblock, which may follow a user block, or nothing if this is no HDF5 file."""
    descriptor, offset = file.descriptor(), 0
    while offset < file.size:
        if (superblock := os.pread(descriptor.number, 24, offset)).startswith(SIGNATURE):
            return superblock
        offset = 2 * offset or SMALLEST_USER_BLOCK
    return b""


def is_unclosed(superblock: bytes) -> bool:
    place = 20 if superblock[8:9] < b"\x02" else 11  # of its flags, by its version
    return superblock[place : place + 1] in MARKS


def check_all_written(file: DataFile, path: str, dataset: h5d.DatasetID) -> None:
    if _has_unwritten_parts(file, dataset):
        raise DataError(
            f'parts of "{path}" were never written, and {file.path} was never closed, so its writer is still at '
            "work or has died: wait, or write it again. If it is complete, run `h5clear -s` on it"
        )


def _has_unwritten_parts(file: DataFile, dataset: h5d.DatasetID) -> bool:
    creation, size = dataset.get_create_plist(), math.prod(dataset.shape) * dataset.get_type().get_size()
    if creation.get_layout() == h5d.CHUNKED:
        grid = (-(-length // chunk) for length, chunk in zip(dataset.shape, creation.get_chunk(), strict=True))
        return dataset.get_num_chunks() < math.prod(grid)
    if creation.get_layout() != h5d.CONTIGUOUS or creation.get_external_count() or not size:
        return False
    if not dataset.get_storage_size():
        return True
    descriptor, offset = file.descriptor(), dataset.get_offset()
    return os.lseek(descriptor.number, offset, os.SEEK_HOLE) < offset + size
