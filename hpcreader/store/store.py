"""One reader's records, wherever each of them is: in memory, in spill, held encoded, or only in its file."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from hpcreader.catalog.selection import Selection
from hpcreader.comm import Cluster
from hpcreader.config.model import Reader
from hpcreader.core.buffers import BufferPool, scratch_rows, spans
from hpcreader.core.catalog import Catalog
from hpcreader.core.columns import Views
from hpcreader.core.fields import Field, Fields, WiderFields, row_sizes, union
from hpcreader.core.meter import Meter
from hpcreader.core.workers import Workers
from hpcreader.formats import ArraySource, MediaSource
from hpcreader.store.boxes import read_boxes
from hpcreader.store.decoder import Decoder
from hpcreader.store.heap import Heap
from hpcreader.store.layout import MEMORY, NOT_HELD, SPILL, Layout
from hpcreader.store.placement import Placement
from hpcreader.store.reading import RecordReader
from hpcreader.transforms import BoundPipeline

LARGE = 2**20  # bytes of a record, from which it may pay to read only a part
DECODED_A_THREAD = 8  # samples at once, at least, so that threads seldom wait for the last one

#: For some rows of the samples asked for, and their arrays' shapes, the part of each array that will be read.
BoxesRead = Callable[[np.ndarray, Mapping[str, np.ndarray]], dict[str, np.ndarray]]


class Found(NamedTuple):
    rows: np.ndarray | None  # among the samples asked for; None for all
    views: dict[str, Views]
    steps_done: int  # of their transforms


class Filling(Protocol):
    def wait_for(self, slots: np.ndarray, meter: Meter) -> None:
        """Return once each of these records is held, or else may as well be read from its file."""


class Store:
    """Until it is preloaded it holds nothing, and reads whatever is asked of it from the files."""

    placement: Placement

    def __init__(
        self,
        reader: Reader,
        catalog: Catalog,
        selection: Selection,
        source: ArraySource | MediaSource,
        cluster: Cluster,
        workers: Workers,
    ) -> None:
        self.reader, self.catalog, self.selection, self.source = reader, catalog, selection, source
        self.cluster, self.workers = cluster, workers
        self.files = RecordReader(
            catalog, source.stamps, cluster.rank if cluster.size > 1 else None, reader.max_bad_samples
        )
        #: The fields that the list gives, with a row for each id.
        self.listed = catalog.values | ({} if catalog.labels is None else {"label": catalog.labels})
        self._bind: Callable[[], dict[str, BoundPipeline]] = dict
        self.reset()

    def expect(self, bind: Callable[[], dict[str, BoundPipeline]]) -> None:
        """`bind` gives each role's transforms, so that the preload can try them and do the steps that never change."""
        self._bind = bind
        self.reset()

    def reset(self, wider: Fields | None = None) -> None:
        """Hold nothing. A sample was found that needs `wider` fields than indexing had seen."""
        if wider:
            self.catalog = self.files.catalog = replace(self.catalog, fields=union(self.catalog.fields, wider))
        self.files.skipped, self.files.preloaded = {}, False
        self.fields = self.catalog.fields  # the preload may find some of their lengths to be fixed
        self.bound = self._bind()
        self.layout: Layout | None = None  # of the records that are ready to use
        self.filling: Filling | None = None  # while a preload goes on in the background
        self._usage: dict[str, Any] | None = None  # once it no longer changes
        self.decoder = None
        if isinstance(self.source, MediaSource):
            self.decoder = Decoder(self.source, self.files, self.selection, self.bound)
        self.sample_size = sum(row_sizes(self.fields).values())  # in bytes; on average, once some have been read
        self.digests: dict[int, str] = {}  # of those files of images or videos that this rank took as witnesses
        self.scratch = BufferPool()

    @property
    def record_size(self) -> int:
        """The bytes that the most compact form of a record takes, as far as is known."""
        return max(1, self.decoder.compact_size if self.decoder else self.sample_size)

    @property
    def record_fields(self) -> Fields:
        return self.fields | {name: Field(column.dtype, column.shape[1:]) for name, column in self.listed.items()}

    def batches_would_differ(self, other: Fields) -> bool:
        """Whether batches would have other types if its fields were those."""
        ours, self.fields = self.fields, other
        theirs, self.fields = self._bind(), ours
        return any(bound.sent != theirs[role].sent for role, bound in self._bind().items())

    def owners(self, ids: np.ndarray) -> np.ndarray:
        """The node of each sample."""
        return self.placement.owners(self.selection.slots(ids))

    def find(
        self,
        ids: np.ndarray,
        clip_draws: np.ndarray | None,
        boxes_read: BoxesRead | None,
        meter: Meter,
        use_store: bool = True,
    ) -> Iterator[Found | None]:
        """Of this node's samples, first those that are ready in memory, or None. Then the rest, a few at a time.

        Without `use_store` they may be any node's, and all come from their files.
        """
        slots, filling = self.selection.slots(ids), self.filling
        if filling and use_store:
            yield None
            filling.wait_for(slots, meter)
        places = self.layout.places(slots) if self.layout and use_store else np.full(len(ids), NOT_HELD)

        def cut(rows: np.ndarray | None, records: dict[str, Views]) -> Found:
            chosen = slice(None) if rows is None else rows
            views = self.source.cut(records, ids[chosen], None if clip_draws is None else clip_draws[chosen])
            return Found(rows, views, self.decoder.baked_steps if self.decoder else 0)

        if places is None:
            yield cut(None, self.layout.views(slots))  # type: ignore[union-attr]
            return
        ready, spilled, others = (np.flatnonzero(places == place) for place in (MEMORY, SPILL, NOT_HELD))
        yield cut(ready, self.layout.views(slots[ready])) if self.layout and len(ready) else None
        for rows in self._few_at_a_time(spilled, self.decoder.decoded_size if self.decoder else self.sample_size):
            with meter.stage("spill", lambda: "reading the spill file"):
                records = self.layout.from_spill(slots[rows], self.workers)  # type: ignore[union-attr]
            yield cut(rows, records)
        for rows in self._few_at_a_time(others, self.sample_size):
            if self.decoder:
                draws = None if clip_draws is None else clip_draws[rows]
                boxes = boxes_read and partial(boxes_read, rows)
                yield Found(rows, self.decoder.samples(ids[rows], draws, boxes, self.workers, meter, use_store), 0)
            elif boxes_read and (parts := self._read_parts(ids[rows], partial(boxes_read, rows), meter, use_store)):
                meter.counts["read_again"] += len(rows)
                yield Found(rows, parts, 0)
            else:
                distinct, order = np.unique(ids[rows], return_inverse=True)  # in the order of the files
                meter.counts["read_again"] += len(distinct)
                yield cut(
                    rows,
                    {name: views.take(order) for name, views in self.read(distinct, meter, shared=True)[1].items()},
                )

    def read(self, ids: np.ndarray, meter: Meter, shared: bool = False) -> tuple[np.ndarray, dict[str, Views]]:
        """Ascending, distinct records of arrays from their files: the indices of the sound ones, and their views.

        If the work is `shared`, each thread reads a part.
        """
        source = self.source
        assert isinstance(source, ArraySource)
        columns: dict[str, Any] = {
            name: self.scratch.empty((len(ids), *field.shape), field.dtype) if field.fixed else []  # type: ignore[arg-type]
            for name, field in self.fields.items()
        }
        threads = (
            min(self.workers.count + 1, len(ids) * self.sample_size * self.catalog.grain // LARGE) if shared else 1
        )
        parts = list(spans(len(ids), max(1, -(-len(ids) // max(1, threads)))))
        outs: list[Any] = [
            {name: [] if isinstance(each, list) else each[part] for name, each in columns.items()} for part in parts
        ]
        self.workers.each(lambda k: self.files.read_arrays(source, ids[parts[k]], outs[k], meter), len(parts))
        for name in (name for name, column in columns.items() if isinstance(column, list)):
            columns[name] = [piece for out in outs for piece in out[name]]
        sound = np.flatnonzero(~np.isin(ids, list(self.files.skipped))) if self.files.skipped else np.arange(len(ids))
        return sound, {
            name: Views.of_pieces(column) if isinstance(column, list) else Views.of(column, sound)
            for name, column in columns.items()
            if len(sound)
        }

    def read_widening(self, ids: np.ndarray, meter: Meter) -> tuple[np.ndarray, dict[str, Views]]:
        """As `read`, for a store that holds nothing, and so can take on wider fields at any time."""
        while True:
            try:
                return self.read(ids, meter)
            except WiderFields as wider:
                self.reset(wider.fields)

    def usage(self) -> dict[str, Any]:
        """This node's records `in_memory`, `spilled` and `not_held`, its bytes of `memory` and `spill`, and `hold`."""
        if self._usage is None and self.layout:
            filling, usage = self.filling, self._count_usage(self.layout)
            self._usage = None if filling else usage
            return usage
        return self._usage or {}

    def _count_usage(self, layout: Layout) -> dict[str, Any]:
        ready, encoded = layout.usage(), self.decoder.usage() if self.decoder else Counter[str]()
        usage: dict[str, Any] = {key: ready[key] + encoded[key] for key in ("in_memory", "spilled", "memory", "spill")}
        usage["not_held"] = self.placement.local_count - usage["in_memory"] - usage["spilled"]
        if self.decoder:
            some_ready, some_encoded = (each["in_memory"] + each["spilled"] for each in (ready, encoded))
            usage["hold"] = "encoded" if not some_ready else "partly decoded" if some_encoded else "decoded"
        return usage

    def close(self) -> None:
        """Let go of memory and files."""
        self._usage = self.usage()
        self.layout = self.filling = None
        if self.decoder:
            self.decoder.encoded = None
        self.source.close()
        self.scratch.clear()

    def _read_parts(
        self, ids: np.ndarray, boxes_read: Callable, meter: Meter, use_store: bool
    ) -> dict[str, Views] | None:
        """Only what the transforms will take of each record. None if their shapes are unknown, or it would not pay."""
        if self.sample_size < LARGE:
            return None
        if all(field.fixed for field in self.fields.values()):
            shapes = {
                name: np.full((len(ids), len(field.shape)), field.shape, np.int64)
                for name, field in self.fields.items()
            }
        elif use_store and isinstance(self.layout, Heap) and not self.filling:
            shapes = self.layout.shapes(self.selection.slots(ids))
        else:
            return None
        return read_boxes(self.files, self.source, ids, shapes, boxes_read(shapes), self.workers, meter)  # type: ignore[arg-type]

    def _few_at_a_time(self, rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
        threads = self.workers.count + 1
        least = threads * (DECODED_A_THREAD if self.decoder and scratch_rows(size) > 4 * DECODED_A_THREAD else 1)
        return (rows[span] for span in spans(len(rows), max(least, scratch_rows(size) if size else 1)))
