"""Opens files in HDF5, and keeps the handles apart from those of the user's script."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import h5py
from h5py import h5d, h5f, h5g, h5i, h5l, h5o, h5p

from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.stamps import FirstStamps, Stamp
from hpcreader.formats.arrays.data_file import DataFile, descriptor_share
from hpcreader.formats.arrays.lru_cache import LruCache
from hpcreader.formats.arrays.writers import check_no_local_writer, check_not_locked
from hpcreader.formats.hdf5.unclosed import is_unclosed, superblock_of

OLDEST_LIBRARY = (1, 14, 4)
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
    stamp: Stamp


_versions: WeakValueDictionary[tuple[int, int], _Version] = WeakValueDictionary()


def check_library() -> None:
    """h5py can be built on an HDF5 of any age, so its own version does not tell."""
    if h5py.version.hdf5_version_tuple[:3] < OLDEST_LIBRARY:
        raise ConfigError(
            f"h5py uses HDF5 {h5py.version.hdf5_version}, and versions before {'.'.join(map(str, OLDEST_LIBRARY))} "
            "misread some virtual datasets and chunks: build h5py on a newer HDF5, or install a wheel with "
            '`pip install --force-reinstall --no-deps --only-binary h5py "h5py>=3.12.1"`'
        )


class Hdf5File(DataFile):
    """Reads one version of a file, by position or through HDF5. No other process may be writing it."""

    def __init__(self, path: str, stamps: FirstStamps) -> None:
        is_ours = _flush(path)
        super().__init__(path)
        self._stamps = stamps
        superblock = superblock_of(self)
        self.other_signature = b"" if superblock else self.head(4)
        self.is_unclosed = not is_ours and is_unclosed(superblock)
        if self.is_unclosed:
            check_not_locked(self)
            check_no_local_writer(self)  # clusters often turn HDF5's locks off

        # HDF5 would share an older handle's cache with the new one, though the file may have been rewritten.
        self.identity = self.device, self.stamp.inode
        handles.drop(lambda older: older.identity == self.identity)
        self._version = _versions.setdefault(self.identity, _Version(self.stamp))
        if self._version.stamp != self.stamp:
            self._close_leftovers()
            self._version.stamp = self.stamp

    def check_linked(self, path: str) -> Stamp:
        """Take note of a file that this one draws on, or raise if it has changed since the first note."""
        _flush(path)
        return self._stamps.check_linked(path)

    def linked(self, path: str) -> "Hdf5File":
        if path == self.path:
            return self
        self.check_linked(path)
        return Hdf5File(path, self._stamps)

    def open_object(self, path: bytes) -> tuple[Any, "Hdf5File"]:
        """Return a group, dataset or type, and the file that holds it, which is another behind an external link."""
        found = h5o.open(self.handle(), path)
        if (name := file_name(found)) == self.path:
            return found, self
        del found  # it may have come from the cache of an older version of that file
        holder = self.linked(name)
        return h5o.open(self.handle(), path), holder

    def open(self) -> h5f.FileID:
        """Return a new handle, which is not kept."""
        try:
            return h5f.open(os.fsencode(self.path), h5f.ACC_RDONLY, _ACCESS)
        finally:
            self.check_unchanged()

    def _close_leftovers(self) -> None:
        """A notebook keeps its last error, whose frames keep the file open while the user mends it."""
        with suppress(OSError), H5PY_LOCK:
            for leftover in h5f.get_obj_ids(self.open(), h5f.OBJ_ALL):
                while leftover.valid:
                    h5i.dec_ref(leftover)

    def handle(self) -> h5f.FileID:
        """Return the file's handle, which closes by itself when the last reference goes."""
        try:
            return handles.get(self, self.open)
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


def _flush(path: str) -> bool:
    """Flush what this process has written to the file, and tell whether it is writing it."""
    writers = _writers(path)
    for writer in writers:
        h5f.flush(writer)
    return bool(writers)


def _writers(path: str) -> list[h5f.FileID]:
    """Return the handles through which this process is writing the file."""
    with H5PY_LOCK:
        if h5f.get_obj_count(types=h5f.OBJ_FILE) <= len(handles):
            return []
        files = [file for file in h5f.get_obj_ids(types=h5f.OBJ_FILE) if file.get_intent() & h5f.ACC_RDWR]
        return [file for file in files if os.path.exists(file.name) and os.path.samefile(file.name, path)]


def file_name(found: h5g.GroupID | h5d.DatasetID) -> str:
    return os.fsdecode(h5f.get_name(found))


def link_address(link: h5l.LinkInfo) -> int:
    """Return where in the file the linked object is, or -1 if only HDF5 can tell."""
    return link.u if link.type == h5l.TYPE_HARD else -1


def link_addresses(group: h5g.GroupID) -> dict[bytes, int]:
    links: dict[bytes, int] = {}
    group.links.iterate(lambda name, link: links.__setitem__(name, link_address(link)), info=True)
    return links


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
