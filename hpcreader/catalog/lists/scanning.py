"""Finding the files for a new list, and their classes."""

import glob
import os
from collections.abc import Iterator, Sequence

import numpy as np

from hpcreader.catalog.lists.entries import DATA_SUFFIXES
from hpcreader.catalog.lists.faults import Faults, quoted
from hpcreader.catalog.lists.text import read_lines
from hpcreader.core.errors import ListError


def find_files(sources: Sequence[str], prefix: str | None) -> tuple[str, list[str]]:
    """The prefix, and the sorted names below it of these files, these folders' data files and these globs' matches."""
    files: set[str] = set()
    folders = set()
    for source in sources:
        paths = [source] if os.path.exists(source) else glob.glob(source, recursive=True)
        found: list[str] = []
        for path in map(os.path.abspath, paths):
            is_folder = os.path.isdir(path)
            folders.add(path if is_folder else os.path.dirname(path))
            found += _data_files(path, ()) if is_folder else [path]
        if not found:
            raise ListError(f"{source}: {'holds no images, videos or array files' if paths else 'no file matches'}")
        files.update(found)
    prefix = os.path.abspath(prefix or os.path.commonpath(list(folders)))
    front = os.path.join(prefix, "")
    if outside := [path for path in files if not path.startswith(front)]:
        raise ListError(f"{min(outside)}: is not below the prefix {prefix}")
    return prefix, sorted(path.removeprefix(front) for path in files)


def _data_files(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    """Links are followed, but not round a loop. Hidden files, such as the "._a.jpg" that macOS leaves, are not data."""
    real = os.path.realpath(folder)
    if real in above:
        return
    for child in _children(folder):
        if child.is_dir():
            yield from _data_files(child.path, (*above, real))
        elif child.name.lower().endswith(DATA_SUFFIXES):
            yield child.path


def _children(folder: str) -> list[os.DirEntry[str]]:
    try:
        return [child for child in os.scandir(folder) if not child.name.startswith(".")]
    except OSError as error:
        raise ListError(f"{folder}: cannot be read: {error.strerror}") from error


def class_labels(names: list[str], classes: str) -> np.ndarray:
    """Each file's first folder, numbered by its place among a folder's sorted subfolders or a text file's lines."""
    if os.path.isdir(classes):
        known = sorted(child.name for child in _children(classes) if child.is_dir())
    else:
        lines = read_lines(classes)
        known = [lines[line] for line in range(len(lines))]
    numbers: dict[str, int] = {}
    for number, name in enumerate(known):
        if numbers.setdefault(name, number) != number:
            raise ListError(f"{classes}: names the class {quoted(name)} twice")
    labels = np.array([numbers.get(name.partition("/")[0], -1) for name in names], np.int64)
    faults = Faults()
    faults.add_each(labels < 0, lambda i: f"{quoted(names[i])} is not in the folder of any class of {classes}")
    faults.raise_if_any()
    return labels
