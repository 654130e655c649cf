"""Any map-style data set as a source: its items are taken apart into arrays, and batches put together again."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.fields import Columns, Field, Fields, Sample, WiderFields, union
from hpcreader.core.listing import Listing
from hpcreader.core.strings import Strings
from hpcreader.formats.base import ArraySource, Contents

REPEATED_READS = 24  # a coin-toss flip goes unseen once in 16 million
_TEXT = ("utf-8", "surrogatepass")  # which holds any str, such as a file name in another encoding


class DatasetSource(ArraySource):
    def __init__(self, reader: Reader, dataset: Any) -> None:
        name = type(dataset).__name__
        super().__init__(reader, Listing("hpcreader.cache", "", Strings.of([name]), np.zeros(1, np.uint32)))
        if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")) or not len(dataset):
            raise ConfigError(f"hpcreader.cache needs a map-style data set with some items, and {name} is not one")
        self._dataset = dataset
        self._lock = threading.Lock()  # data sets are written for one thread
        self._first = self._item(0)

    def index(self, entry: int) -> Contents:
        fields = None
        for row in np.linspace(0, len(self._dataset) - 1, REPEATED_READS).astype(int).tolist():
            once, again = self._sample(row), self._sample(row)
            if any(once[name].tobytes() != again[name].tobytes() for name in once):
                raise ConfigError(
                    f"reading item {row} twice gave two results, so the data set augments at random. The store reads "
                    "each item once, which would freeze that augmentation for the whole job: take the random "
                    "transforms out of the data set, and pass them as transforms= or apply them to each batch"
                )
            fields = union(fields or _fields(once), _fields(once))
        assert fields is not None
        return Contents(len(self._dataset), fields, exact=False)

    def read(self, catalog: Catalog, entry: int, rows: np.ndarray, out: Columns) -> None:
        fitting = None
        for place, row in enumerate(rows.tolist()):
            sample = self._sample(row)
            if (layout := [(name, array.dtype, array.shape) for name, array in sample.items()]) != fitting:
                if (wider := union(catalog.fields, _fields(sample))) != catalog.fields:
                    raise WiderFields(wider)
                fitting = layout
            for name, column in out.items():
                if isinstance(column, list):
                    column.append(sample[name].astype(catalog.fields[name].dtype))
                else:
                    column[place] = sample[name]

    def close(self) -> None:
        pass

    def rebuild(self, columns: Mapping[str, Any]) -> Any:
        """Columns in the items' own structure, as DataLoader's default collation gives it."""

        def column(name: str, leaf: Any) -> Any:
            values = columns[name]
            if isinstance(leaf, str | bytes):
                texts = [text.numpy(force=True).tobytes() for text in values]
                return [text.decode(*_TEXT) for text in texts] if isinstance(leaf, str) else texts
            return list(values.unbind(1)) if isinstance(leaf, list) and not isinstance(values, list) else values

        return _map_leaves(column, self._first)

    def _item(self, row: int) -> Any:
        try:
            with self._lock:
                return self._dataset[row]
        except Exception as error:
            raise DataError(f"item {row} raised {error!r}") from error

    def _sample(self, row: int) -> Sample:
        sample: Sample = {}

        def add(name: str, leaf: Any) -> None:
            if name in sample:
                raise DataError(f'two parts of item {row} would both be the field "{name}": rename a key')
            sample[name] = _array(name, leaf)

        _map_leaves(add, self._item(row))
        return sample


def _fields(sample: Sample) -> Fields:
    return {name: Field(array.dtype, array.shape) for name, array in sample.items()}


def _map_leaves(function: Callable[[str, Any], Any], value: Any, path: tuple = ()) -> Any:
    if isinstance(value, Mapping):
        return {key: _map_leaves(function, item, (*path, key)) for key, item in value.items()}
    if isinstance(value, tuple | list) and not (path and _is_list_of_numbers(value)):
        items = [_map_leaves(function, item, (*path, place)) for place, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else items
    # An item, or its first part, is "data", which is where transforms look by default.
    return function("data" if path in ((), (0,)) else "/".join(map(str, path)), value)


def _is_list_of_numbers(value: tuple | list) -> bool:
    """Such as token ids, which are one field however many they are."""
    return isinstance(value, list) and set(map(type, value)) in (set(), {bool}, {int}, {float})


def _array(name: str, leaf: Any) -> np.ndarray:
    if isinstance(leaf, str | bytes):
        return np.frombuffer(leaf.encode(*_TEXT) if isinstance(leaf, str) else leaf, np.uint8)
    if isinstance(leaf, list) and not leaf:
        return np.empty(0, bool)  # which widens to the type of any other item's numbers
    if hasattr(leaf, "getbands"):  # a Pillow image, to (C, H, W) as the transforms expect
        leaf = np.atleast_3d(np.asarray(leaf)).transpose(2, 0, 1)
    try:
        array = leaf.numpy(force=True) if hasattr(leaf, "detach") else np.asarray(leaf)
    except TypeError as error:
        raise DataError(f'part "{name}" of the item cannot be stored: {error}') from None
    if array.dtype.kind not in "biufc":
        raise DataError(f'part "{name}" of the item is a {type(leaf).__name__}: only numbers and text can be stored')
    return array.astype(array.dtype.newbyteorder("="), copy=False)
