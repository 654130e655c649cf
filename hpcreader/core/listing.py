"""A sample list as it was written, before any data file is opened."""

import os
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np

from hpcreader.core.strings import Strings


@dataclass(frozen=True)
class Members:
    """The sample names that a multi-sample list gives for each of its files."""

    names: Strings
    starts: np.ndarray  # int64: entry e has names[starts[e]:starts[e + 1]]
    included: np.ndarray  # int64: how many samples the list says each entry yields
    exclude: bool  # the names are those to leave out

    def of(self, entry: int) -> list[str]:
        return [self.names[i] for i in range(self.starts[entry], self.starts[entry + 1])]


@dataclass(frozen=True)
class ListedColumns:
    """What the fields that name a `column` get. Those that are not here read the entry's own file."""

    files: dict[str, Strings]  # by column, as the config has it: a further file for each entry
    valued: tuple[str, ...] = ()  # the fields whose columns hold numbers or classes
    values: dict[str, np.ndarray] = field(default_factory=dict)  # those of them that the list has: a row an entry
    classes: dict[str, list[str]] = field(default_factory=dict)
    joined: str | None = None  # the label file, if any of the columns are its
    name_column: int = 0  # of that file
    list_has_some: bool = False  # beside its names


@dataclass(frozen=True)
class Shards:
    """Where the samples lie in the archives that a list names."""

    starts: np.ndarray  # int64: entry e has the samples starts[e] to starts[e + 1]
    keys: Strings
    offsets: np.ndarray  # int64 (samples, fields): of each member's bytes in its archive
    sizes: np.ndarray
    lengths: np.ndarray  # int64: each archive's bytes
    labels: np.ndarray | None  # int64, one a sample


@dataclass(frozen=True)
class Listing:
    """Entries in file order. Each array has one item an entry."""

    origin: str  # the list's path, or the pattern that matched the files
    prefix: str  # the absolute folder that entries are relative to
    entries: Strings  # as written
    lines: np.ndarray  # uint32, from 1; 0 where there is no list file
    rooted: bool = False  # a leading "/" is still below the prefix, as in lists with a header
    sample: Literal["file", "group"] | None = None  # what the header says that a sample is
    label_file: str | None = None  # the header's label line, as an absolute path
    labels: np.ndarray | None = None  # int64, where the entries' own lines carry them
    members: Members | None = None
    first_frames: np.ndarray | None = None  # video, int64: `start` as written; -1 where the line has none
    first_use: np.ndarray | None = None  # video, int64: the first entry that names the same video
    annotations: Strings | None = None  # detection: each image's annotation file, as written
    classes: dict[str, int] | None = None  # detection: the label map
    own_prefix: str | None = None  # the header's prefix line, as an absolute path, even if `prefix` replaces it
    columns: ListedColumns | None = None
    archived: bool = False  # each entry is an archive of samples
    shards: Shards | None = None  # what those hold, once they are indexed

    def __len__(self) -> int:
        return len(self.entries)

    def with_own_arrays_of(self, entries: np.ndarray) -> Self:
        """A subclass cuts down what it adds to these entries."""
        return self

    def resolve(self, name: str) -> str:
        return os.path.join(self.prefix, name.lstrip("/") if self.rooted else name)

    def path(self, entry: int) -> str:
        return self.resolve(self.entries[entry])

    def where(self, entry: int) -> str:
        line = self.lines[entry]
        return f"{self.origin}:{line}" if line else self.origin
