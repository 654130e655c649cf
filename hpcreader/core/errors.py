"""Every error that hpcreader raises on purpose. A message says where, what and what to do."""

import difflib
import importlib
import os
from collections.abc import Iterable
from types import ModuleType

NOT_IN_LOCALE = "this locale cannot spell the name: set PYTHONUTF8=1"


class ReaderError(Exception):
    """The base of them all. A message with several faults has one a line."""

    #: Set on an error that every rank raises, to this rank's number, so that rank 0 alone prints it.
    agreed_rank: int | None = None


class ConfigError(ReaderError):
    """The config, or a call's arguments, cannot be honoured."""


class ListError(ReaderError):
    """A sample list or a label file is wrong."""


class DataError(ReaderError):
    """A data file cannot be read, or does not hold what the config asks for."""


class DamagedSample(DataError):
    """The bytes were read but their content is bad. The only fault that `max_bad_samples` forgives."""


class StateError(ReaderError):
    """A resume state or a run record does not fit this job."""


class ClusterError(ReaderError):
    """The launch, the memory or the ranks' use of the reader is at fault."""


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """The message for a misspelt name: the nearest valid one, and all of them."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    hint = f': did you mean "{nearest[0]}"?' if nearest else ""
    return f'unknown {what} "{name}"{hint} (known: {", ".join(names)})'


def import_extra(module: str, *, package: str, extra: str, needed_by: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f'{needed_by} needs {package}, which is not installed: install this package\'s "{extra}" extra'
        ) from error


def check_spelling(path: str, kind: type[ReaderError]) -> None:
    try:
        os.fsencode(path)
    except UnicodeEncodeError:
        raise kind(f"{path}: {NOT_IN_LOCALE}") from None
