"""What a format must provide. Sources are called from several threads at once.

A source raises `DamagedSample` for bad content, lets `OSError` through for a failed read, and raises `DataError` or
`ConfigError` for the rest. Its caller adds the list line, the file, the sample and the rank to the message.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np

from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.columns import Views
from hpcreader.core.fields import Fields, Outputs, Sample
from hpcreader.core.listing import Listing
from hpcreader.core.stamps import FirstStamps

T = TypeVar("T")


@dataclass(frozen=True)
class Contents:
    """What one entry's file holds."""

    count: int
    fields: Fields  # may be empty if the count is 0
    groups: list[str] | None = None  # its samples' names, where a sample is a group
    grain: int = 1  # rows that are compressed together, and so best read by one rank
    exact: bool = True  # False if `fields` comes from only some of its samples
    times: np.ndarray | None = None  # these four are as in `Catalog`
    calendar: str | None = None
    sequence: int | None = None
    per_sequence: tuple[str, ...] = ()


class Ranks(Protocol):
    """What a source may ask of the job during its preload. `gather` and `share_out` are collective."""

    def needs(self, entry: int) -> bool:
        """Whether any of the entry's samples is selected."""

    def gather(self, value: T) -> list[T]: ...

    def share_out(self, reads: Sequence[tuple[int, Callable[[], T]]]) -> list[T]:
        """Make each read, of the entry beside it, on one rank. Every rank gets all the results."""


class Source:
    """Making one opens no data file."""

    def __init__(self, reader: Reader, listing: Listing) -> None:
        self.reader = reader
        self.listing = listing

    @cached_property
    def stamps(self) -> FirstStamps:
        return FirstStamps(len(self.listing))

    def cut(self, records: dict[str, Views], ids: np.ndarray, draws: np.ndarray | None) -> dict[str, Views]:
        """Each sample's part of its record. `draws`, in [0, 1), place random clips; None takes the middle."""
        return records

    def preload(self, read: Callable[[], None], ranks: Ranks) -> bool:
        """Collective. Call `read`, this rank's part. False means that damage showed too late, so all is read again."""
        read()
        return True

    def close(self) -> None:
        """Let go of open files. A later call opens them again."""


class ArraySource(Source, ABC):
    """Files of arrays, read many samples at a time."""

    @property
    def rows_at_once(self) -> int:
        """How many rows it reads side by side, however slow each is."""
        return 1

    @abstractmethod
    def index(self, entry: int) -> Contents:
        """Look at the file's metadata alone."""

    @abstractmethod
    def read(self, catalog: Catalog, entry: int, rows: np.ndarray, out: Outputs) -> None:
        """Put these samples of the entry (int64, ascending, distinct) in `out`, with the catalog's types.

        A fixed field's column is a C-contiguous array to fill; a ragged one's is a list to append each sample's array
        to, or else one `Ragged` with them all. Raises `WiderFields` if a sample does not fit an inexact catalog.
        """

    def read_runs(self, catalog: Catalog, entry: int, firsts: np.ndarray, out: Mapping[str, np.ndarray]) -> bool:
        """Fill each (runs, rows, ...) with the rows from these on, if that is quicker than naming every row."""
        return False

    def read_part(
        self, catalog: Catalog, entry: int, row: int, boxes: Mapping[str, tuple[slice, ...]]
    ) -> Sample | None:
        """Every field of one sample, or of those with a box only that; None if reading it whole is as quick."""
        return None


class MediaSource(Source, ABC):
    """Files that are decoded one at a time. Each entry is one sample; a video can serve several entries."""

    #: What `cut` returns, with `None` for every length that only the files can tell.
    fields: Fields
    #: Every array of the encoded form, as it stands once `decode` has run on it.
    encoded_fields: Fields

    #: The encoded array that another JPEG decoder could turn into the whole sample, if there is one.
    jpeg_array: str | None = None

    def suits_any_decoder(self, as_loaded: Sample, encoded: Sample) -> bool:
        """Whether `jpeg_array` is a JPEG that `decode` found sound and ordinary."""
        return False

    def expect(self, entries: np.ndarray) -> None:
        """Each of these will soon be loaded once, so those that share a file may be read together. It does no I/O."""

    @abstractmethod
    def load(self, entry: int) -> Sample:
        """All the I/O: the entry's files, still encoded."""

    @abstractmethod
    def decode(self, encoded: Sample) -> Sample:
        """The whole image or video. It may add arrays to `encoded` that make a later `extract` quicker."""

    def extract(self, encoded: Sample, entry: int, draw: float | None, rows: int | None = None) -> Sample:
        """The same bytes as decoding and cutting, of which only so many rows of pixels from the top will be read."""
        return self.decode(encoded)
