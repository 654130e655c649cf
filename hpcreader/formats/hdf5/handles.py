"""HDF5's own handles, kept apart from those of the user's script."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from weakref import WeakValueDictionary

import h5py
from h5py import h5f, h5i, h5p

from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.data_file import DataFile, descriptor_share
from hpcreader.formats.arrays.lru_cache import LruCache

H5PY_LOCK = h5py._objects.phil

#: Few, as each has a cache of its own. Most data is read without one.
handles: LruCache[h5f.FileID] = LruCache(lambda: descriptor_share(16, most=16))
os.register_at_fork(before=handles.clear)  # a child would share their file positions

# HDF5 takes two opens of a file with one driver for one, and refuses the second if its mode or locking differs.
# Nobody uses the stdio driver, so our handles and the user's never meet.
_ACCESS = h5p.create(h5p.FILE_ACCESS)
_ACCESS.set_fapl_stdio()
_ACCESS.set_file_locking(False, True)
_ACCESS.set_cache(0, 1, 0, 0.0)  # no chunk cache: one call asks for a chunk once


@dataclass
class _Version:
    stamp: tuple[int, int]


_versions: WeakValueDictionary[tuple[int, int], _Version] = WeakValueDictionary()


class Hdf5File(DataFile):
    def __init__(self, path: str) -> None:
        for writer in _writers(path):
            h5f.flush(writer)
        super().__init__(path)
        # HDF5 would share an older handle's cache with the new one, though the file may have been rewritten.
        handles.drop(lambda older: older.identity == self.identity)
        self._version = _versions.setdefault(self.identity, _Version(self.stamp))
        if self._version.stamp != self.stamp:
            self._close_leftovers()
            self._version.stamp = self.stamp

    def _open(self) -> h5f.FileID:
        return h5f.open(os.fsencode(self.path), h5f.ACC_RDONLY, _ACCESS)

    def _close_leftovers(self) -> None:
        """A notebook keeps its last error, whose frames keep the file open while the user mends it."""
        with suppress(OSError), H5PY_LOCK:
            for leftover in h5f.get_obj_ids(self._open(), h5f.OBJ_ALL):
                while leftover.valid:
                    h5i.dec_ref(leftover)

    def handle(self) -> h5f.FileID:
        """It closes by itself when the last reference goes."""
        try:
            return handles.get(self, self._open)
        except OSError as error:
            # Newer formats mark a file that is being written. Only its writer can read it.
            for writer in _writers(self.path):
                return writer.reopen()
            raise self._why_not_open(error) from None

    def _why_not_open(self, error: OSError) -> Exception:
        """The stdio driver drops the cause, and the default driver gives it."""
        try:
            h5py.File(self.path, "r", locking=False).close()
        except OSError as cause:
            if cause.errno:
                return cause
            error = cause
        else:
            return DataError("HDF5 failed to open it once, but not twice. Too many open files? Raise `ulimit -n`")
        return DataError(f"cannot be opened as HDF5: {error}")


def _writers(path: str) -> list[h5f.FileID]:
    """The handles through which this process is writing the file."""
    with H5PY_LOCK:
        if h5f.get_obj_count(types=h5f.OBJ_FILE) <= len(handles):
            return []
        files = [file for file in h5f.get_obj_ids(types=h5f.OBJ_FILE) if file.get_intent() & h5f.ACC_RDWR]
        return [file for file in files if os.path.exists(file.name) and os.path.samefile(file.name, path)]


def encode(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def decode(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


@contextmanager
def hdf5_errors() -> Iterator[None]:
    """h5py reports damaged metadata, and types that NumPy lacks, with Python's general errors."""
    try:
        yield
    except UnicodeEncodeError:  # of the file's name, and no fault of HDF5's
        raise
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise DataError(f"HDF5 cannot read it: {error}") from error
