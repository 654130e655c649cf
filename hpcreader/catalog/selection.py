"""Which samples a reader's roles have, and which records those need."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hpcreader.catalog.windows import Windows, joined_rows, select_windows
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.id_sets import IdRuns, places_in
from hpcreader.order import select

WITNESSES = 32


@dataclass(frozen=True)
class Selection:
    """A record is what the store holds: a row, a group, an image or a whole video.

    It goes by the id of the first sample that it serves. The records that are needed are numbered from 0, as slots.
    """

    roles: Mapping[str, np.ndarray | IdRuns | None]  # each role's ids, ascending; None for all
    records: np.ndarray | IdRuns | None  # ascending; None if every sample is one
    samples: int  # in the whole list
    record_of: np.ndarray | None = None  # for each sample, where several share a record
    windows: Windows | None = None

    @classmethod
    def of(cls, reader: Reader, catalog: Catalog) -> Self:
        if reader.sample == "window":
            windows = select_windows(reader, catalog)
            rows = joined_rows(list(windows.rows.values()))
            return cls(windows.anchors, None if len(rows) == len(catalog) else rows, len(catalog), None, windows)
        roles = select(reader, catalog)
        parts, record_of = [ids for ids in roles.values() if ids is not None], catalog.listing.first_use
        records = None if sum(map(len, parts)) in (0, len(catalog)) else np.sort(np.concatenate(parts))
        if record_of is not None:
            records = np.unique(record_of if records is None else record_of[records])
        return cls(roles, records, len(catalog), record_of)

    @property
    def count(self) -> int:
        """Of records."""
        return self.samples if self.records is None else len(self.records)

    @property
    def rows(self) -> Mapping[str, np.ndarray | IdRuns | None]:
        """The ids of all the data that each role sees, which for windows is more than their anchors."""
        return self.windows.rows if self.windows else self.roles

    def slots(self, ids: np.ndarray) -> np.ndarray:
        ids = ids if self.record_of is None else self.record_of[ids]
        return ids if self.records is None else self.records.searchsorted(ids)

    def record_ids(self, slots: range | np.ndarray) -> np.ndarray:
        places = np.arange(slots.start, slots.stop) if isinstance(slots, range) else slots
        return places if self.records is None else self.records[places]

    def witnesses(self) -> np.ndarray:
        """A few records that stand for all, whatever the job. Any number of them from the first is evenly spread."""
        turns = [int(f"{k:05b}"[::-1], 2) for k in range(WITNESSES)]
        slots = np.array(list(dict.fromkeys(turn * self.count // WITNESSES for turn in turns)))
        return slots if self.records is None else self.records[slots]

    def samples_of(self, record: int) -> np.ndarray:
        """The selected samples that a record serves."""
        if self.record_of is None:
            return np.array([record])
        records, ids = self._by_record
        return ids[slice(*np.searchsorted(records, [record, record + 1]))]

    def in_role(self, role: str, ids: np.ndarray) -> np.ndarray:
        """Whether that role sees each of these."""
        return places_in(self.rows[role], ids)[1]

    @cached_property
    def _by_record(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.record_of is not None
        ids = np.concatenate([np.arange(self.samples) if ids is None else ids for ids in self.roles.values()])
        ids = ids[np.argsort(self.record_of[ids], kind="stable")]
        return self.record_of[ids], ids
