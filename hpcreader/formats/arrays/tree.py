"""A format shows each of its files as a tree of named arrays."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.cf_encoding import CfEncoding
from hpcreader.formats.arrays.stored_arrays import StoredArray

ONLY_ARRAY = "data"
MAX_DEPTH = 32  # deeper than this, links go round in a circle


class Tree(ABC):
    """Gives a file's arrays by paths such as "a/b". The top is ""."""

    noun = "array"  # what the format calls an array

    @abstractmethod
    def children(self, path: str) -> list[str] | None:
        """Return the names in a group, or None if this is no group."""

    @abstractmethod
    def array(self, path: str) -> StoredArray | None:
        """Return None if this is no array."""

    def is_empty(self) -> bool:
        return not self.children("")

    def names(self, path: str) -> list[str] | None:
        """Return a group's children, and whatever else it has, if that is quicker."""
        return self.children(path)

    def exists(self, path: str) -> bool:
        return self.is_group(path) or self.array(path) is not None

    def is_group(self, path: str) -> bool:
        return self.children(path) is not None

    def below(self, group: str) -> "Tree":
        """Return the tree whose top is this group."""
        return TreeView(self, group.strip("/"))

    def attribute(self, path: str, name: str) -> Any:
        """Return an array's attribute, or None."""
        return None

    def absent_times(self) -> Sequence[str]:
        """Return the dates, as ISO text, for which the file says that its rows hold no data."""
        return ()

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


class SingleArrayTree(Tree):
    """Shows a file that is one array, under the name "data"."""

    def __init__(self, array: StoredArray, encoding: CfEncoding | None = None) -> None:
        self._array, self._encoding = array, encoding

    def children(self, path: str) -> list[str] | None:
        return None if path else [ONLY_ARRAY]

    def array(self, path: str) -> StoredArray | None:
        return self._array if path == ONLY_ARRAY else None

    def encoding(self, path: str) -> CfEncoding | None:
        return self._encoding


class TreeView(Tree):
    """Shows another tree, from one of its groups down."""

    def __init__(self, tree: Tree, top: str = "") -> None:
        self._tree, self._top, self.noun = tree, top, tree.noun

    def children(self, path: str) -> list[str] | None:
        return self._tree.children(self._full(path))

    def array(self, path: str) -> StoredArray | None:
        return self._tree.array(self._full(path))

    def attribute(self, path: str, name: str) -> Any:
        return self._tree.attribute(self._full(path), name)

    def encoding(self, path: str) -> CfEncoding | None:
        return self._tree.encoding(self._full(path))

    def dimensions(self, path: str) -> tuple[str, ...]:
        return self._tree.dimensions(self._full(path))

    def walk(self, path: str = "") -> Iterator[str]:
        return (found.removeprefix(join(self._top, "")) for found in self._tree.walk(self._full(path)))

    def _full(self, path: str) -> str:
        return join(self._top, path) if path else self._top


def join(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name
