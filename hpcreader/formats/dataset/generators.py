"""Finding the random generators that a data set has of its own."""

import gc
from collections import deque
from collections.abc import Iterator
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from hpcreader.core.randomness import is_generator

MOST_OBJECTS = 20_000
MOST_ITEMS = 256  # of one container, which may hold the data itself
ENTRY_POINTS = ("__getitem__", "__call__", "forward")


def own_generators(dataset: Any) -> dict[str, Any]:
    """Those that it or its transforms hold or name. None of their code is run."""
    found, seen, queue = [], {id(dataset)}, deque([dataset])
    while queue:
        value = queue.popleft()
        if is_generator(value):
            found.append(value)
        elif len(seen) < MOST_OBJECTS:
            new = {id(part): part for part in _parts(value) if id(part) not in seen}
            seen |= new.keys()
            queue += new.values()
    return {f"a generator of its own ({type(value).__name__} {n})": value for n, value in enumerate(found, start=1)}


def _parts(value: Any) -> Iterator[Any]:
    kind = type(value)
    if issubclass(kind, ModuleType):
        return
    if issubclass(kind, type):
        for base in value.__mro__:
            yield from (part for name, part in vars(base).items() if name in ENTRY_POINTS or is_generator(part))
    elif kind is FunctionType:
        yield from (value.__closure__, value.__defaults__, value.__kwdefaults__)
        yield from (value.__globals__.get(name) for name in value.__code__.co_names)
    elif kind in (list, tuple, set, dict):
        yield from list(islice(value.values() if kind is dict else value, MOST_ITEMS))  # before any thread changes it
    else:
        yield kind
        yield from gc.get_referents(value)[:MOST_ITEMS]
