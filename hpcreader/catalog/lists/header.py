"""The lines above a sample list's entries: type, counts, path prefix and perhaps a label file."""

import os
import re
from dataclasses import dataclass

from hpcreader.catalog.lists.faults import Faults
from hpcreader.catalog.lists.text import MAX_NAME_BYTES, Lines
from hpcreader.config.formats import data_suffixes
from hpcreader.config.paths import plain_path
from hpcreader.core.errors import ListError, unknown

SINGLE = "SINGLE-SAMPLE"
#: Each type, and what the numbers on its second line count.
TYPES = {
    SINGLE: "files",
    "MULTI-SAMPLE_INCLUSION": "included excluded files",
    "MULTI-SAMPLE_EXCLUSION": "included excluded files",
    "MULTI-SAMPLE_INCLUSION_V2": "included files",
    "CONDUIT_HDF5_INCLUSION": "included excluded files",
    "CONDUIT_HDF5_EXCLUSION": "included excluded files",
}
COUNTS = re.compile(r"\d{1,18}(\s+\d{1,18}){0,2}", re.ASCII)
COUNTED_ENTRY = re.compile(r"(?<!\S)(\S+)(?=\s+\d+(\s|$))", re.ASCII)


@dataclass(frozen=True)
class Header:
    counts: dict[str, int]  # files, and perhaps included and excluded
    prefix: str  # absolute
    label_file: str | None  # absolute
    multi_sample: bool  # each line goes on to count and name its file's samples
    exclude: bool
    body: Lines


def parse_header(lines: Lines, holds_arrays: bool, faults: Faults) -> Header | None:
    """None if the list has no header. Only files of arrays can hold several samples each."""
    kind = _type(lines)
    if kind is None:
        return None
    if len(lines) < 3:
        raise ListError(f"{lines.where(len(lines) - 1)}: the list ends within its header (type, counts, path prefix)")
    counts = _counts(lines, kind)
    body = lines.after(3)
    multi_sample = kind != SINGLE and holds_arrays and not _is_bare(body, counts)
    label_file = None
    if _has_label_line(body, counts["files"], multi_sample):
        label_file, body = _label_path(_path(lines, 3)), lines.after(4)
    if len(body) != counts["files"]:
        faults.add(f"{lines.where(1)}: the header counts {counts['files']:,} files, but the list has {len(body):,}")
    if not multi_sample and counts.get("included", counts["files"]) != counts["files"]:
        faults.add(
            f"{lines.where(1)}: the header counts {counts['included']:,} samples in {counts['files']:,} files, "
            "but this reader takes one sample from each file"
        )
    return Header(counts, plain_path(_path(lines, 2)), label_file, multi_sample, "EXCLUSION" in kind, body)


def _type(lines: Lines) -> str | None:
    word = lines[0][:MAX_NAME_BYTES].upper()
    for kind in TYPES:
        if re.split(r"\s", word, maxsplit=1)[0].replace("-", "_") == kind.replace("-", "_"):
            return kind
    if len(lines) < 2 or lines.bounds[1] > 1 or not COUNTS.fullmatch(lines[1]):
        return None
    if len(lines[1].split()) == 3:  # the form of 2019, whose type is any word
        return "CONDUIT_HDF5_EXCLUSION" if "EXCL" in word else "CONDUIT_HDF5_INCLUSION"
    if re.fullmatch(r"[A-Z][A-Z0-9_-]{5,40}", word):
        known = [kind.lower() for kind in TYPES]
        raise ListError(f"{lines.where(0)}: {unknown('list type', lines[0], known)}")
    return None


def _counts(lines: Lines, kind: str) -> dict[str, int]:
    names = TYPES[kind].split()
    numbers = [int(word) for word in lines[1].split()] if COUNTS.fullmatch(lines[1]) else []
    if kind == SINGLE:
        numbers = numbers[:1]  # LBANN's manual adds a count of unused samples
    if len(numbers) != len(names):
        raise ListError(f'{lines.cite(1)} should be the counts of a {kind} list, in digits: "{TYPES[kind]}"')
    return dict(zip(names, numbers, strict=True))


def _is_bare(body: Lines, counts: dict[str, int]) -> bool:
    """Lists of 2019 have a multi-sample header over entries that are only paths."""
    if counts["included"] != counts["files"] or not len(body):
        return False
    return not _is_counted(body[0]) and not _is_counted(body[len(body) - 1])


def _is_counted(line: str) -> bool:
    """Whether a count follows the line's path. A number within a name such as "run 2 final.h5" is none."""
    paths = [found[1] for found in COUNTED_ENTRY.finditer(line[:MAX_NAME_BYTES].lower())]
    return any(path.endswith(data_suffixes()) for path in paths) or (bool(paths) and not _names_data(line))


def _names_data(line: str) -> bool:
    return any(word.endswith(data_suffixes()) for word in line[:MAX_NAME_BYTES].lower().split())


def _has_label_line(body: Lines, files: int, multi_sample: bool) -> bool:
    """The count tells, but a count that is out by one must neither swallow an entry nor make one of a label file."""
    if not len(body):
        return False
    line, entry = body[0].lower(), body[len(body) - 1].lower()
    is_spare = len(body) == files + 1
    if _names_data(line):
        return multi_sample and is_spare and not _is_counted(line)
    if line.endswith((".txt", ".txt.gz")) and ".txt" not in entry:
        return True
    if multi_sample:
        return not _is_counted(line)
    return is_spare and (_suffix(line) != _suffix(entry) or os.path.isfile(_path(body, 0)))


def _suffix(line: str) -> str:
    return os.path.splitext(line)[1].partition(" ")[0]


def _path(lines: Lines, line: int) -> str:
    if len(lines[line]) > MAX_NAME_BYTES:
        raise ListError(f"{lines.where(line)}: this path is longer than the limit of {MAX_NAME_BYTES:,} bytes")
    written = os.path.expanduser(os.path.expandvars(lines[line]))
    return os.path.join(plain_path(os.path.dirname(lines.path)), written)


def _label_path(path: str) -> str:
    """`hpcreader list` writes this line with no regard to links, so that meaning comes first."""
    return os.path.abspath(path) if os.path.exists(os.path.abspath(path)) else plain_path(path)
