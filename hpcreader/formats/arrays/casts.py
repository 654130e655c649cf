"""These changes of type never wrap or overflow unnoticed."""

import numpy as np

from hpcreader.core.errors import DataError

#: What torch can hold, as kind and size.
TENSOR_TYPES = {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"}


def native(dtype: np.dtype) -> np.dtype:
    """Return the same type in this machine's byte order, with no enum's names."""
    return np.dtype(dtype.str).newbyteorder("=")


def checked_cast(values: np.ndarray, dtype: np.dtype, name: str) -> np.ndarray:
    """Fractions are cut toward zero, and floats rounded. A value beyond the type's range is an error."""
    if dtype.kind in "iu" and values.size and not np.can_cast(values.dtype, dtype):
        limits = np.iinfo(dtype)
        for value in (values.min(), values.max()):
            if not np.isfinite(value) or not limits.min <= int(value) <= limits.max:
                raise DataError(f'field "{name}" has the value {value}, which {dtype} cannot hold')
    if dtype.kind == "b" and values.dtype.kind == "f" and np.isnan(values).any():
        raise DataError(f'field "{name}" has the value nan, which {dtype} cannot hold')
    try:
        with np.errstate(over="raise", invalid="ignore"):
            return values.astype(dtype, copy=False)
    except FloatingPointError:
        largest = np.abs(values[np.isfinite(values)]).max()
        raise DataError(f'field "{name}" has a value of size {largest}, which {dtype} cannot hold') from None
