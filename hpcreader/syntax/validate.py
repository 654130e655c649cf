"""A mapping of text to a typed model, with each fault at its line."""

import reprlib
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from hpcreader.core.errors import unknown
from hpcreader.syntax.tree import Faults, Text, Tree, key_in

S = TypeVar("S", bound=BaseModel)


def known_keys(
    tree: object,
    known: Collection[str],
    what: str,
    faults: Faults,
    at: object = None,
    *,
    homes: Mapping[str, Collection[str]] | None = None,
    nullable: Collection[str] = (),
) -> Tree:
    """The mapping's valid keys, less those with no value. `homes` has the other places where a key may belong."""
    if not isinstance(tree, dict):
        faults.add(tree or at, f"{what} should be a mapping of keys to values, not {show(tree)}")
        return {}
    for key in tree:
        if key not in known:
            places = " or ".join(home for home, own in (homes or {}).items() if key in own)
            faults.add(key, f'"{key}" belongs {places}' if places else unknown(f"{what} key", key, known))
    return {key: value for key, value in tree.items() if key in known and (value is not None or key in nullable)}


def validate(section: type[S], tree: Tree, faults: Faults) -> S:
    """The section from those keys that are its own. Faulty ones are left out, so that checking can go on."""
    values = {str(key): _bare(value) for key, value in tree.items() if key in section.model_fields}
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
