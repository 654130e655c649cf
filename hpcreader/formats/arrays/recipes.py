"""A recipe is a field spec matched to a file: it says which arrays make the field."""

import fnmatch
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice

from hpcreader.config.model import FieldSpec
from hpcreader.core.errors import ConfigError, DataError, unknown
from hpcreader.formats.arrays.tree import MAX_DEPTH, Tree, join

MAX_LISTED = 40  # names in a message
AS_STORED = FieldSpec()


@dataclass(frozen=True)
class Recipe:
    """Takes one array or a member of it, or else flattens and joins its parts. The spec's steps follow."""

    spec: FieldSpec
    array: str | None = None
    members: tuple[str, ...] = ()
    parts: tuple["Recipe", ...] = ()

    @property
    def path(self) -> str:
        return "/".join((self.array or "", *self.members))

    def leaves(self) -> Iterator["Recipe"]:
        if self.array is not None:
            yield self
        for part in self.parts:
            yield from part.leaves()

    @property
    def arrays(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(leaf.array or "" for leaf in self.leaves()))


Recipes = dict[str, Recipe]


def arrays_of(recipes: Recipes) -> list[str]:
    return list(dict.fromkeys(path for recipe in recipes.values() for path in recipe.arrays))


def has_counts(specs: Iterable[FieldSpec]) -> bool:
    return any(spec.counts or has_counts(spec.pack) for spec in specs)


def wildcards(specs: Iterable[FieldSpec]) -> Iterator[str]:
    """Yield the "g" of each "g/*"."""
    for spec in specs:
        parent, _, name = clean(spec.path or "").rpartition("/")
        yield from [parent] if name == "*" else wildcards(spec.pack)


def listed_groups(specs: Mapping[str, FieldSpec] | None, tree: Tree) -> set[str]:
    """Return the groups whose lists of children decide what the recipes are."""
    groups, unseen = set(), [""] if specs is None else list(wildcards(specs.values()))
    while unseen:
        path = unseen.pop()
        if path.count("/") <= MAX_DEPTH and (children := _children_if_open(path, tree)) is not None:
            groups.add(path)
            unseen += [join(path, child) for child in children]
    return groups


def _children_if_open(path: str, tree: Tree) -> list[str] | None:
    try:
        return tree.children(path)
    except DataError:
        return None  # a broken link that the spec excludes


def clean(path: str) -> str:
    return "/".join(filter(None, path.split("/")))


def find_recipes(specs: Mapping[str, FieldSpec] | None, tree: Tree) -> Recipes:
    if specs is not None:
        return {name: _recipe(spec, name, tree) for name, spec in specs.items()}
    recipes = {leaf.path: leaf for leaf in sorted(_leaves("", tree), key=lambda leaf: leaf.path)}
    if not recipes:
        raise DataError(f"has no {tree.noun}s")
    return recipes


def in_order_of(first: Recipes, recipes: Recipes) -> Recipes:
    """Return the first sample's recipes, as a place in a pack must mean one thing. Only the order may differ."""
    for name, recipe in recipes.items():
        odd = {leaf.path for leaf in recipe.leaves()} ^ {leaf.path for leaf in first[name].leaves()}
        if odd:
            raise DataError(
                f'field "{name}" is made of other arrays than in the list\'s first sample: '
                f'only one of the two has "{min(odd)}"'
            )
    return first


def _recipe(spec: FieldSpec, name: str, tree: Tree) -> Recipe:
    if spec.pack:
        return Recipe(spec, parts=tuple(_recipe(_as_part_of(spec, part, name), name, tree) for part in spec.pack))
    path = clean(spec.path or _default_path(name, tree))
    parent, _, last = path.rpartition("/")
    if last != "*":
        return Recipe(spec, *locate(path, tree))
    each = _as_part_of(spec, AS_STORED, name)
    parts = tuple(
        replace(leaf, spec=each)
        for child in _children(parent, tree)
        if not any(child == pattern or fnmatch.fnmatchcase(child, pattern) for pattern in spec.exclude)
        for leaf in _leaves(join(parent, child), tree)
    )
    if not parts:
        raise DataError(f'field "{name}": nothing matches "{path}"')
    return Recipe(spec, parts=parts)


def _as_part_of(whole: FieldSpec, part: FieldSpec, name: str) -> FieldSpec:
    """These keys come before the joining, so they hold for each array."""
    keys = {key: value for key in ("counts", "select") if (value := getattr(whole, key))}
    for key, value in keys.items():
        if getattr(part, key) not in (None, value):
            raise ConfigError(f'field "{name}" has "{key}" on its pack and on a member: give it to one or the other')
    return part.model_copy(update=keys) if keys else part


def _default_path(name: str, tree: Tree) -> str:
    """The only array, or else the one that is named as the field is."""
    paths = list(islice(tree.walk(), MAX_LISTED + 1))
    if not paths:
        raise DataError(f"has no {tree.noun}s")
    if len(paths) > 1 and tree.array(clean(name)) is not None:
        return name
    if len(paths) > 1:
        listed = ", ".join(sorted(paths[:MAX_LISTED])) + ", and more" * (len(paths) > MAX_LISTED)
        raise DataError(f'has several {tree.noun}s, so field "{name}" needs a "path": one of {listed}')
    return paths[0]


def _children(path: str, tree: Tree) -> list[str]:
    """Return the names in a group or in a compound."""
    children = tree.children(path)
    return _members(*locate(path, tree), tree) if children is None else children


def _leaves(path: str, tree: Tree) -> Iterator[Recipe]:
    for found in tree.walk(path):
        array, members = locate(found, tree)
        names = _members(array, members, tree)
        if not names:
            yield Recipe(AS_STORED, array, members)
        for name in names:
            yield from _leaves(join(found, name), tree)


def _members(array: str, members: tuple[str, ...], tree: Tree) -> list[str]:
    stored = tree.array(array)
    assert stored is not None
    dtype = stored.dtype
    for member in members:
        if member not in (dtype.names or ()):
            raise DataError(f'"{array}": {unknown("member", member, dtype.names or ())}')
        dtype = dtype[member].base
    return list(dtype.names or ())


def locate(path: str, tree: Tree) -> tuple[str, tuple[str, ...]]:
    """Return the array that a path leads to, and the compound members that follow."""
    path = clean(path)
    names = path.split("/")
    for count in range(len(names), 0, -1):
        array, members = "/".join(names[:count]), tuple(names[count:])
        if tree.array(array) is not None:
            _members(array, members, tree)
            return array, members
    if tree.children(path) is not None:
        raise DataError(f'"{path}" is a group: name a {tree.noun} in it, or "{join(path, "*")}" for all of them')
    parent = path
    while tree.children(parent := parent.rpartition("/")[0]) is None:
        pass
    known = list(islice(tree.walk(parent), MAX_LISTED + 1))
    more = ", and more" if len(known) > MAX_LISTED else ""
    raise DataError(unknown(tree.noun, path, known[:MAX_LISTED]) + more)
