"""Which reader a list or a file is for, where no config says."""

import re

from hpcreader.catalog.lists.entries import ARRAY_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES
from hpcreader.catalog.lists.faults import Faults
from hpcreader.catalog.lists.header import parse_header
from hpcreader.catalog.lists.text import read_lines
from hpcreader.core.errors import ListError

READERS = {"numpy": (".npy", ".npz"), "hdf5": ARRAY_SUFFIXES, "image": IMAGE_SUFFIXES, "video": VIDEO_SUFFIXES}


def reader_of_file(name: str) -> str | None:
    return next((reader for reader, suffixes in READERS.items() if name.lower().endswith(suffixes)), None)


def reader_of_list(path: str) -> str:
    """Judged by its last line."""
    lines = read_lines(path)
    if not len(lines):
        raise ListError(f"{path}: the list is empty")
    line = lines[len(lines) - 1]
    reader = next(filter(None, map(reader_of_file, reversed(line.split()))), None)
    if reader == "image" and line.lower().endswith((".xml", ".json", ".txt")):
        return "detection"
    if reader:
        return reader
    header = parse_header(lines, True, Faults())
    if header and header.multi_sample:
        return "hdf5"
    return "video" if re.search(r"\s\d+\s+\d+$", line) else "image"
