"""Describes a simple file with few calls. Where each file is one small sample, describing them is most of a preload."""

from collections.abc import Iterator, Sequence

from h5py import h5a, h5d, h5o

from hpcreader.formats.arrays.stored_arrays import StoredArray
from hpcreader.formats.arrays.tree import Tree
from hpcreader.formats.hdf5.conventions import Conventions, is_signed_by_netcdf
from hpcreader.formats.hdf5.handles import Hdf5File, decode, encode, file_name
from hpcreader.formats.hdf5.layouts import contiguous


class FlatTree(Tree):
    """Has only the datasets that are wanted, and holds no file open."""

    noun = "dataset"

    def __init__(self, arrays: dict[str, StoredArray]) -> None:
        self._arrays = arrays

    def children(self, path: str) -> list[str] | None:
        return None if path else list(self._arrays)

    def array(self, path: str) -> StoredArray | None:
        return self._arrays.get(path)

    def walk(self, path: str = "") -> Iterator[str]:
        return iter([path] if path else self._arrays)


def flat_tree(file: Hdf5File, paths: Sequence[str] | None) -> FlatTree | None:
    """Return None unless these paths, or else all at the top, are contiguous datasets that need no conventions."""
    if file.is_unclosed:
        return None
    arrays: dict[str, StoredArray] = {}
    try:
        handle, names = file.open(), [] if paths is None else list(map(encode, paths))
        if is_signed_by_netcdf(handle):
            return None
        if paths is None:
            handle.links.iterate(names.append)
        for name in names:
            dataset = h5o.open(handle, name)
            if not isinstance(dataset, h5d.DatasetID) or file_name(dataset) != file.path:
                return None
            if h5a.get_num_attrs(dataset) and not Conventions(dataset).is_plain:
                return None
            if (array := contiguous(file, dataset)) is None:
                return None
            arrays[decode(name)] = array
    except (OSError, KeyError, ValueError):
        return None  # the general way says what is wrong
    return FlatTree(arrays)
