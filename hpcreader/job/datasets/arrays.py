"""Data sets of arrays: in a table if every field's shape is fixed, else in a heap."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hpcreader.comm.shared_work import Task
from hpcreader.config.model import Reader
from hpcreader.core.buffers import BufferPool, scratch_rows, spans
from hpcreader.core.catalog import Catalog
from hpcreader.core.fields import Columns, Sample, row_sizes
from hpcreader.core.meter import Meter
from hpcreader.formats import ArraySource
from hpcreader.job.datasets.base import Dataset, RowsRead, Samples, Selection, all_rows
from hpcreader.job.datasets.heaped import HeapedDataset, size_of
from hpcreader.job.rank import Rank
from hpcreader.store.budget import MemoryBudget
from hpcreader.store.bundle import Bundle
from hpcreader.store.reading import SLOW_SAMPLES_AT_ONCE
from hpcreader.store.table import Table

EXTENT_BYTES = 32 * 2**20  # several Lustre stripes, and little enough to share out evenly
READ_GROWTH = 8  # from one read of ragged rows to the next


class ArrayDataset(Dataset):
    def __init__(self, reader: Reader, catalog: Catalog, selection: Selection, rank: Rank, source: ArraySource) -> None:
        super().__init__(reader, catalog, selection, rank)
        self.source = source
        self._scratch = BufferPool()

    def samples_at_once(self) -> int:
        return max(self.rank.workers.count + 1, scratch_rows(self.record_size()))

    def close(self) -> None:
        self.source.close()
        self._scratch.clear()

    def _end_preload(self) -> None:
        """Its files and its large scratch blocks are of no more use."""
        self.source.close()
        self._scratch = BufferPool()

    def _read(self, ids: np.ndarray, meter: Meter) -> Columns:
        """Ascending, distinct samples from their files."""
        columns = Bundle.empty(self.fields, len(ids), self._scratch).columns
        columns = {name: columns.get(name, [None] * len(ids)) for name in self.fields}
        self.files.read_arrays(self.source, ids, columns, meter)
        return columns

    def _read_again(self, ids: np.ndarray, meter: Meter) -> tuple[Columns, np.ndarray]:
        """Any samples, read in file order, and which row of the columns each one is."""
        distinct, places = np.unique(ids, return_inverse=True)
        meter.counts["read_again"] += len(distinct)
        return self._read(distinct, meter), places


class TableDataset(ArrayDataset):
    table: Table | None = None

    def record_size(self) -> int:
        return max(1, sum(row_sizes(self.fields).values()))

    def longest_extent(self) -> int:
        return max(1, EXTENT_BYTES // self.record_size())

    def allocate(self, space: MemoryBudget) -> None:
        self.table = Table(self.fields, self.placement, self.rank.cluster, space)

    def tasks(self) -> Iterator[Task]:
        return (partial(self._load, extent) for extent in self.placement.mine())

    def settle(self) -> None:
        assert self.table
        self.sample_size = self.record_size()
        if self.placement.replicated:
            self.table.replicate(self.rank.cluster)
        self._end_preload()

    def gather(self, ids: np.ndarray, bundle: Bundle, rows: np.ndarray | None, meter: Meter) -> None:
        """Fill these rows (None: all) with no Python for each sample in memory."""
        if self.table:
            missing = self.table.gather(self.slots(ids), bundle, rows, meter, self.rank.workers)
        else:
            missing = np.arange(len(ids))
        if len(missing):
            columns, places = self._read_again(ids[missing], meter)
            with meter.stage("copy"):
                ordered: Columns = {name: np.asarray(column)[places] for name, column in columns.items()}
                bundle.scatter(missing if rows is None else rows[missing], ordered)

    def samples(
        self, ids: np.ndarray, clip_draws: np.ndarray | None, meter: Meter, rows_read: RowsRead = all_rows
    ) -> Samples:
        bundle = Bundle.empty(self.fields, len(ids), self._scratch)
        self.gather(ids, bundle, None, meter)
        return lambda index: (_row(bundle.columns, index), 0)

    def usage(self) -> dict[str, Any]:
        assert self.table
        in_memory, spilled, size = self.table.in_memory, self.table.spilled(), self.record_size()
        return {"in_memory": in_memory, "spilled": spilled, "memory": in_memory * size, "spill": spilled * size}

    def close(self) -> None:
        self.table = None
        super().close()

    def _load(self, extent: range) -> int:
        assert self.table
        meter = self.rank.meter

        def read(slots: range, out: Columns) -> None:
            self.files.read_arrays(self.source, self.record_ids(slots), out, meter)

        not_held = self.record_ids(self.table.load(extent, read))
        if len(not_held):
            # What is skipped, and every field's type, must be known before the first batch.
            if self.files.max_bad_samples or not self.catalog.exact:
                for span in spans(len(not_held), scratch_rows(self.record_size())):
                    self._read(not_held[span], meter)
            self.note_files(not_held)
        return len(extent)


@dataclass
class ReadSize:
    """How many of an entry's rows to read at once. Sizes show only on reading, so it starts small."""

    entry: int
    rows: int = 1


class RaggedDataset(ArrayDataset, HeapedDataset):
    def record_size(self) -> int:
        return self.sample_size or sum(row_sizes(self.fields).values())

    def tasks(self) -> Iterator[Task]:
        size = ReadSize(-1)
        for extent in self.placement.mine():
            ids = self.record_ids(extent)
            for span, entry, _ in self.files.runs(ids, max(SLOW_SAMPLES_AT_ONCE, self.catalog.grain)):
                size = size if size.entry == entry else ReadSize(entry)
                yield partial(self._load, extent[span], ids[span], size)

    def settle(self) -> None:
        super().settle()
        self._end_preload()

    def samples(
        self, ids: np.ndarray, clip_draws: np.ndarray | None, meter: Meter, rows_read: RowsRead = all_rows
    ) -> Samples:
        held = [self.held(found, meter) for found in self.find(ids)]
        missing = [index for index, record in enumerate(held) if record is None]
        if missing:
            columns, places = self._read_again(ids[missing], meter)
            for index, place in zip(missing, places.tolist(), strict=True):
                held[index] = _row(columns, place), 0
        return held.__getitem__  # type: ignore[return-value]

    def close(self) -> None:
        self.heap = None
        super().close()

    def _load(self, slots: range, ids: np.ndarray, size: ReadSize) -> int:
        done = 0
        while done < len(ids):
            span = slice(done, done + size.rows)
            largest = self._load_rows(slots[span], ids[span])
            done, size.rows = span.stop, min(READ_GROWTH * size.rows, scratch_rows(largest))
        return len(slots)

    def _load_rows(self, slots: range, ids: np.ndarray) -> int:
        """Returns the bytes of the largest."""
        columns, largest = self._read(ids, self.rank.meter), 0
        for row, (slot, sample_id) in enumerate(zip(slots, ids.tolist(), strict=True)):
            if sample_id not in self.files.skipped:
                sample = _row(columns, row)
                self.saw(sample)
                self.hold(slot, sample_id, sample)
                largest = max(largest, size_of(sample))
        return largest


def _row(columns: Columns, row: int) -> Sample:
    return {name: column[row] if isinstance(column, list) else column[row, ...] for name, column in columns.items()}
