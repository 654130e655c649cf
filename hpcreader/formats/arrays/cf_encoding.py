"""The CF conventions say, in attributes, which values an array's stored numbers stand for and which are missing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.casts import native

PACKING = ("scale_factor", "add_offset")
CF_ATTRIBUTES = (*PACKING, "_FillValue", "missing_value", "valid_range", "valid_min", "valid_max", "_Unsigned")

#: netCDF puts these in missing cells where a variable has no `_FillValue`.
DEFAULT_FILLS = {
    **{f"i{size}": 1 - 2 ** (8 * size - 1) for size in (1, 2, 4)},
    **{f"u{size}": 2 ** (8 * size) - 1 for size in (1, 2, 4)},
    "i8": 2 - 2**63,
    "u8": 2**64 - 2,
    "f4": 15 * 2.0**119,
    "f8": 15 * 2.0**119,
}

Test = tuple[np.ufunc, np.generic]  # a comparison with a stored number


@dataclass(frozen=True)
class CfEncoding:
    """Turns stored numbers into the values that they stand for. Cells are found missing before they are scaled."""

    dtype: np.dtype  # of the values
    unsigned: bool  # the stored integers are unsigned, whatever their type says
    scale: np.generic | None
    offset: np.generic | None
    missing_if: tuple[Test, ...]  # as the attributes say
    unwritten_if: tuple[Test, ...]  # as netCDF's default fill says

    @property
    def changes_values(self) -> bool:
        terms = self.scale is not None or self.offset is not None
        return bool(terms or self.unsigned or self.missing_if or self.unwritten_if)

    def as_floats(self) -> "CfEncoding":
        return replace(self, dtype=np.promote_types(self.dtype, np.float32))

    def for_ids(self, stored: np.dtype) -> "CfEncoding":
        """Return the encoding of a mask, whose ids are the stored numbers."""
        return CfEncoding(_unsigned(stored) if self.unsigned else stored, self.unsigned, None, None, (), ())

    def decode(self, stored: np.ndarray, field: str) -> np.ndarray:
        if self.unsigned:
            stored = stored.view(_unsigned(stored.dtype))
        values = stored.astype(self.dtype)
        for compare, number in self.missing_if + self.unwritten_if:
            if (missing := compare(stored, number)).any():
                if self.dtype.kind != "f":
                    raise DataError(
                        f'field "{field}" has missing cells, stored as {stored[missing][0]}, and {self.dtype} has no '
                        f'NaN: give the field "dtype: {self.as_floats().dtype}" to get NaN, '
                        f'or "dtype: {self.dtype}" to get the stored numbers'
                    )
                np.putmask(values, missing, np.nan)
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values


def cf_encoding(attributes: Mapping[str, Any], stored: np.dtype, path: str, *, netcdf: bool) -> CfEncoding:
    """Read an array's attributes. Only a netCDF variable has a default fill."""
    stored = native(stored)
    unsigned = stored.kind == "i" and [word.lower() for word in texts(attributes.get("_Unsigned"))] == ["true"]
    dtype = _unsigned(stored) if unsigned else stored
    scale, offset = (_term(attributes, name, path) for name in PACKING)
    if terms := [term.dtype for term in (scale, offset) if term is not None]:
        dtype = reduce(np.promote_types, terms, np.promote_types(dtype, np.float32))

    def usable(attribute: Any) -> list[np.generic]:
        candidates = (_as_stored(number, stored, unsigned) for number in _numbers(attribute))
        return [number for number in candidates if number is not None]

    fills, marks, limits = (usable(attributes.get(name)) for name in ("_FillValue", "missing_value", "valid_range"))
    missing_if: list[Test] = [(np.equal, mark) for mark in dict.fromkeys(fills + marks) if not np.isnan(mark)]
    for end, (beyond, name) in enumerate(((np.less, "valid_min"), (np.greater, "valid_max"))):
        found = [limits[end]] if len(limits) == 2 else usable(attributes.get(name))[:1]
        missing_if += [(beyond, limit) for limit in found]
    has_default = netcdf and not fills and stored.itemsize > 1  # a byte has no value to spare
    unwritten_if = [(np.equal, fill) for fill in usable(default_fill(stored)) if has_default and fill not in marks]
    return CfEncoding(dtype, unsigned, scale, offset, tuple(missing_if), tuple(unwritten_if))


def default_fill(stored: np.dtype) -> float | None:
    return DEFAULT_FILLS.get(stored.str[1:])


def _as_stored(number: np.generic, stored: np.dtype, unsigned: bool) -> np.generic | None:
    """Return the number as the array would hold it, or None if it cannot: 1e20 as a double marks 1e20 as a float."""
    if stored.kind == "f":
        with np.errstate(over="ignore"):
            rounded = number.astype(stored)
        return rounded if np.isinf(rounded) == np.isinf(number) else None
    value: Any = number.item()
    meant = _unsigned(stored) if unsigned else stored
    if not np.iinfo(stored).min <= value <= np.iinfo(meant).max or value % 1:
        return None
    return meant.type(int(value) % 2 ** (8 * stored.itemsize) if unsigned else int(value))


def _term(attributes: Mapping[str, Any], name: str, path: str) -> np.generic | None:
    if name not in attributes:
        return None
    numbers = _numbers(attributes[name])
    if len(numbers) != 1 or not np.isfinite(numbers[0]):
        raise DataError(f'the {name} of "{path}" is not one number: set "unpack: false" to get the stored values')
    return numbers[0]


def _numbers(attribute: Any) -> np.ndarray:
    """Return an attribute's numbers, which some programs write as text. Other text has none."""
    numbers = np.ravel(attribute)
    if numbers.dtype.kind in "iuf":
        return numbers
    try:
        return np.array([float(word) for text in texts(attribute) for word in text.replace(",", " ").split()])
    except ValueError:
        return np.empty(0)


def texts(attribute: Any) -> list[str]:
    items = (item for item in np.ravel(attribute).tolist() if isinstance(item, str | bytes))
    return [item.decode(errors="replace") if isinstance(item, bytes) else item for item in items]


def _unsigned(dtype: np.dtype) -> np.dtype:
    return np.dtype(dtype.str.replace("i", "u"))
