"""Finding the files for a new list, and their classes."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from hpcreader.catalog.lists.entries import suffix_pattern
from hpcreader.catalog.lists.faults import Faults, quoted
from hpcreader.catalog.lists.text import read_lines
from hpcreader.config.formats import ARCHIVES, FORMATS, data_suffixes
from hpcreader.core.errors import ListError

#: What archivers, file systems and tools leave beside data, as they do hidden files.
CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
#: Taken from a folder only if it has no other data. Beside other data, they are mostly its download or its sidecars.
OFTEN_NOT_SAMPLES = (*ARCHIVES, ".bin", ".raw")


def find_files(sources: Sequence[str], prefix: str | None) -> tuple[str, list[str]]:
    """The prefix, and the sorted names below it of these files, these folders' data files and these globs' matches."""
    files: set[str] = set()
    folders = set()
    for source in sources:
        paths = [source] if os.path.exists(source) else _matches(source)
        found: list[str] = []
        for path in map(os.path.abspath, paths):
            is_folder = os.path.isdir(path) and not _is_store(path)
            folders.add(path if is_folder else os.path.dirname(path))
            found += _least_doubtful(list(_data_files(path, data_suffixes()))) if is_folder else [path]
        if not found:
            raise ListError(f"{source}: {'holds no images, videos or array files' if paths else 'no file matches'}")
        files.update(found)
    prefix = os.path.abspath(prefix or os.path.commonpath(list(folders)))
    front = os.path.join(prefix, "")
    if outside := [path for path in files if not path.startswith(front)]:
        raise ListError(f"{min(outside)}: is not below the prefix {prefix}")
    return prefix, sorted(path.removeprefix(front) for path in files)


def _matches(pattern: str) -> list[str]:
    clutter = CLUTTER - set(pattern.split("/"))
    return [path for path in glob.glob(pattern, recursive=True) if clutter.isdisjoint(path.split("/"))]


def _data_files(folder: str, suffixes: tuple[str, ...], above: tuple[str, ...] = ()) -> Iterator[str]:
    """Links are followed, but not round a loop. Hidden files, such as the "._a.jpg" that macOS leaves, are not data."""
    real = os.path.realpath(folder)
    if real in above:
        return
    for child in _children(folder):
        is_folder = child.is_dir()
        if is_folder and not _is_store(child.path):
            yield from _data_files(child.path, suffixes, (*above, real))
        elif is_folder or child.name.lower().endswith(suffixes):
            yield child.path


def _is_store(folder: str) -> bool:
    """Whether a folder is one entry, as a Zarr store is."""
    return any(
        folder.lower().endswith(kind.suffixes)
        or any(os.path.exists(os.path.join(folder, m)) for m in kind.folder_marks)
        for kind in FORMATS.values()
        if kind.folder_marks
    )


def _least_doubtful(paths: list[str]) -> list[str]:
    return [path for path in paths if not path.lower().endswith(OFTEN_NOT_SAMPLES)] or paths


def pair_masks(images: list[str], masks: list[str]) -> list[str]:
    """Each image's mask: the one with its name but for the suffix, or else with that name and an ending, as "_mask".

    Failing that, the image's name loses an ending that marks an input: "_x" as in MLPerf, or "_0000" as in nnU-Net.
    """
    by_stem: dict[str, list[str]] = defaultdict(list)
    for mask in masks:
        by_stem[_stem(mask)].append(mask)
    stems = {_stem(image) for image in images}
    by_start: dict[str, list[str]] = defaultdict(list)
    for stem in by_stem.keys() - stems:
        if ending := re.search(r"[-_.][^\W\d_]+$", stem):
            by_start[stem[: ending.start()]] += by_stem[stem]

    def named(stem: str) -> list[str]:
        return sorted(by_stem.get(stem) or by_start.get(stem, []))

    found = [named(stem) or named(re.sub("_(x|0000)$", "", stem)) for stem in map(_stem, images)]
    faults = Faults()
    faults.add_each(np.array([not each for each in found]), lambda i: f"{quoted(images[i])} has no mask of its name")
    faults.add_each(
        np.array([len(each) > 1 for each in found]),
        lambda i: f"{quoted(images[i])} has the masks {' and '.join(map(quoted, found[i]))}: choose with a glob",
    )
    faults.raise_if_any()
    return [mask for [mask] in found]


def _stem(name: str) -> str:
    return re.sub(f"{suffix_pattern()}$", "", name)


def _children(folder: str) -> list[os.DirEntry[str]]:
    try:
        return [child for child in os.scandir(folder) if not child.name.startswith(".") and child.name not in CLUTTER]
    except OSError as error:
        raise ListError(f"{folder}: cannot be read: {error.strerror}") from error


def class_labels(names: list[str], classes: str, suffixes: tuple[str, ...]) -> np.ndarray:
    """Each file's first folder, numbered by its place among a folder's sorted subfolders or a text file's lines."""
    if os.path.isdir(classes):
        known = _subfolders(classes)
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
    if os.path.isdir(classes):
        _refuse_stray_folders(classes, known, labels, suffixes)
    return labels


def refuse_other_numbering(folder: str) -> None:
    """A validation set that lacks a class would number all later ones otherwise than the training set beside it."""
    parent, name = os.path.split(folder)
    if name.lower().startswith("train") or not os.access(parent, os.R_OK):
        return
    numbers = {kind: number for number, kind in enumerate(_subfolders(folder))}
    for sibling in (child.path for child in _children(parent) if child.name.lower().startswith("train")):
        known = _subfolders(sibling) if any(os.path.isdir(os.path.join(sibling, kind)) for kind in numbers) else []
        for number, kind in enumerate(known):
            if numbers.get(kind, number) != number:
                raise ListError(
                    f"{folder}: its folders make {quoted(kind)} class {numbers[kind]}, but those of {sibling} make it "
                    f"class {number}: say which numbers to use, with --classes {sibling} or --classes {folder}"
                )


def _subfolders(folder: str) -> list[str]:
    return sorted(child.name for child in _children(folder) if child.is_dir() and not _is_store(child.path))


def _refuse_stray_folders(classes: str, known: list[str], labels: np.ndarray, suffixes: tuple[str, ...]) -> None:
    """A folder with no data may be a class with no samples, or no class. That decides the numbers of those after it."""

    def has_data(name: str) -> bool:
        return any(_data_files(os.path.join(classes, name), suffixes))

    unused = np.setdiff1d(np.arange(labels.max()), labels).tolist()
    empty = [known[number] for number in unused if not has_data(known[number])]
    if empty and any(map(has_data, known)):  # folders that are all empty are there only to name the classes
        raise ListError(
            f"{os.path.join(classes, empty[0])}: holds no samples, but would count as a class and raise the numbers of "
            "those after it: move it away, or give --classes a file that names the classes, one a line"
        )
