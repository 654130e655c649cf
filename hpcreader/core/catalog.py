"""Every sample of a list: its id, name, label and place."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from hpcreader.core.fields import Fields
from hpcreader.core.listing import Listing
from hpcreader.core.strings import Strings


@dataclass(frozen=True)
class Catalog:
    """A listing plus what its files hold. A sample's id is its place here."""

    listing: Listing
    fields: Fields  # as the source delivers them; a label file's labels are not among them
    starts: np.ndarray | None = None  # int64: entry e holds ids starts[e] to starts[e + 1]; None if one each
    groups: Strings | None = None  # each sample's group, where a sample is a group
    labels: np.ndarray | None = None  # int64, one a sample
    grain: int = 1  # the most rows that one compressed chunk holds
    exact: bool = True  # False if `fields` comes from only some samples
    values: dict[str, np.ndarray] = field(default_factory=dict)  # other fields that the list gives: a row a sample
    classes: dict[str, list[str]] = field(default_factory=dict)  # the words that those of `kind: class` number
    times: np.ndarray | None = None  # of each row, if a window names them: datetime64[us], or else float64
    calendar: str = "standard"  # of those times
    sequences: np.ndarray | None = None  # under `axis: 1`, the rows that each trajectory of each entry has
    per_sequence: tuple[str, ...] = ()  # there, the fields that have no time axis, and so are not among `fields`

    @classmethod
    def of(cls, listing: Listing, fields: Fields) -> Self:
        """Where the listing tells the samples: each entry is one, or a shard of them."""
        shards = listing.shards
        return cls(listing, fields, shards.starts, shards.keys) if shards else cls(listing, fields)

    def __len__(self) -> int:
        return len(self.listing) if self.starts is None else int(self.starts[-1])

    def locate(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The entry of each sample, and its row within that entry."""
        if self.starts is None:
            return ids, np.zeros_like(ids)
        entries = np.searchsorted(self.starts, ids, side="right") - 1
        return entries, ids - self.starts[entries]

    def names(self, ids: np.ndarray) -> list[str]:
        entries, rows = self.locate(ids)
        return [self._name(*place) for place in zip(ids.tolist(), entries.tolist(), rows.tolist(), strict=True)]

    def _name(self, sample: int, entry: int, row: int) -> str:
        name, frames = self.listing.entries[entry], self.listing.first_frames
        if self.groups is not None:
            return f"{name}:{self.groups[sample]}"
        if self.starts is not None:
            return f"{name}:{row}"
        return name if frames is None or frames[entry] < 0 else f"{name}:{frames[entry]}"
