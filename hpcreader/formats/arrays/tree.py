"""A format shows each of its files as a tree of named arrays."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.cf_encoding import CfEncoding
from hpcreader.formats.arrays.stored_arrays import StoredArray

MAX_DEPTH = 32  # deeper than this, links go round in a circle


class Tree(ABC):
    """Gives a file's arrays by paths such as "a/b". The top is ""."""

    noun: str  # what the format calls an array

    @abstractmethod
    def children(self, path: str) -> list[str] | None:
        """Return the names in a group, or None if this is no group."""

    @abstractmethod
    def array(self, path: str) -> StoredArray | None:
        """Return None if this is no array."""

    def is_empty(self) -> bool:
        return not self.children("")

    def encoding(self, path: str) -> CfEncoding | None:
        return None

    def dimensions(self, path: str) -> tuple[str, ...]:
        """Return the names of an array's axes, where the format has them. A name may be empty."""
        return ()

    def walk(self, path: str = "") -> Iterator[str]:
        """Yield the paths of all that is not a group, at or below this one."""
        if path.count("/") > MAX_DEPTH:
            raise DataError(f'has groups nested more than {MAX_DEPTH} deep at "{path}": name the fields to read')
        children = self.children(path)
        if children is None:
            yield path
        for child in children or ():
            yield from self.walk(join(path, child))


def join(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name
