"""A mapping of text to one section of the model, with each fault at its line."""

import reprlib
from collections.abc import Collection
from typing import Any, TypeVar

from pydantic import ValidationError

from hpcreader.config.keys import READER_KEYS, STORE_KEYS, TOP_KEYS
from hpcreader.config.model import Section
from hpcreader.config.tree import Faults, Text, Tree, key_in
from hpcreader.core.errors import unknown

S = TypeVar("S", bound=Section)

#: Keys whose values are words of ours, in any letter case.
_WORDS = {"last_batch", "split_by", "sample", "short_clip", "exchange", "hold", "copies", "device", "dtype"}
_HOMES = {'beside "reader"': TOP_KEYS, "in a reader": READER_KEYS, 'under "data_store"': STORE_KEYS}


def known_keys(tree: object, known: Collection[str], what: str, faults: Faults, at: object = None) -> Tree:
    """The mapping's valid keys. One with no value is unset, bar `split_seed`, where null has a meaning."""
    if not isinstance(tree, dict):
        faults.add(tree or at, f"{what} should be a mapping of keys to values, not {show(tree)}")
        return {}
    for key in tree:
        if key not in known:
            homes = [home for home, own in _HOMES.items() if key in own] if known in _HOMES.values() else []
            faults.add(key, f'"{key}" belongs {" or ".join(homes)}' if homes else unknown(f"{what} key", key, known))
    return {key: value for key, value in tree.items() if key in known and (value is not None or key == "split_seed")}


def validate(section: type[S], tree: Tree, faults: Faults) -> S:
    """The section from those keys that are its own. Faulty ones are left out, so that checking can go on."""
    values = {str(key): _bare(value) for key, value in tree.items() if key in section.model_fields}
    values |= {key: value.lower() for key, value in values.items() if key in _WORDS and isinstance(value, str)}
    try:
        return section.model_validate(values)
    except ValidationError as error:
        problems = {str(problem["loc"][0]): problem["msg"] for problem in reversed(error.errors())}
    for name, problem in reversed(problems.items()):
        problem = problem.removeprefix("Value error, ").removeprefix("Input ").partition(", unable to")[0]
        problem = problem.replace("a valid tuple", "a list")
        faults.add(key_in(tree, name), f'"{name}" is {show(values.pop(name))}, but {problem}')
    return section.model_validate(values)


def show(value: object) -> str:
    return f'"{value[:200]}"' if isinstance(value, str) else "empty" if value is None else reprlib.repr(_bare(value))


def _bare(value: Any) -> Any:
    if isinstance(value, list):
        return [_bare(item) for item in value]
    return str(value) if isinstance(value, Text) else value
