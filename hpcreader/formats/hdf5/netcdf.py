"""netCDF4's conventions on top of HDF5."""

import h5py
import numpy as np
from h5py import h5a, h5d

from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.casts import native
from hpcreader.formats.arrays.cf_encoding import CfEncoding

ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


def is_bare_dimension(dataset: h5d.DatasetID) -> bool:
    """netCDF keeps a dimension that has no variable as a dataset with no data."""
    return h5a.exists(dataset, b"NAME") and "netCDF dimension but not" in str(h5py.Dataset(dataset).attrs["NAME"])


def encoding_of(dataset: h5d.DatasetID, path: str) -> CfEncoding | None:
    names = [name for name in ATTRIBUTES if h5a.exists(dataset, name.encode())] if h5a.get_num_attrs(dataset) else []
    if not names or dataset.dtype.kind not in "iuf":
        return None
    attributes = h5py.Dataset(dataset).attrs
    found = {name: np.ravel(attributes[name]) for name in names}
    stored = native(dataset.dtype)
    unsigned = stored.kind == "i" and "true" in str(found.pop("_Unsigned", "")).lower()
    found.pop("_Unsigned", None)
    for name, numbers in found.items():
        if numbers.dtype.kind not in "iuf" or (name != "missing_value" and numbers.size != 1):
            raise DataError(f'the {name} of "{path}" is not one number: set "unpack: false" to get the stored values')

    scale, offset = (found.pop(name, [None])[0] for name in ("scale_factor", "add_offset"))
    terms = [term for term in (scale, offset) if term is not None]
    if not terms and stored.kind != "f":  # such integers are labels or counts, and have no NaN
        return CfEncoding(np.dtype(f"u{stored.itemsize}"), True, None, None, ()) if unsigned else None
    marks = [number for numbers in found.values() for number in numbers if not np.isnan(number)]
    with np.errstate(over="ignore"):
        missing = tuple(_as_stored(number, stored, unsigned) for number in marks)
    if not terms and not missing:
        return None
    return CfEncoding(np.result_type(stored, np.float32, *terms) if terms else stored, unsigned, scale, offset, missing)


def _as_stored(number: np.generic, stored: np.dtype, unsigned: bool) -> np.generic:
    """An attribute is often wider than its variable: 1e20 as a double marks 1e20 as a float."""
    return number.astype(stored) if stored.kind == "f" or unsigned else number
