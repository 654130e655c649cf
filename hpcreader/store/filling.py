"""One rank's part of the preload of one store: a filler for each way of holding records."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from hpcreader.comm.shared_work import Progress, Task, work_together
from hpcreader.core.buffers import BufferPool, scratch_rows, spans
from hpcreader.core.columns import Views
from hpcreader.core.errors import UnsuitableSample
from hpcreader.core.fields import Fields, WiderFields
from hpcreader.core.meter import Meter
from hpcreader.formats import ArraySource
from hpcreader.kernels.plan import ColumnPlan
from hpcreader.store.arena import Arenas
from hpcreader.store.budget import MemoryBudget
from hpcreader.store.heap import Heap
from hpcreader.store.placement import Placement
from hpcreader.store.reading import SLOW_SAMPLES_AT_ONCE
from hpcreader.store.store import Store
from hpcreader.store.table import Table

EXTENT_BYTES = 32 * 2**20  # several Lustre stripes, and little enough to share out evenly
SMALL_CHUNK = 64 * 2**20  # bytes; a few more of these on one node than on another do no harm
EXTENTS_A_RANK = 8  # at least, where sizes vary, so that runs of large records are shared out
TINY_RECORD = 32  # bytes
LONGEST_EXTENT = 2048
MOST_ROWS = 2**20  # of an extent of tokens, whose ids are larger than their values
READ_GROWTH = 8  # from one read of ragged rows to the next


class Filler(ABC):
    def __init__(self, store: Store, meter: Meter) -> None:
        self.store, self.meter, self.files, self.cluster = store, meter, store.files, store.cluster
        self.selection = store.selection

    def place(self, replicated: bool, longest: int | None = None) -> None:
        """Deal the records to ranks evenly, in extents that cut few chunks: none, if the chunks are small."""
        store, cluster, count = self.store, self.cluster, self.selection.count
        share = -(-count // cluster.size)
        grain = min(store.catalog.grain, share)
        rounds = -(-share // max(longest or self.longest_extent(), grain))
        unit = grain if grain * store.record_size <= SMALL_CHUNK else 1
        extent = -(-share // (rounds * unit)) * unit
        store.placement = Placement(count, extent, cluster.node_of, cluster.rank, replicated)

    def probe(self) -> None:  # noqa: B027
        """Learn what is needed to plan the memory. Collective."""

    def estimate(self) -> None:
        """Estimate the records' sizes without a preload. Collective."""
        self.probe()

    def settle(self) -> None:
        """After the preload. Collective."""
        self.store.source.close()
        self.store.scratch = BufferPool()  # its large blocks are of no more use

    @abstractmethod
    def longest_extent(self) -> int:
        """How many records make a long read."""

    @abstractmethod
    def tasks(self) -> Iterator[Task]: ...

    @abstractmethod
    def load(self, slots: np.ndarray) -> None:
        """In place of the tasks, where each of these ascending slots is a file."""

    def files_at_once(self) -> int:
        """How many to give to `load`."""
        return min(SLOW_SAMPLES_AT_ONCE // 16, scratch_rows(self.store.record_size))


class TableFiller(Filler):
    """Arrays of fixed shapes are read straight to their place."""

    def longest_extent(self) -> int:
        return max(1, min(MOST_ROWS, EXTENT_BYTES // self.store.record_size))

    def allocate(self, budget: MemoryBudget) -> None:
        self.store.layout = self._table = Table(self.store.fields, self.store.placement, self.cluster, budget)

    def tasks(self) -> Iterator[Task]:
        return (partial(self._load, extent) for extent in self.store.placement.mine())

    def load(self, slots: np.ndarray) -> None:
        for slot in slots.tolist():
            self._load(range(slot, slot + 1))

    def settle(self) -> None:
        if self.store.placement.replicated:
            self._table.replicate(self.cluster)
        super().settle()

    def _load(self, extent: range) -> int:
        store, source = self.store, self.store.source
        assert isinstance(source, ArraySource)

        def read(slots: range, out: dict) -> None:
            if not (run := self._run_of(slots)) or not self.files.read_run(source, run, out, self.meter):
                self.files.read_arrays(source, self.selection.record_ids(slots), out, self.meter)

        not_held = self._table.load(extent, read)
        # What is skipped, and every field's type, must be known before the first batch.
        if self.files.max_bad_samples or not store.catalog.exact:
            for span in spans(len(not_held), scratch_rows(store.record_size)):
                store.read(self.selection.record_ids(not_held[span]), self.meter)
        self.files.note(self.selection.record_ids(not_held[:1] if self._run_of(not_held) else not_held), self.meter)
        return len(extent)

    def _run_of(self, slots: range) -> range | None:
        """Their ids, if those follow each other in one file and the records are so small that an id for each costs."""
        if not slots or self.store.record_size > TINY_RECORD:
            return None
        ends = self.selection.record_ids(np.array([slots[0], slots[-1]]))
        first, last = self.store.catalog.locate(ends)[0]
        return range(ends[0], ends[1] + 1) if first == last and ends[1] - ends[0] + 1 == len(slots) else None


class HeapFiller(Filler):
    """Every record is read, held or not, so that shapes and damage are known before the first batch."""

    def __init__(self, store: Store, meter: Meter) -> None:
        super().__init__(store, meter)
        self._heaps: list[Heap] = []
        self._seen = self._seen_bytes = 0
        self._lock = threading.Lock()

    def longest_extent(self) -> int:
        return min(LONGEST_EXTENT, max(1, self.selection.count // (EXTENTS_A_RANK * self.cluster.size)))

    @abstractmethod
    def allocate(self, arenas: Arenas, hold: str) -> None: ...

    def settle(self) -> None:
        self._average()
        for heap in self._heaps:
            heap.pool = BufferPool()
            if self.store.placement.replicated:
                heap.replicate(self.cluster)
        super().settle()

    def _heap(self, fields: Fields, arenas: Arenas) -> Heap:
        self._heaps.append(Heap(fields, self.store.placement, self.cluster, arenas))
        return self._heaps[-1]

    def _probe_with(self, measure: Callable[[int], int]) -> None:
        """Call `measure(record)` for a few records, each on the rank that reads it. Collective."""
        records = np.sort(self.selection.witnesses())
        mine = self.store.placement.readers(self.selection.slots(records)) == self.cluster.rank
        tasks = (partial(measure, record) for record in records[mine].tolist())
        progress = Progress(f"sizing {self.store.reader.role}", len(records), "records")
        work_together(self.cluster, tasks, self.store.workers.count + 1, progress)

    def _count(self, samples: Mapping[str, Views]) -> np.ndarray:
        """Add the samples to the average size, and give each one's."""
        sizes = sum(np.broadcast_to(views.sizes(), len(views)) for views in samples.values()) + np.zeros(1, np.int64)
        with self._lock:
            self._seen, self._seen_bytes = self._seen + len(sizes), self._seen_bytes + int(sizes.sum())
        return sizes

    def _average(self) -> None:
        seen, size = self.cluster.total(self._seen, self._seen_bytes)
        self.store.sample_size = int(size / max(1, seen))

    def _check_shapes(self, ids: np.ndarray, shapes: Mapping[str, np.ndarray]) -> None:
        """A sample that does not suit its transforms, such as one too small for a crop, is a fault before training."""
        for role, bound in self.store.bound.items():
            rows = np.flatnonzero(self.selection.in_role(role, ids)) if bound.owner_steps else ids[:0]
            while len(rows):
                draws = [np.zeros((len(rows), count)) for count in bound.draw_counts]
                try:
                    bound.boxes_read({name: each[rows] for name, each in shapes.items()}, draws)
                    break
                except UnsuitableSample as error:
                    self.files.skip(ids.item(rows[error.index]), self.files.explain(error, ids[rows]))
                    rows = np.delete(rows, error.index)


@dataclass
class ReadSize:
    """How many of an entry's rows to read at once. Sizes show only on reading, so it starts small."""

    entry: int
    rows: int = 1


class RaggedFiller(HeapFiller):
    def estimate(self) -> None:
        """A whole preload does without, since it would read those records twice."""

        def measure(record: int) -> int:
            with suppress(WiderFields):
                if views := self.store.read(np.array([record]), self.meter)[1]:
                    self._count(views)
            return 1

        self._probe_with(measure)
        self._average()

    def allocate(self, arenas: Arenas, hold: str) -> None:
        self.store.layout = self._heap(self.store.fields, arenas)

    def tasks(self) -> Iterator[Task]:
        size = ReadSize(-1)
        for extent in self.store.placement.mine():
            ids = self.selection.record_ids(extent)
            for span, entry, _ in self.files.runs(ids, max(SLOW_SAMPLES_AT_ONCE, self.store.catalog.grain)):
                size = size if size.entry == entry else ReadSize(entry)
                yield partial(self._load, np.asarray(extent[span]), ids[span], size)

    def load(self, slots: np.ndarray) -> None:
        self._load_rows(slots, self.selection.record_ids(slots))

    def files_at_once(self) -> int:
        return 1

    def _load(self, slots: np.ndarray, ids: np.ndarray, size: ReadSize) -> int:
        done = 0
        while done < len(ids):
            span = slice(done, done + size.rows)
            largest = self._load_rows(slots[span], ids[span])
            done, size.rows = span.stop, min(READ_GROWTH * size.rows, scratch_rows(largest))
        return len(slots)

    def _load_rows(self, slots: np.ndarray, ids: np.ndarray) -> int:
        """Returns the bytes of the largest."""
        sound, records = self.store.read(ids, self.meter)
        if not records:
            return 0
        plans = {name: ColumnPlan(views) for name, views in records.items()}
        self._check_shapes(ids[sound], {name: plan.shapes() for name, plan in plans.items()})
        self.files.note(ids[sound[self._heaps[0].put(slots[sound], plans) :]], self.meter)
        return int(self._count(records).max())
