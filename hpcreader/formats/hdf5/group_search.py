"""Finds which groups of a file are its samples, and in what order."""

from collections.abc import Mapping

from h5py import h5g

from hpcreader.config.model import FieldSpec
from hpcreader.core.errors import DataError
from hpcreader.core.listing import Members
from hpcreader.formats.arrays.tree import MAX_DEPTH, join
from hpcreader.formats.hdf5.handles import encode
from hpcreader.formats.hdf5.tree import Hdf5Tree


def sample_groups(
    tree: Hdf5Tree, members: Members | None, entry: int, specs: Mapping[str, FieldSpec] | None
) -> list[str]:
    if members is None:
        groups = _groups_at(tree, _depth_of_fields(tree, specs) or 1)
        if not groups and not tree.is_empty():
            raise DataError('has no groups: for datasets at its top, set "sample: row" or "sample: file"')
        return groups

    listed, count = members.of(entry), int(members.included[entry])
    for name in listed:
        if not (_exists if members.exclude else _is_group)(tree, name):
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


def _exists(tree: Hdf5Tree, path: str) -> bool:
    return encode(path) in tree.handle


def _is_group(tree: Hdf5Tree, path: str) -> bool:
    try:
        return h5g.get_objinfo(tree.handle, encode(path)).type == h5g.GROUP
    except (KeyError, RuntimeError, ValueError):
        return isinstance(tree.open(path.strip("/")), h5g.GroupID)  # it tells a broken link from none


def _groups_at(tree: Hdf5Tree, depth: int) -> list[str]:
    groups = [""]
    for _ in range(depth):
        paths = (join(group, name) for group in groups for name in tree.names(group) or ())
        groups = [path for path in paths if _is_group(tree, path)]
    return groups


def _depth_of_fields(tree: Hdf5Tree, specs: Mapping[str, FieldSpec] | None) -> int | None:
    """Return how deep the groups are that have the first field."""
    if not specs:
        return None
    name, spec = next(iter(specs.items()))
    while spec.pack:
        spec = spec.pack[0]
    top = (spec.path or name).strip("/").partition("/")[0]
    for depth in range(1, MAX_DEPTH):
        groups = _groups_at(tree, depth)
        if top == "*" or not groups:
            break
        if any(_exists(tree, join(group, top)) for group in groups):
            return depth
    return None


def _depth_of(tree: Hdf5Tree, count: int) -> int:
    """Return the first depth with this many groups, or else 1."""
    for depth in range(1, MAX_DEPTH):
        found = len(_groups_at(tree, depth))
        if found == count:
            return depth
        if not found:
            break
    return 1
