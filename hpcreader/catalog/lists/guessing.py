"""Which reader a list or a file is for, where no config says."""

import os
import re
from collections.abc import Callable, Sequence

from hpcreader.catalog.lists.faults import Faults
from hpcreader.catalog.lists.header import parse_header
from hpcreader.catalog.lists.text import read_lines
from hpcreader.config.formats import FORMATS, Format
from hpcreader.core.errors import ListError


def reader_of_file(name: str) -> str | None:
    return next((reader for reader, kind in FORMATS.items() if name.lower().rstrip("/").endswith(kind.suffixes)), None)


def reader_of_files(folder: str, names: Sequence[str]) -> dict[str | None, str]:
    """The one reader that takes them all, or else each reader that is needed (None: any), with one of its names."""
    needed = {reader_of_file(name) or _reader_of_folder(os.path.join(folder, name)): name for name in names}
    for reader in needed if len(needed) > 1 else ():
        if reader and all(name.lower().endswith(FORMATS[reader].suffixes) for name in names):
            return {reader: names[0]}
    return needed


def _reader_of_folder(path: str) -> str | None:
    return _first(lambda kind: bool(kind.folder_marks)) if os.path.isdir(path) else None


def reader_of_samples(sample: str | None) -> str:
    """For files whose suffix does not tell: the first reader that has this kind of sample, or the first of all."""
    return _first(lambda kind: not sample or (kind.holds_arrays and sample in kind.samples))


def reader_of_list(path: str) -> str:
    """Judged by its last line."""
    lines = read_lines(path)
    if not len(lines):
        raise ListError(f"{path}: the list is empty")
    line = lines[len(lines) - 1]
    reader = next(filter(None, map(reader_of_file, reversed(line.split()))), None)
    if reader and not FORMATS[reader].holds_arrays and line.lower().endswith((".xml", ".json", ".txt")):
        return _first(lambda kind: kind.grammar == "annotated")
    if reader:
        return reader
    header = parse_header(lines, True, Faults())
    if header and header.multi_sample:
        return reader_of_samples("group")
    return _first(lambda kind: kind.grammar == "clip") if re.search(r"\s\d+\s+\d+$", line) else reader_of_samples(None)


def _first(fits: Callable[[Format], bool]) -> str:
    return next(reader for reader, kind in FORMATS.items() if fits(kind))
