"""Shows a group's datasets by path, under the names that netCDF gives them."""

from typing import Any, NamedTuple

from h5py import h5, h5d, h5g, h5l, h5p

from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.cf_encoding import CfEncoding
from hpcreader.formats.arrays.stored_arrays import StoredArray
from hpcreader.formats.arrays.tree import Tree, join
from hpcreader.formats.hdf5.conventions import NOT_A_COORDINATE, Conventions
from hpcreader.formats.hdf5.handles import Hdf5File, decode, encode
from hpcreader.formats.hdf5.layouts import open_array


class _Object(NamedTuple):
    """Holds a group, dataset or type open."""

    id: Any
    holder: Hdf5File
    path: str  # from the top of the tree's file, as HDF5 spells it
    conventions: Conventions | None  # of a dataset


class Hdf5Tree(Tree):
    """A tree holds its file open, so it is not kept."""

    noun = "dataset"

    def __init__(self, file: Hdf5File, top: str = "", *, unpack: bool = False) -> None:
        self.file = file
        self.handle = file.handle()
        self._top = top
        self._unpack = unpack
        self._objects: dict[str, _Object | None] = {}
        self._children: dict[str, list[str] | None] = {}
        self._arrays: dict[str, StoredArray] = {}

    def open(self, path: str) -> Any:
        """Return the group, dataset or type there, or None."""
        found = self._object(path)
        return found and found.id

    def _object(self, path: str) -> _Object | None:
        if path not in self._objects:
            found = self._open(join(self._top, path))
            if found is None or (found.conventions and found.conventions.is_bare_dimension):
                parent, _, name = join(self._top, path).rpartition("/")
                found = self._open(join(parent, NOT_A_COORDINATE + name)) or found
            self._objects[path] = found
        return self._objects[path]

    def _open(self, path: str) -> _Object | None:
        try:
            found, holder = self.file.open_object(encode("/" + path))
        except KeyError:
            parent, _, name = path.rpartition("/")
            group = self._open(parent) if name else None
            if group is None or not isinstance(group.id, h5g.GroupID) or not group.id.links.exists(encode(name)):
                return None
            if group.id.links.get_info(encode(name)).type == h5l.TYPE_HARD:
                raise
            target = group.id.links.get_val(encode(name))
            target = b":".join(target) if isinstance(target, tuple) else target
            raise DataError(f'"{path}" is a link to {decode(target)}, which cannot be opened') from None
        return _Object(found, holder, path, Conventions(found) if isinstance(found, h5d.DatasetID) else None)

    def names(self, path: str) -> list[str] | None:
        """Return a group's links, in the order of their making if the file tracks it, else by name."""
        group = self.open(path)
        if not isinstance(group, h5g.GroupID):
            return None
        tracked = group.get_create_plist().get_link_creation_order() & h5p.CRT_ORDER_TRACKED
        names: list[bytes] = []
        group.links.iterate(names.append, idx_type=h5.INDEX_CRT_ORDER if tracked else h5.INDEX_NAME)
        return list(map(decode, names))

    def children(self, path: str) -> list[str] | None:
        if path not in self._children:
            if names := self.names(path):
                twice = {name.removeprefix(NOT_A_COORDINATE) for name in names if name.startswith(NOT_A_COORDINATE)}
                names = [name.removeprefix(NOT_A_COORDINATE) for name in names if name not in twice]
            self._children[path] = names and [name for name in names if self._holds_data(join(path, name))]
        return self._children[path]

    def exists(self, path: str) -> bool:
        return encode("/" + join(self._top, path)) in self.handle

    def is_group(self, path: str) -> bool:
        try:
            return h5g.get_objinfo(self.handle, encode("/" + join(self._top, path))).type == h5g.GROUP
        except (KeyError, RuntimeError, ValueError):
            return isinstance(self.open(path), h5g.GroupID)  # it tells a broken link from none

    def below(self, group: str) -> "Hdf5Tree":
        return Hdf5Tree(self.file, join(self._top, group.strip("/")), unpack=self._unpack)

    def is_empty(self) -> bool:
        return not self.handle.get_num_objs()

    def _holds_data(self, path: str) -> bool:
        try:
            found = self._object(path)
        except DataError:
            return True  # a broken link is a fault only if it is read
        if found and found.conventions:
            return not found.conventions.is_bare_dimension
        return found is not None and isinstance(found.id, h5g.GroupID)

    def array(self, path: str) -> StoredArray | None:
        if path not in self._arrays and (found := self._object(path)) and found.conventions:
            found.conventions.check_has_values(path)
            self._arrays[path] = found.conventions.padded(open_array(self.file, found.holder, found.path, found.id))
        return self._arrays.get(path)

    def attribute(self, path: str, name: str) -> Any:
        return self._conventions(path).attribute(name)

    def encoding(self, path: str) -> CfEncoding | None:
        return self._conventions(path).encoding(path) if self._unpack else None

    def dimensions(self, path: str) -> tuple[str, ...]:
        return self._conventions(path).dimensions()

    def _conventions(self, path: str) -> Conventions:
        found = self._object(path)
        assert found and found.conventions
        return found.conventions
