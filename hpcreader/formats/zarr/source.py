"""The `zarr` reader shows a store's folders as groups and arrays."""

import os
import stat
from collections.abc import Sequence
from typing import Any

from hpcreader.config.model import Reader
from hpcreader.core.errors import DataError
from hpcreader.core.listing import Listing
from hpcreader.core.stamps import FirstStamps
from hpcreader.formats.arrays import StoredArray, Tree, TreeSource
from hpcreader.formats.arrays.cf_encoding import CfEncoding, cf_encoding, texts
from hpcreader.formats.arrays.tree import ONLY_ARRAY, join
from hpcreader.formats.zarr.arrays import open_array, tensorstore
from hpcreader.formats.zarr.metadata import Node, read_node


class ZarrSource(TreeSource):
    kinds = ("row", "file", "group", "window")

    def __init__(self, reader: Reader, listing: Listing) -> None:
        super().__init__(reader, listing)
        tensorstore()

    def tree(self, entry: int) -> Tree:
        return ZarrTree(self.listing.path(entry), self.stamps, unpack=self.reader.unpack)


class ZarrTree(Tree):
    """A store that is a single array has it under the name "data"."""

    def __init__(self, folder: str, stamps: FirstStamps, *, unpack: bool) -> None:
        self._folder, self._stamps, self._unpack = folder, stamps, unpack
        self._arrays: dict[str, StoredArray] = {}
        if (top := read_node(folder)) is None:
            if "://" in folder:
                raise DataError("is an address, but only local Zarr stores are read: copy it to the file system")
            if not stat.S_ISDIR(os.stat(folder).st_mode):
                raise DataError("is a file, but a Zarr store is a folder: if it is a zipped store, unpack it")
            raise DataError("is no Zarr store: it has no zarr.json, .zgroup or .zarray")
        self._top = top
        self._nodes: dict[str, Node | None] = {ONLY_ARRAY if top.is_array else "": top}

    def _node(self, path: str) -> Node | None:
        if path not in self._nodes and not self._top.is_array:
            self._nodes[path] = read_node(os.path.join(self._folder, path))
        return self._nodes.get(path)

    def _array_node(self, path: str) -> Node:
        node = self._node(path)
        assert node is not None
        return node

    def is_group(self, path: str) -> bool:
        return not path or ((node := self._node(path)) is not None and not node.is_array)

    def children(self, path: str) -> list[str] | None:
        if not self.is_group(path):
            return None
        if self._top.is_array:
            return [ONLY_ARRAY]
        return [name for name in sorted(os.listdir(os.path.join(self._folder, path))) if self._node(join(path, name))]

    def is_empty(self) -> bool:
        return not self._top.is_array and not any(map(self._node, os.listdir(self._folder)))

    def array(self, path: str) -> StoredArray | None:
        if path not in self._arrays and (node := self._node(path)) and node.is_array:
            self._arrays[path] = open_array(node, path, self._stamps)
        return self._arrays.get(path)

    def attribute(self, path: str, name: str) -> Any:
        return self._array_node(path).attributes.get(name)

    def absent_times(self) -> Sequence[str]:
        """Anemoi keeps a row of NaN for each date that it could not get."""
        return texts(self._top.attributes.get("missing_dates") or ())

    def encoding(self, path: str) -> CfEncoding | None:
        array = self.array(path)
        if not self._unpack or array is None or array.dtype.kind not in "iuf":
            return None
        return cf_encoding(self._array_node(path).cf_attributes(), array.dtype, path, netcdf=False)

    def dimensions(self, path: str) -> tuple[str, ...]:
        return self._array_node(path).dimensions
