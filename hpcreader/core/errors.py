"""Every error that hpcreader raises on purpose. A message says where, what and what to do."""

import difflib
import importlib
import os
import pkgutil
from collections.abc import Iterable
from types import ModuleType
from typing import Any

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


class UnsuitableSample(DataError):
    """One of several samples that were worked on together, which the caller can name by its `index` among them."""

    def __init__(self, message: str, index: int) -> None:
        super().__init__(message)
        self.index = index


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


def users_own(name: str) -> Any:
    """What `package.module:name` stands for."""
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # the user's module runs as it is imported
        raise ConfigError(
            f'cannot import "{name}" ({type(error).__name__}: {error}): write module:name, and put it on PYTHONPATH'
        ) from error


def check_spelling(path: str, kind: type[ReaderError]) -> None:
    try:
        os.fsencode(path)
    except UnicodeEncodeError:
        raise kind(f"{path}: {NOT_IN_LOCALE}") from None


class DamagedClip(UnsuitableSample, DamagedSample):
    """A clip that its video does not hold."""
