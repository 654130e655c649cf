"""A data set's items as the rows of one entry."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.fields import Columns, Field, Fields, Sample, WiderFields, union
from hpcreader.core.listing import Listing
from hpcreader.core.strings import Strings
from hpcreader.formats.base import ArraySource, Contents
from hpcreader.formats.dataset.items import Layout, outline
from hpcreader.formats.dataset.steady import SteadyItems

PROBES = 24  # a coin toss that no generator shows goes unseen once in 16 million


class NeedsFloats(DataError):
    """A field of 64-bit integers has met a float. `union` would refuse that, so `cache` starts again."""


class DatasetSource(ArraySource):
    """Making one reads a few items, spread over the data set."""

    def __init__(self, reader: Reader, dataset: Any) -> None:
        name = type(dataset).__name__
        super().__init__(reader, Listing("hpcreader.cache", "", Strings.of([name]), np.zeros(1, np.uint32)))
        if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")) or not len(dataset):
            raise ConfigError(f"hpcreader.cache needs a map-style data set with some items, and {name} is not one")
        self.items = SteadyItems(dataset)
        self.floats: set[str] = set()  # the fields that are 64-bit integers in some items, and floats in others
        rows = np.linspace(0, len(dataset) - 1, PROBES).astype(int).tolist()
        first, parts = self.items.probe(0)
        examples = [outline(parts), *(outline(self.items.probe(row)[1]) for row in rows[1:])]
        self.layout = Layout(first, examples)
        self.probed = {row: int(self.items.digests[row]) for row in rows}  # these tell data sets apart
        self._examples = [_fields(self.layout.sample(parts)) for parts in examples]

    def index(self, entry: int) -> Contents:
        return Contents(len(self.items.digests), reduce(self._union, self._examples), exact=False)

    def read(self, catalog: Catalog, entry: int, rows: np.ndarray, out: Columns) -> None:
        fitting = None
        with self.items.watching(rows.tolist()):
            for place, row in enumerate(rows.tolist()):
                sample = self.layout.sample(self.items.read(row)[1])
                if (layout := [(name, array.dtype, array.shape) for name, array in sample.items()]) != fitting:
                    self._check_fit(catalog.fields, sample)
                    fitting = layout
                for name, column in out.items():
                    array = _exactly(name, sample[name], row) if name in self.floats else sample[name]
                    if isinstance(column, list):
                        column.append(array.astype(catalog.fields[name].dtype, copy=False))
                    else:
                        column[place] = array

    def close(self) -> None:
        pass

    def _check_fit(self, fields: Fields, sample: Sample) -> None:
        wider = self._union(fields, _fields(sample))
        for name in self.floats:
            if _is_wide_integer(fields[name].dtype):
                raise NeedsFloats(f'part "{name}" of the item is a float, but a whole number in the earlier ones')
        if wider != fields:
            raise WiderFields(wider)

    def _union(self, first: Fields, second: Fields) -> Fields:
        for name in first.keys() & second.keys():
            types = first[name].dtype, second[name].dtype
            if np.promote_types(*types).kind in "fc" and any(map(_is_wide_integer, types)):
                self.floats |= {name}
        return union(self._with_floats(first), self._with_floats(second))

    def _with_floats(self, fields: Fields) -> Fields:
        return {
            name: replace(field, dtype=np.promote_types(field.dtype, np.float64)) if name in self.floats else field
            for name, field in fields.items()
        }


def _fields(sample: Sample) -> Fields:
    return {name: Field(array.dtype, array.shape) for name, array in sample.items()}


def _is_wide_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 8


def _exactly(name: str, array: np.ndarray, row: int) -> np.ndarray:
    if _is_wide_integer(array.dtype) and array.astype(np.float64).tolist() != array.tolist():
        raise DataError(
            f'part "{name}" of item {row} has a whole number that no float holds, and other items have floats there: '
            "make the data set return one type"
        )
    return array
