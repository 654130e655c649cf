"""What every config syntax is read into: dicts, lists and untyped text that knows where it was written."""

import numbers
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from hpcreader.core.errors import ConfigError

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 200_000
MAX_FAULTS = 100

Tree = dict[str, Any]


class Text(str):
    """A key or a scalar. It gets its type from the key that holds it, so `010` and `no` are not mangled."""

    where: str  # "file:line"
    folder: str  # what it is relative to, if it is a path
    quoted: bool
    blank = False  # of a key: nothing was written after it, not even "null"

    def __new__(cls, text: str, where: str = "", folder: str = "", quoted: bool = False) -> Self:
        self = super().__new__(cls, text)
        self.where, self.folder, self.quoted = where, folder, quoted
        return self


class Needed(Text):
    """Stands for a path that only an override can supply. Its text says so."""


def where_is(value: object) -> str:
    """Where a value was written; for a mapping or a list, where it starts."""
    if isinstance(value, dict | list):
        return where_is(next(iter(value), None))
    return value.where if isinstance(value, Text) else ""


def key_in(tree: Tree, name: str) -> str:
    """The key as it is stored, with its place."""
    return next((key for key in tree if key == name), name)


class Faults:
    """Gathers faults, so that the user sees them all at once."""

    def __init__(self) -> None:
        self.lines: dict[str, None] = {}  # in order, each once

    def add(self, at: object, message: str) -> None:
        if len(self.lines) == MAX_FAULTS:
            raise ConfigError("\n".join([*self.lines, f"stopped after {MAX_FAULTS} faults"]))
        self.lines[str(fault(at, message))] = None

    @contextmanager
    def catching(self, at: object = None) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self.add(at, str(error))

    def raise_any(self) -> None:
        if self.lines:
            raise ConfigError("\n".join(self.lines))


def fault(at: object, message: str) -> ConfigError:
    where = where_is(at)
    return ConfigError(f"{where}: {message}" if where else message)


class Budget:
    """Bounds a tree's size and depth, which aliases and cycles would make endless."""

    def __init__(self) -> None:
        self.left = MAX_VALUES

    def spend(self, where: str, depth: int) -> None:
        self.left -= 1
        if self.left < 0:
            raise ConfigError(f"{where}: a config may hold {MAX_VALUES:,} values, aliases expanded")
        if depth > MAX_DEPTH:
            raise ConfigError(f"{where}: a config may nest {MAX_DEPTH} levels deep")

    def copy(self, value: Any, where: str, depth: int = 0) -> Any:
        """A private tree from Python values. What has no place yet gets `where`, and the working directory."""
        self.spend(where, depth)
        if isinstance(value, Text):
            return value
        if isinstance(value, Mapping):
            return {
                self.copy(key if isinstance(key, str) else str(key), where): (
                    item if key == "args" and not isinstance(key, Text) else self.copy(item, where, depth + 1)
                )  # the arguments of a user's function stay the objects that they are
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.copy(item, where, depth + 1) for item in value]
        if isinstance(value, str | os.PathLike):
            return Text(os.fsdecode(value), where, os.getcwd(), quoted=True)
        if isinstance(value, numbers.Real):
            return Text(str(value).lower(), where, os.getcwd())
        return self.copy(value.tolist(), where, depth) if hasattr(value, "tolist") else value


def read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ConfigError(f"{path}: a config may be {MAX_BYTES >> 20} MiB long")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}:{line}: is not UTF-8 text: save it as that") from None


def placed(values: Mapping[str, Any], at: Text) -> Tree:
    """A tree of what a converter made. Each key stands where its value was written, or else at `at`."""
    tree: Tree = {}
    for key, value in values.items():
        where = where_is(key) or where_is(value) or at.where
        tree[Text(key, where)] = Budget().copy(value, where)
    return tree
