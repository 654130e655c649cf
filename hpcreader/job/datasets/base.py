"""A data set owns a reader's catalog and what the store holds of it. Subclasses hold one kind of record each."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hpcreader.comm.shared_work import Task
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError
from hpcreader.core.fields import Field, Fields, Sample
from hpcreader.core.meter import Meter
from hpcreader.job.rank import Rank
from hpcreader.store.placement import Placement
from hpcreader.store.reading import Files
from hpcreader.transforms import Pipeline, Plan

LABEL = Field(np.dtype(np.int64), ())
SMALL_CHUNK = 64 * 2**20  # bytes; a few more of these on one node than on another do no harm

#: The i-th sample asked for, and how many of its role's transform steps it has had already.
Samples = Callable[[int], tuple[Sample, int]]
#: How many rows from its top the transforms will read of the i-th sample, given its height and width.
RowsRead = Callable[[int, int, int], int]


def all_rows(index: int, height: int, width: int) -> int:
    return height


@dataclass(frozen=True)
class Selection:
    roles: dict[str, np.ndarray | None]  # each role's ids; None for all
    records: np.ndarray | None  # the ids that stand for the records which those need, ascending; None for all

    @classmethod
    def of(cls, catalog: Catalog, roles: dict[str, np.ndarray | None]) -> "Selection":
        parts, first_use = [ids for ids in roles.values() if ids is not None], catalog.listing.first_use
        records = None if sum(map(len, parts)) in (0, len(catalog)) else np.sort(np.concatenate(parts))
        if first_use is not None:
            records = np.unique(first_use if records is None else first_use[records])
        return cls(roles, records)


class Dataset(ABC):
    """Until it is preloaded it holds nothing, and reads whatever is asked of it from the files."""

    placement: Placement
    source: Any

    def __init__(self, reader: Reader, catalog: Catalog, selection: Selection, rank: Rank) -> None:
        self.reader, self.catalog, self.selection, self.rank = reader, catalog, selection, rank
        self.fields = catalog.fields  # preload may make them more exact
        self.files = Files(catalog, rank.number, reader.max_bad_samples)
        self.count = len(catalog) if selection.records is None else len(selection.records)
        self.sample_size = 0  # in bytes, on average; known after preload
        self.pipelines = pipelines(reader, selection.roles)
        self.plans = [self.bind(pipeline) for pipeline in self.pipelines.values()]  # so faults show before preload

    def bind(self, pipeline: Pipeline) -> Plan:
        labels: Fields = {} if self.catalog.labels is None else {"label": LABEL}
        return pipeline.bind(self.fields | labels)

    def slots(self, ids: np.ndarray) -> np.ndarray:
        """The store's number for each sample's record."""
        first_use, records = self.catalog.listing.first_use, self.selection.records
        ids = ids if first_use is None else first_use[ids]
        return ids if records is None else np.searchsorted(records, ids)

    def record_ids(self, slots: range) -> np.ndarray:
        records = self.selection.records
        return np.arange(slots.start, slots.stop) if records is None else records[slots.start : slots.stop]

    def place(self, replicated: bool) -> None:
        """Deal the records to ranks evenly, in extents that cut few chunks: none, if the chunks are small."""
        cluster = self.rank.cluster
        share = -(-self.count // cluster.size)
        grain = min(self.catalog.grain, share)
        rounds = -(-share // max(self.longest_extent(), grain))
        unit = grain if grain * self.record_size() <= SMALL_CHUNK else 1
        extent = -(-share // (rounds * unit)) * unit
        self.placement = Placement(self.count, extent, cluster.node_of, cluster.rank, replicated)

    def note_files(self, ids: np.ndarray) -> None:
        """These records will be read again, so remember what their files are like now."""
        for span, entry, _ in self.files.runs(ids):
            self.files.attempt(self.rank.meter, "read", ids[span], partial(self.files.check_unchanged, entry))

    def samples_at_once(self) -> int:
        """How many to ask of `samples`, which may hold them all, however little of each the transforms keep."""
        return sys.maxsize

    @abstractmethod
    def longest_extent(self) -> int:
        """How many records make a long read."""

    @abstractmethod
    def record_size(self) -> int:
        """The bytes that the most compact form of a record takes, as far as is known."""

    @abstractmethod
    def tasks(self) -> Iterable[Task]:
        """This rank's part of the preload."""

    @abstractmethod
    def settle(self) -> None:
        """After the preload. Collective."""

    @abstractmethod
    def samples(
        self, ids: np.ndarray, clip_draws: np.ndarray | None, meter: Meter, rows_read: RowsRead = all_rows
    ) -> Samples:
        """Samples that this node owns, to be taken one at a time on any thread."""

    @abstractmethod
    def usage(self) -> dict[str, Any]:
        """Where this node's records are: counts `in_memory` and `spilled`, bytes `memory` and `spill`, and `hold`."""

    @abstractmethod
    def close(self) -> None:
        """Let go of memory and files."""


def pipelines(reader: Reader, roles: Iterable[str]) -> dict[str, Pipeline]:
    main = Pipeline(reader.transforms)
    if reader.validation_transforms is not None:
        held_out = Pipeline(reader.validation_transforms)
    elif main.random and set(roles) != {reader.role}:
        raise ConfigError(
            f"{reader.where}: the transforms are random, so the validation split cannot inherit them: "
            'give "validation_transforms" ([] for none)'
        )
    else:
        held_out = main
    return {role: main if role == reader.role else held_out for role in roles}
