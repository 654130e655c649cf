"""Finds which groups of a file are its samples, and in what order."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from hpcreader.config.model import FieldSpec
from hpcreader.core.errors import DataError
from hpcreader.core.listing import Members
from hpcreader.formats.arrays.tree import MAX_DEPTH, Tree, join


def sample_groups(tree: Tree, members: Members | None, entry: int, specs: Mapping[str, FieldSpec] | None) -> list[str]:
    if members is None:
        groups = _groups_at(tree, _depth_of_fields(tree, specs) or 1)
        if not groups and not tree.is_empty():
            raise DataError(f'has no groups: for {tree.noun}s at its top, set "sample: row" or "sample: file"')
        return groups

    listed, count = members.of(entry), int(members.included[entry])
    for name in listed:
        if not (tree.exists if members.exclude else tree.is_group)(name.strip("/")):
            raise DataError(f'has no group "{name}", which the list names')
    if not members.exclude:
        return listed

    excluded = {name.strip("/") for name in listed}
    depths = {name.count("/") + 1 for name in excluded} or {_depth_of_fields(tree, specs) or _depth_of(tree, count)}
    if len(depths) > 1:
        raise DataError("the groups that the list excludes are not all at one depth")
    groups = [name for name in _groups_at(tree, depths.pop()) if name not in excluded]
    if len(groups) != count:
        raise DataError(f"has {len(groups)} groups besides the {len(excluded)} excluded, but the list says {count}")
    return groups


@contextmanager
def in_group(group: str | None) -> Iterator[None]:
    """Name the group, if there is one, in the message of a fault."""
    try:
        yield
    except DataError as error:
        if group is None:
            raise
        raise DataError(f'group "{group}": {error}') from error


def _groups_at(tree: Tree, depth: int) -> list[str]:
    groups = [""]
    for _ in range(depth):
        paths = (join(group, name) for group in groups for name in tree.names(group) or ())
        groups = [path for path in paths if tree.is_group(path)]
    return groups


def _depth_of_fields(tree: Tree, specs: Mapping[str, FieldSpec] | None) -> int | None:
    """Return how deep the groups are that have the first field."""
    if not specs:
        return None
    spec = next(iter(specs.values()))
    while spec.pack:
        spec = spec.pack[0]
    top = (spec.path or "*").strip("/").partition("/")[0]
    for depth in range(1, MAX_DEPTH):
        groups = _groups_at(tree, depth)
        if top == "*" or not groups:
            break
        if any(tree.exists(join(group, top)) for group in groups):
            return depth
    return None


def _depth_of(tree: Tree, count: int) -> int:
    """Return the first depth with this many groups, or else 1."""
    for depth in range(1, MAX_DEPTH):
        found = len(_groups_at(tree, depth))
        if found == count:
            return depth
        if not found:
            break
    return 1
