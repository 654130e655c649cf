"""`--set key=value` and `overrides=`, applied to the tree before anything in it is checked."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hpcreader.config import keys
from hpcreader.core.errors import ConfigError, unknown
from hpcreader.syntax.tree import Budget, Faults, Text, Tree
from hpcreader.syntax.yaml_text import NULLS, parse_yaml

Overrides = Mapping[str, Any] | Sequence[str]


def apply_overrides(top: Tree, overrides: Overrides, faults: Faults) -> None:
    for where, dotted, value in _settings(overrides, faults):
        for path, leaf in _leaves(dotted.split("."), value):
            with faults.catching(Text("", where)):
                _apply(top, [part if isinstance(part, Text) else Text(part, where) for part in path], leaf)


def _settings(overrides: Overrides, faults: Faults) -> Iterator[tuple[str, str, Any]]:
    if isinstance(overrides, Mapping):
        for key, value in overrides.items():
            yield f"override {key}", str(key), Budget().copy(value, f"override {key}")
        return
    for setting in [overrides] if isinstance(overrides, str) else overrides:
        key, _, text = (part.strip() for part in str(setting).partition("="))
        where = f"--set {key}"
        if not key or not text:
            faults.add(None, f'--set "{setting}" should have the form key=value')
        elif text[0] in "[{\"'":
            yield where, key, parse_yaml(text, where, faults, folder=os.getcwd())
        else:
            yield where, key, None if text in NULLS else Text(text, where, os.getcwd())


def _leaves(path: list[str], value: Any) -> Iterator[tuple[list[str], Any]]:
    """A mapping given for a section is merged into it; any other value replaces what is there."""
    path = path[1:] if path[0] == "data_reader" else path
    is_section = path in ([], ["data_store"]) or (path[0] == "reader" and len(path) <= 2)
    if is_section and isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves([*path, *(key.split(".") if "." in key else [key])], item)
    else:
        yield path, value


def _apply(top: Tree, path: list[Text], value: Any) -> None:
    if not path:
        raise ConfigError('"data_reader" should be a mapping of keys to values')
    head = path[0]
    if head not in keys.TOP_KEYS | keys.READER_KEYS:
        store_keys = (f"data_store.{key}" for key in keys.STORE_KEYS)
        raise ConfigError(unknown("key", head, {*keys.TOP_KEYS, *keys.READER_KEYS, *store_keys}))
    readers = top.get("reader")
    readers = [reader for reader in readers if isinstance(reader, dict)] if isinstance(readers, list) else []
    if head == "reader" and len(path) > 1 and not path[1].isdecimal():
        roles = {str(reader.get("role") or "train").lower(): reader for reader in readers}
        if path[1].lower() not in roles:
            raise ConfigError(unknown("role", path[1], roles))
        if len(path) == 2:
            raise ConfigError("a reader should be a mapping of keys to values")
        _set(roles[path[1].lower()], path[2:], value)
    elif head in keys.TOP_KEYS:
        _set(top, path, value)
    if head in keys.READER_KEYS:
        for reader in readers:
            _set(reader, path, Budget().copy(value, head.where))


def _set(tree: Any, path: list[Text], value: Any) -> None:
    key, *rest = path
    if isinstance(tree, list):
        if key not in map(str, range(len(tree))):
            raise ConfigError(f'"{key}" should be a place in a list of {len(tree)}, counting from 0')
        if rest:
            _set(tree[int(key)], rest, value)
        else:
            tree[int(key)] = value
    elif not isinstance(tree, dict):
        raise ConfigError(f'"{key}" cannot be set inside a single value: give the whole value')
    elif rest:
        if tree.get(key) is None:
            tree[key] = {}
        _set(tree[key], rest, value)
    else:
        for replaced in next((rivals for rivals in keys.RIVALS if key in rivals and value is not None), (key,)):
            tree.pop(replaced, None)
        tree[key] = value
