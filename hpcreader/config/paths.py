"""Paths as users write them: with `~`, with `$VARIABLES`, and relative to the file that holds them."""

import os
import re
from pathlib import Path

from hpcreader.core.errors import ConfigError, check_spelling
from hpcreader.syntax.tree import Needed, Text
from hpcreader.syntax.validate import show

_VARIABLE = re.compile(r"\$(?:\$|([A-Za-z_]\w*)|\{([^}$]*)\})")


def expand_path(text: str) -> str:
    """Expand `~`, `$NAME` and `${NAME}`. An unset or empty variable is an error; `$$` is a dollar sign."""

    def value(match: re.Match[str]) -> str:
        if match[0] == "$$":
            return "$"
        name = match[1] or match[2]
        if not os.environ.get(name):
            raise ConfigError(f'the path "{text}" needs the environment variable {name}, which is not set')
        return os.environ[name]

    return os.path.expanduser(_VARIABLE.sub(value, text))


def escape_path(path: str) -> str:
    """The text that expands to this absolute path."""
    return path.replace("$", "$$")


def resolve_path(text: object) -> str:
    path = _path(text)
    return str(Path(path.folder, expand_path(path)))  # ".." stays: it may follow a link


def plain_path(path: str) -> str:
    """Absolute, and with no "..". After a link that leads to the parent of its target, as it does for the system."""
    plain = os.path.abspath(path)
    if ".." in path and os.path.exists(path) and os.path.realpath(path) != os.path.realpath(plain):
        return os.path.realpath(path)
    return plain


def anchor_path(text: object) -> str:
    """Absolute, but with its variables left for each node to expand."""
    path = _path(text)
    return str(path) if path.startswith(("$", "~")) else os.path.join(escape_path(path.folder), path)


def trainer_path(path: str, trainer: int) -> str:
    """LBANN's name for one trainer's part of a list."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f"t{trainer}_{name}")


def _path(text: object) -> Text:
    if isinstance(text, Needed):
        raise ConfigError(str(text))
    if not isinstance(text, Text) or not text or "\0" in text:
        raise ConfigError(f"expected a path, but found {show(text)}")
    check_spelling(text, ConfigError)
    return text
