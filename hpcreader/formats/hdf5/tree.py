"""A group's datasets by path, each with the quickest way to read it that is sure to be right."""

from h5py import h5, h5d, h5g, h5l, h5o, h5p

from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.cf_encoding import CfEncoding
from hpcreader.formats.arrays.stored_arrays import StoredArray
from hpcreader.formats.arrays.tree import Tree, join
from hpcreader.formats.hdf5.handles import Hdf5File, decode, encode
from hpcreader.formats.hdf5.layouts import open_array
from hpcreader.formats.hdf5.netcdf import encoding_of, is_bare_dimension


class Hdf5Tree(Tree):
    """It holds the file open, so it is not kept."""

    noun = "dataset"

    def __init__(self, file: Hdf5File, top: str = "", *, unpack: bool = False) -> None:
        self.file = file
        self.handle = file.handle()
        self._top = top
        self._unpack = unpack
        self._objects: dict[str, object] = {}
        self._children: dict[str, list[str] | None] = {}
        self._arrays: dict[str, StoredArray] = {}

    def open(self, path: str) -> object:
        """The group, dataset or type there, or None."""
        if path not in self._objects:
            self._objects[path] = self._open(encode("/" + join(self._top, path)))
        return self._objects[path]

    def _open(self, path: bytes) -> object:
        try:
            return h5o.open(self.handle, path)
        except KeyError:
            parent, _, name = path.rpartition(b"/")
            group = self._open(parent or b"/") if name else None
            if not isinstance(group, h5g.GroupID) or not group.links.exists(name):
                return None
            if group.links.get_info(name).type == h5l.TYPE_HARD:
                raise
            target = group.links.get_val(name)
            target = b":".join(target) if isinstance(target, tuple) else target
            raise DataError(f'"{decode(path[1:])}" is a link to {decode(target)}, which cannot be opened') from None

    def names(self, path: str) -> list[str] | None:
        """A group's links, in the order of their making if the file tracks it, else by name."""
        group = self.open(path)
        if not isinstance(group, h5g.GroupID):
            return None
        tracked = group.get_create_plist().get_link_creation_order() & h5p.CRT_ORDER_TRACKED
        names: list[bytes] = []
        group.links.iterate(names.append, idx_type=h5.INDEX_CRT_ORDER if tracked else h5.INDEX_NAME)
        return list(map(decode, names))

    def children(self, path: str) -> list[str] | None:
        if path not in self._children:
            names = self.names(path)
            self._children[path] = names and [name for name in names if self._holds_data(join(path, name))]
        return self._children[path]

    def is_empty(self) -> bool:
        return not self.handle.get_num_objs()

    def _holds_data(self, path: str) -> bool:
        try:
            found = self.open(path)
        except DataError:
            return True  # a broken link is a fault only if it is read
        return isinstance(found, h5g.GroupID) or (isinstance(found, h5d.DatasetID) and not is_bare_dimension(found))

    def array(self, path: str) -> StoredArray | None:
        if path not in self._arrays and isinstance(dataset := self.open(path), h5d.DatasetID):
            self._arrays[path] = open_array(self.file, join(self._top, path), dataset)
        return self._arrays.get(path)

    def encoding(self, path: str) -> CfEncoding | None:
        return encoding_of(self.open(path), path) if self._unpack else None
