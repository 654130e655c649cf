"""Which samples a reader's roles have, and which records those need."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hpcreader.core.catalog import Catalog

WITNESSES = 32


@dataclass(frozen=True)
class Selection:
    """A record is what the store holds: a row, a group, an image or a whole video.

    It goes by the id of the first sample that it serves. The records that are needed are numbered from 0, as slots.
    """

    roles: dict[str, np.ndarray | None]  # each role's ids, ascending; None for all
    records: np.ndarray | None  # ascending; None if every sample is one
    samples: int  # in the whole list
    record_of: np.ndarray | None = None  # for each sample, where several share a record

    @classmethod
    def of(cls, catalog: Catalog, roles: dict[str, np.ndarray | None]) -> Self:
        parts, record_of = [ids for ids in roles.values() if ids is not None], catalog.listing.first_use
        records = None if sum(map(len, parts)) in (0, len(catalog)) else np.sort(np.concatenate(parts))
        if record_of is not None:
            records = np.unique(record_of if records is None else record_of[records])
        return cls(roles, records, len(catalog), record_of)

    @property
    def count(self) -> int:
        """Of records."""
        return self.samples if self.records is None else len(self.records)

    def slots(self, ids: np.ndarray) -> np.ndarray:
        ids = ids if self.record_of is None else self.record_of[ids]
        return ids if self.records is None else np.searchsorted(self.records, ids)

    def record_ids(self, slots: range) -> np.ndarray:
        return np.arange(slots.start, slots.stop) if self.records is None else self.records[slots.start : slots.stop]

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
        """Whether each of these samples is that role's."""
        chosen = self.roles[role]
        return np.ones(len(ids), bool) if chosen is None else chosen.take(chosen.searchsorted(ids), mode="clip") == ids

    @cached_property
    def _by_record(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.record_of is not None
        ids = np.concatenate([np.arange(self.samples) if ids is None else ids for ids in self.roles.values()])
        ids = ids[np.argsort(self.record_of[ids], kind="stable")]
        return self.record_of[ids], ids
