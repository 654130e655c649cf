"""Reads what netCDF4 and MATLAB say about a dataset in its attributes."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5ds, h5g, h5i, h5o, h5r, h5s

from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.cf_encoding import CF_ATTRIBUTES, PACKING, CfEncoding, cf_encoding, default_fill
from hpcreader.formats.arrays.lru_cache import LruCache
from hpcreader.formats.arrays.stored_arrays import StoredArray
from hpcreader.formats.arrays.views import Padded
from hpcreader.formats.hdf5.handles import decode, link_addresses

#: netCDF puts this before the name of a variable that is named like a dimension, and is not its coordinate.
NOT_A_COORDINATE = "_nc4_non_coord_"
DIMENSION_ID, DIMENSION_IDS = "_Netcdf4Dimid", "_Netcdf4Coordinates"
MATLAB_PLACEHOLDERS = ("MATLAB_empty", "MATLAB_object_decode")
#: No other attribute bears on what is read.
ATTRIBUTES = frozenset(
    (*CF_ATTRIBUTES, *MATLAB_PLACEHOLDERS, DIMENSION_ID, DIMENSION_IDS, "NAME", "DIMENSION_LIST", "DIMENSION_LABELS")
)
#: A dataset that was copied from another file may refer to objects that stayed behind.
BROKEN_REFERENCE = KeyError, OSError, RuntimeError, TypeError, ValueError

#: Many variables share a dimension. The keys begin with the number that HDF5 gives each opening of a file.
_link_names: LruCache[dict[int, str]] = LruCache(lambda: 16)
_lengths: LruCache[int] = LruCache(lambda: 16)


class Conventions:
    """Describes one dataset. It holds the dataset open, so it is not kept."""

    def __init__(self, dataset: h5d.DatasetID) -> None:
        self._dataset = dataset
        names: list[bytes] = []
        if h5a.get_num_attrs(dataset):
            h5a.iterate(dataset, names.append)
        self._all_names = set(map(decode, names))
        self._names = ATTRIBUTES & self._all_names

    def attribute(self, name: str) -> Any:
        return h5py.Dataset(self._dataset).attrs[name] if name in self._all_names else None

    @property
    def is_plain(self) -> bool:
        """Tell whether HDF5 alone gives the dataset's meaning."""
        return not self._names and not self._is_netcdf

    @property
    def is_bare_dimension(self) -> bool:
        """netCDF keeps a dimension that has no variable as a dataset with no data."""
        return "NAME" in self._names and "netCDF dimension but not" in str(self._get("NAME"))

    def check_has_values(self, path: str) -> None:
        if self.is_bare_dimension:
            raise DataError(f'"{path}" is a netCDF dimension with no variable, so it has no values: leave it out')
        if self._names and any(self._get(name) for name in MATLAB_PLACEHOLDERS):
            raise DataError(f'"{path}" is a MATLAB object or an empty array: list the others under "fields"')

    def encoding(self, path: str) -> CfEncoding | None:
        if self.is_plain:
            return None
        element = h5py.check_vlen_dtype(self._dataset.dtype)
        ragged = isinstance(element, np.dtype)
        stored = element if ragged else self._dataset.dtype
        if stored.kind not in "iuf":
            return None
        names = self._names.intersection((*PACKING, "_Unsigned") if ragged else CF_ATTRIBUTES)
        attributes = {name: self._get(name) for name in names}
        return cf_encoding(attributes, stored, path, netcdf=self._is_netcdf and not ragged)

    def dimensions(self) -> tuple[str, ...]:
        """Return the name of each axis, or "" for one that has none."""
        if not self._names:
            return ()
        if "DIMENSION_LABELS" in self._names and not any(self._scales):
            return tuple(axis.label for axis in h5py.Dataset(self._dataset).dims)
        names = (self._name_of(scale) if scale else "" for scale in self._scales)
        return tuple("" if name.startswith("phony_dim_") else name for name in names)  # which netCDF makes up

    def padded(self, array: StoredArray) -> StoredArray:
        """A netCDF variable is as long as its unlimited dimensions, though it stores only as much as was written."""
        if not self._names or len(self._scales) != len(array.shape) or not self._is_netcdf:
            return array
        lengths = (_unlimited_length(scale) if scale else 0 for scale in self._scales)
        shape = tuple(map(max, array.shape, lengths))
        if shape == array.shape or (fill := default_fill(array.dtype)) is None:
            return array
        return Padded(array, shape, self._get("_FillValue", fill))

    def _get(self, name: str, default: Any = None) -> Any:
        return h5py.Dataset(self._dataset).attrs[name] if name in self._names else default

    @cached_property
    def _is_netcdf(self) -> bool:
        """netCDF has signed its files since version 4.4.1. Older ones are known by their dimensions."""
        if self._names & {DIMENSION_ID, DIMENSION_IDS} or is_signed_by_netcdf(self._dataset):
            return True
        if not self._names or not any(self._scales):
            return False
        scales = [Conventions(scale) for scale in self._scales if scale]
        if any(DIMENSION_ID in scale._names or scale.is_bare_dimension for scale in scales):
            return True
        fill = default_fill(self._dataset.dtype)
        return fill is not None and h5py.Dataset(self._dataset).fillvalue == fill

    @cached_property
    def _scales(self) -> list[h5d.DatasetID | None]:
        """Find the dataset that stands for each axis's dimension."""
        with suppress(*BROKEN_REFERENCE):
            if "DIMENSION_LIST" in self._names:
                attached = self._get("DIMENSION_LIST")
                found = [h5r.dereference(scales[0], self._dataset) if len(scales) else None for scales in attached]
                return [scale if _is_scale(scale) else None for scale in found]
            if _is_scale(self._dataset):  # a coordinate, which gives its other dimensions by number
                return [self._dataset, *map(self._scale_numbered, self._get(DIMENSION_IDS, ())[1:])]
        return []

    def _scale_numbered(self, number: int) -> h5d.DatasetID | None:
        for group in self._groups_in_scope():
            for found in (h5o.open(group, name) for name in group):
                if _is_scale(found) and Conventions(found)._get(DIMENSION_ID) == number:
                    return found
        return None

    def _name_of(self, scale: h5d.DatasetID) -> str:
        """Look for the dimension's name where it can be. HDF5 would search the whole file."""
        address = h5o.get_info(scale).addr
        for group in self._groups_in_scope():
            if name := _names_by_address(group).get(address):
                return name
        return ""

    def _groups_in_scope(self) -> Iterator[h5g.GroupID]:
        """A variable's dimensions are in its own group, or in one above that."""
        path = h5i.get_name(self._dataset) or b""
        with suppress(KeyError):
            while path:
                path = path.rpartition(b"/")[0]
                yield h5g.open(self._dataset, path or b"/")


def is_signed_by_netcdf(within: h5g.GroupID | h5d.DatasetID) -> bool:
    return h5a.exists(within, b"_NCProperties", obj_name=b"/")


def _is_scale(found: object) -> bool:
    return isinstance(found, h5d.DatasetID) and h5ds.is_scale(found)


def _key(found: h5g.GroupID | h5d.DatasetID) -> tuple[int, int]:
    info = h5o.get_info(found)
    return info.fileno, info.addr


def _names_by_address(group: h5g.GroupID) -> dict[int, str]:
    def list_links() -> dict[int, str]:
        return {address: decode(name) for name, address in link_addresses(group).items()}

    return _link_names.get(_key(group), list_links)


def _unlimited_length(scale: h5d.DatasetID) -> int:
    """An unlimited dimension is as long as its longest variable. Return 0 for any other."""

    def longest() -> int:
        lengths = [0 if Conventions(scale).is_bare_dimension else scale.shape[0]]
        for reference, axis in h5py.Dataset(scale).attrs.get("REFERENCE_LIST", ()):
            with suppress(*BROKEN_REFERENCE, AttributeError, IndexError):
                lengths.append(h5r.dereference(reference, scale).shape[axis])
        return max(lengths)

    unlimited = scale.get_space().get_simple_extent_dims(True)[:1] == (h5s.UNLIMITED,)
    return _lengths.get(_key(scale), longest) if unlimited else 0
