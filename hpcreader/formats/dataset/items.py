"""A data set's items taken apart into arrays, and batches put together in their shape."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import numpy as np
import xxhash

from hpcreader.core.errors import DataError
from hpcreader.core.fields import Field, Fields, Sample

_TEXT = ("utf-8", "surrogatepass")  # which holds any str, such as a file name in another encoding

Path = tuple[Any, ...]  # the keys and places that lead to a part of an item
#: Copies of an item's parts. A list of numbers stays one, since only the other items tell what it is.
Parts = dict[Path, np.ndarray | list]


def take_apart(item: Any, row: int) -> Parts:
    parts: Parts = {}

    def add(path: Path, leaf: Any) -> None:
        parts[path] = list(leaf) if isinstance(leaf, list) else _array(path, leaf)

    try:
        _map_leaves(add, item)
    except DataError as error:
        raise DataError(f"item {row}: {error}") from error.__cause__
    except Exception as error:  # from a container of the user's
        raise DataError(f"item {row} cannot be taken apart: {error!r}") from error
    return parts


def digest(parts: Parts) -> int:
    """Never 0. The order of a dict's keys does not count."""
    total = 0
    for path, part in parts.items():
        state = xxhash.xxh3_64(repr((path, part if isinstance(part, list) else (part.dtype.str, part.shape))).encode())
        if not isinstance(part, list):
            state.update(part.reshape(-1).view(np.uint8).data)
        total ^= state.intdigest()
    return total | 1


def outline(parts: Parts) -> Parts:
    """The same types and shapes, in no memory."""
    return {
        path: part if isinstance(part, list) else np.broadcast_to(np.zeros((), part.dtype), part.shape)
        for path, part in parts.items()
    }


class Layout:
    """Which fields a data set's items have, judged from some of them.

    A list of numbers is one field, as token ids must be. But one that always has the same length and mixes types, such
    as `[class, weight]`, is a field for each place, so that each keeps its type.
    """

    def __init__(self, first_item: Any, examples: Sequence[Parts]) -> None:
        self._template = _map_leaves(lambda path, leaf: leaf, first_item)
        self._by_place = {path for path in examples[0] if _is_record([parts.get(path) for parts in examples])}

    def sample(self, parts: Parts) -> Sample:
        sample: Sample = {}
        for path, part in parts.items():
            split = path in self._by_place and isinstance(part, list)
            for place, value in [((*path, i), number) for i, number in enumerate(part)] if split else [(path, part)]:
                if (name := _name(place)) in sample:
                    raise DataError(f'two parts of the item would both be the field "{name}": rename a key')
                sample[name] = value if isinstance(value, np.ndarray) else _array(place, value)
        return sample

    def fields(self, sample: Sample) -> Fields:
        return {name: Field(array.dtype, array.shape) for name, array in sample.items()}

    def rebuild(self, columns: Mapping[str, Any]) -> Any:
        """Columns in the items' own structure, as DataLoader's default collation gives it."""

        def column(path: Path, leaf: Any) -> Any:
            values = columns[_name(path)]
            if isinstance(leaf, str | bytes):
                texts = [text.numpy(force=True).tobytes() for text in values]
                return [text.decode(*_TEXT) for text in texts] if isinstance(leaf, str) else texts
            return list(values.unbind(1)) if isinstance(leaf, list) and not isinstance(values, list) else values

        return _map_leaves(column, self._template, self._by_place)


def _is_record(parts: list[Any]) -> bool:
    if not all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        return False
    return any(len(set(map(type, part))) > 1 for part in parts)


def _name(path: Path) -> str:
    """An item, or its first part, is "data", which is where transforms look by default."""
    return "data" if path in ((), (0,)) else "/".join(map(str, path))


def _map_leaves(
    function: Callable[[Path, Any], Any], value: Any, by_place: Set[Path] = frozenset(), path: Path = ()
) -> Any:
    if isinstance(value, Mapping):
        return {key: _map_leaves(function, item, by_place, (*path, key)) for key, item in value.items()}
    if isinstance(value, tuple | list) and (not path or path in by_place or not _is_list_of_numbers(value)):
        items = [_map_leaves(function, item, by_place, (*path, place)) for place, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else items
    return function(path, value)


def _is_list_of_numbers(value: tuple | list) -> bool:
    return isinstance(value, list) and set(map(type, value)) <= {bool, int, float}


def _array(path: Path, leaf: Any) -> np.ndarray:
    """Never a view of the data set's own memory, which its next read may change."""
    if isinstance(leaf, str | bytes):
        return np.frombuffer(leaf.encode(*_TEXT) if isinstance(leaf, str) else leaf, np.uint8)
    if isinstance(leaf, list) and not leaf:
        return np.empty(0, bool)  # which widens to the type of any other item's numbers
    try:
        if hasattr(leaf, "getbands"):  # a Pillow image, to (C, H, W) as the transforms expect
            leaf = np.atleast_3d(np.asarray(leaf)).transpose(2, 0, 1)
        array = np.asarray(leaf.numpy(force=True) if hasattr(leaf, "detach") else leaf)
    except Exception as error:  # which is the object's own
        raise _unstorable(path, leaf, f" ({type(error).__name__}: {error})") from error
    if array.dtype.kind not in "biufc":
        raise _unstorable(path, leaf, "")
    if isinstance(leaf, list) and array.dtype.kind == "f" and any(type(n) is int and float(n) != n for n in leaf):
        raise DataError(f'part "{_name(path)}" of the item has a whole number that no float holds, beside floats')
    return array.astype(array.dtype.newbyteorder("="), order="C")


def _unstorable(path: Path, leaf: Any, cause: str) -> DataError:
    what = f'part "{_name(path)}" of the item' if path else "the item"
    return DataError(
        f"{what} is a {type(leaf).__name__} that cannot be stored{cause}: make the data set return dense tensors, "
        "arrays, numbers or text, alone or in dicts, tuples and lists"
    )
