"""Tells whether a file changed. A file that is read again must be the one that the job first saw."""

import os
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hpcreader.core.errors import DataError


class Stamp(NamedTuple):
    """Writing to a file changes its stamp, and so does putting another file in its place."""

    size: int
    modified: int  # nanoseconds
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, status.st_mtime_ns, status.st_ino)

    @classmethod
    def at(cls, path: str) -> "Stamp":
        """Return the stamp that the file has now, or `MISSING`."""
        try:
            return cls.of(os.stat(path))
        except (FileNotFoundError, NotADirectoryError):
            return MISSING

    def check(self, path: str, now: "Stamp | None" = None) -> None:
        """Raise unless the file still has this stamp. Called after a read, it vouches for what was read."""
        now = now or Stamp.at(path)
        if now != self:
            shrank = now.size < self.size
            raise _changed(path, now, f"truncated from {self.size} to {now.size} bytes" if shrank else "changed")


MISSING = Stamp(-1, 0, 0)


class FirstStamps:
    """Remembers how a reader first found its files, however long ago it closed them.

    The first check of a file takes note of it, and a later one raises if the file differs.
    """

    def __init__(self, entries: int) -> None:
        self._listed = np.zeros(entries, np.int64)  # a hash of each entry's stamp, or 0 before the first check
        self.linked: dict[str, Stamp] = {}  # files that the listed ones draw on

    def check_listed(self, entry: int, path: str) -> None:
        now = Stamp.at(path)
        check_digest(self._listed, entry, hash(now), now)  # a hash of integers is the same in every process

    def check_linked(self, path: str) -> Stamp:
        now = Stamp.at(path)
        self.linked.setdefault(path, now).check(path, now)
        return now

    def share_listed(self, shared: np.ndarray) -> None:
        """Keep the notes in this array from now on. It is int64, starts as zeros, and is shared by a node's ranks."""
        seen = np.flatnonzero(self._listed)
        shared[seen] = self._listed[seen]
        self._listed = shared

    def adopt_linked(self, linked: Mapping[str, Stamp]) -> None:
        """Take over the notes of another rank on this node. Other nodes may have their own copies of the files."""
        for path, stamp in linked.items():
            if self.linked.setdefault(path, stamp) != stamp:
                raise _changed(path, stamp)


def check_digest(digests: np.ndarray, entry: int, digest: int, now: Stamp | None = None) -> None:
    """Note an entry's digest in an array that starts as zeros, or raise if it had another."""
    if not digests[entry]:
        digests[entry] = digest | 1
    elif digests[entry] != digest | 1:
        raise _changed("the file", now)


def _changed(name: str, now: Stamp | None, how: str = "changed") -> DataError:
    how = "removed" if now == MISSING else how
    return DataError(f"{name} was {how} while the job was reading it: leave the data alone until the job ends")
