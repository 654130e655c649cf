"""One reader's records, wherever each of them is: in memory, in spill, held encoded, or only in its file."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hpcreader.catalog.selection import Selection
from hpcreader.comm import Cluster
from hpcreader.config.model import Reader
from hpcreader.core.buffers import BufferPool, scratch_rows, spans
from hpcreader.core.catalog import Catalog
from hpcreader.core.columns import Views
from hpcreader.core.fields import Field, Fields, row_sizes
from hpcreader.core.meter import Meter
from hpcreader.core.workers import Workers
from hpcreader.formats import ArraySource, MediaSource
from hpcreader.store.decoder import Decoder
from hpcreader.store.layout import MEMORY, NOT_HELD, SPILL, Layout
from hpcreader.store.placement import Placement
from hpcreader.store.reading import RecordReader
from hpcreader.transforms import BoundPipeline
from hpcreader.transforms.call import CallResult
from hpcreader.transforms.pipeline import pipelines_of

LABEL = Field(np.dtype(np.int64), ())
DECODED_A_THREAD = 8  # samples at once, at least, so that threads seldom wait for the last one

#: For some rows of the samples asked for, and their arrays' shapes, the part of each array that will be read.
BoxesRead = Callable[[np.ndarray, Mapping[str, np.ndarray]], dict[str, np.ndarray]]


class Found(NamedTuple):
    rows: np.ndarray | None  # among the samples asked for; None for all
    views: dict[str, Views]
    steps_done: int  # of their transforms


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
        self.fields = catalog.fields  # the preload may find some of their lengths to be fixed
        self.pipelines = pipelines_of(reader, selection.roles)
        self.bound = {role: self.bind(role) for role in selection.roles}  # now, so that faults show before the preload
        self.layout: Layout | None = None  # of the records that are ready to use
        self.decoder = Decoder(source, self.files, selection, self.bound) if isinstance(source, MediaSource) else None
        self.sample_size = sum(row_sizes(self.fields).values())  # in bytes; on average, once some have been read
        self.digests: dict[int, str] = {}  # of those files of images or videos that this rank took as witnesses
        self.scratch = BufferPool()

    @property
    def record_size(self) -> int:
        """The bytes that the most compact form of a record takes, as far as is known."""
        return max(1, self.decoder.compact_size if self.decoder else self.sample_size)

    @property
    def sample_fields(self) -> Fields:
        fields = self.fields | {name: Field(each.dtype, each.shape[1:]) for name, each in self.catalog.values.items()}
        return fields if self.catalog.labels is None else fields | {"label": LABEL}

    def bind(self, role: str, *results: CallResult) -> BoundPipeline:
        return self.pipelines[role].bind(self.sample_fields, results)

    def owners(self, ids: np.ndarray) -> np.ndarray:
        """The node of each sample."""
        return self.placement.owners(self.selection.slots(ids))

    def find(
        self, ids: np.ndarray, clip_draws: np.ndarray | None, boxes_read: BoxesRead, meter: Meter, own: bool = True
    ) -> Iterator[Found | None]:
        """Of samples that this node owns, first those that are ready in memory. Then the rest, a few at a time.

        Samples that need not be the node's `own` all come from their files.
        """
        slots = self.selection.slots(ids)
        places = self.layout.places(slots) if self.layout and own else np.full(len(ids), NOT_HELD)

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
                yield Found(
                    rows, self.decoder.samples(ids[rows], draws, partial(boxes_read, rows), self.workers, meter, own), 0
                )
            else:
                distinct, order = np.unique(ids[rows], return_inverse=True)  # in the order of the files
                meter.counts["read_again"] += len(distinct)
                yield cut(rows, {name: views.take(order) for name, views in self.read(distinct, meter)[1].items()})

    def read(self, ids: np.ndarray, meter: Meter) -> tuple[np.ndarray, dict[str, Views]]:
        """Ascending, distinct records of arrays from their files: the indices of the sound ones, and their views."""
        assert isinstance(self.source, ArraySource)
        columns: dict[str, Any] = {
            name: self.scratch.empty((len(ids), *field.shape), field.dtype) if field.fixed else []  # type: ignore[arg-type]
            for name, field in self.fields.items()
        }
        self.files.read_arrays(self.source, ids, columns, meter)
        sound = np.flatnonzero(~np.isin(ids, list(self.files.skipped))) if self.files.skipped else np.arange(len(ids))
        return sound, {
            name: Views.of_pieces(column) if isinstance(column, list) else Views.of(column, sound)
            for name, column in columns.items()
            if len(sound)
        }

    def usage(self) -> dict[str, Any]:
        """Where this node's records are: counts `in_memory` and `spilled`, bytes `memory` and `spill`, and `hold`."""
        assert self.layout
        ready, encoded = self.layout.usage(), self.decoder.usage() if self.decoder else Counter[str]()
        usage: dict[str, Any] = {key: ready[key] + encoded[key] for key in ("in_memory", "spilled", "memory", "spill")}
        if self.decoder:
            some_ready, some_encoded = (each["in_memory"] + each["spilled"] for each in (ready, encoded))
            usage["hold"] = "encoded" if not some_ready else "partly decoded" if some_encoded else "decoded"
        return usage

    def close(self) -> None:
        """Let go of memory and files."""
        self.layout = None
        if self.decoder:
            self.decoder.encoded = None
        self.source.close()
        self.scratch.clear()

    def _few_at_a_time(self, rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
        threads = self.workers.count + 1
        least = threads * (DECODED_A_THREAD if self.decoder and scratch_rows(size) > 4 * DECODED_A_THREAD else 1)
        return (rows[span] for span in spans(len(rows), max(least, scratch_rows(size) if size else 1)))
