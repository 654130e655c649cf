"""A data set's items taken apart into arrays, and batches put together in their shape."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import numpy as np
import xxhash

from hpcreader.core.errors import DataError
from hpcreader.core.fields import Field, Fields, Sample
from hpcreader.formats.dataset.graphs import Graph, GraphLayout, is_graph
from hpcreader.formats.dataset.leaves import TEXT, Path, array_of, name_of, texts_of

#: Copies of an item's parts. A list of numbers stays one, since only the other items tell what it is.
Parts = dict[Path, np.ndarray | list | Graph]


def take_apart(item: Any, row: int) -> Parts:
    parts: Parts = {}

    def add(path: Path, leaf: Any) -> None:
        if is_graph(leaf):
            parts[path] = Graph.of(path, leaf)
        else:
            parts[path] = list(leaf) if isinstance(leaf, list) else array_of(path, leaf)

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
        if isinstance(part, Graph):
            total ^= digest(part.parts(path))
            continue
        state = xxhash.xxh3_64(repr((path, part if isinstance(part, list) else (part.dtype.str, part.shape))).encode())
        if not isinstance(part, list):
            state.update(part.reshape(-1).view(np.uint8).data)
        total ^= state.intdigest()
    return total | 1


def outline(parts: Parts) -> Parts:
    """The same types and shapes, in no memory."""

    def hollow(array: np.ndarray) -> np.ndarray:
        return np.broadcast_to(np.zeros((), array.dtype), array.shape)

    return {
        path: part if isinstance(part, list) else part.mapped(hollow) if isinstance(part, Graph) else hollow(part)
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
        self.graphs = {
            path: GraphLayout(path, [each for parts in examples if isinstance(each := parts.get(path), Graph)])
            for path, part in examples[0].items()
            if isinstance(part, Graph)
        }

    @property
    def irregular(self) -> set[str]:
        """What items have shown of their graphs that the examples did not."""
        return set().union(*(graph.irregular for graph in self.graphs.values()))

    def allow_for(self, irregular: Set[str]) -> None:
        for graph in self.graphs.values():
            graph.allow_for(irregular)

    def sample(self, parts: Parts) -> Sample:
        sample: Sample = {}
        for path, part in parts.items():
            if isinstance(part, Graph) != (path in self.graphs):
                raise DataError(f'part "{name_of(path)}" is a graph in only some of the items')
            if isinstance(part, Graph):
                sample |= self.graphs[path].sample(part)
                continue
            split = path in self._by_place and isinstance(part, list)
            for place, value in [((*path, i), number) for i, number in enumerate(part)] if split else [(path, part)]:
                if (name := name_of(place)) in sample:
                    raise DataError(f'two parts of the item would both be the field "{name}": rename a key')
                sample[name] = value if isinstance(value, np.ndarray) else array_of(place, value)
        return sample

    def fields(self, sample: Sample) -> Fields:
        return self.marked({name: Field(array.dtype, array.shape) for name, array in sample.items()})

    def marked(self, fields: Fields) -> Fields:
        """With how a batch joins those of graphs."""
        for graph in self.graphs.values():
            fields = graph.marked(fields)
        return fields

    def rebuild(self, columns: Mapping[str, Any], graphs: Mapping[Path, Any]) -> Any:
        """Columns in the items' own structure, as DataLoader's default collation gives it."""

        def column(path: Path, leaf: Any) -> Any:
            if path in graphs:
                return graphs[path]
            values = columns[name_of(path)]
            if isinstance(leaf, str | bytes):
                return [text.decode(*TEXT) for text in texts_of(values)] if isinstance(leaf, str) else texts_of(values)
            return list(values.unbind(1)) if isinstance(leaf, list) and not isinstance(values, list) else values

        return _map_leaves(column, self._template, self._by_place)


def _is_record(parts: list[Any]) -> bool:
    if not all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        return False
    return any(len(set(map(type, part))) > 1 for part in parts)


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
