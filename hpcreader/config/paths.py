"""Paths as users write them: with `~`, with `$VARIABLES`, and relative to the file that holds them."""

import os
import re
from pathlib import Path

from hpcreader.config.tree import Native, Needed, Text
from hpcreader.config.validate import show
from hpcreader.core.errors import ConfigError
from hpcreader.core.strings import as_path, as_text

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
    path = local_path(text)
    return str(Path(path.folder, expand_path(path)))  # ".." stays: it may follow a link


def anchor_path(text: object) -> str:
    """Absolute, but with its variables left for each node to expand."""
    path = local_path(text)
    return str(path) if path.startswith(("$", "~")) else os.path.join(escape_path(path.folder), path)


def local_path(text: object) -> Text:
    """As written, but in the locale's spelling."""
    if isinstance(text, Needed):
        raise ConfigError(str(text))
    if not isinstance(text, Text) or not text or "\0" in text:
        raise ConfigError(f"expected a path, but found {show(text)}")
    return Text(as_path(as_text(text) if isinstance(text, Native) else text), text.where, text.folder)
