"""The types that hold every item's fields, with no number changed."""

from dataclasses import replace

import numpy as np

from hpcreader.core.errors import DataError
from hpcreader.core.fields import Field, Fields, Sample, WiderFields, union


class StartAgain(DataError):
    """An item needs fields that are more than wider. The source has taken note, and `cache` starts again."""


class Widths:
    def __init__(self) -> None:
        self.floats: set[str] = set()  # the fields that are 64-bit integers in some items, and floats in others

    def union(self, first: Fields, second: Fields) -> Fields:
        for name in first.keys() & second.keys():
            types = first[name].dtype, second[name].dtype
            if np.promote_types(*types).kind in "fc" and any(map(_is_wide_integer, types)):
                self.floats |= {name}
        return union(self._with_floats(first), self._with_floats(second))

    def fitted(self, fields: Fields, sample: Sample, row: int) -> Sample:
        """The sample in the types of these fields. Raises `WiderFields` or `StartAgain` if they do not hold it."""
        if fields.keys() == sample.keys() and all(_is_exactly(fields[name], array) for name, array in sample.items()):
            return sample
        known = Field(np.dtype(bool), ())
        own = {name: replace(fields.get(name, known), dtype=a.dtype, shape=a.shape) for name, a in sample.items()}
        wider = self.union(fields, own)
        for name in self.floats:
            if _is_wide_integer(fields[name].dtype):
                raise StartAgain(f'part "{name}" of the item is a float, but a whole number in the earlier ones')
            _check_exact(name, sample[name], row)
        if wider != fields:
            raise WiderFields(wider)
        return {name: array.astype(fields[name].dtype, copy=False) for name, array in sample.items()}

    def _with_floats(self, fields: Fields) -> Fields:
        return {
            name: replace(field, dtype=np.promote_types(field.dtype, np.float64)) if name in self.floats else field
            for name, field in fields.items()
        }


def _is_exactly(field: Field, array: np.ndarray) -> bool:
    if array.dtype != field.dtype or array.ndim != len(field.shape):
        return False
    return array.shape == field.shape or all(n in (None, m) for n, m in zip(field.shape, array.shape, strict=True))


def _is_wide_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 8


def _check_exact(name: str, array: np.ndarray, row: int) -> None:
    if _is_wide_integer(array.dtype) and array.astype(np.float64).tolist() != array.tolist():
        raise DataError(
            f'part "{name}" of item {row} has a whole number that no float holds, and other items have floats there: '
            "make the data set return one type"
        )
