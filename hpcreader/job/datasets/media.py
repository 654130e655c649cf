"""Data sets of images and video, held decoded where they fit and otherwise encoded."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import takewhile
from typing import Any

import numpy as np

from hpcreader.comm.shared_work import Progress, Task, work_together
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.fields import Fields, Sample, union
from hpcreader.core.meter import Meter
from hpcreader.formats import MediaSource
from hpcreader.job.datasets.base import RowsRead, Samples, Selection, all_rows
from hpcreader.job.datasets.heaped import HeapedDataset, size_of
from hpcreader.job.rank import Rank
from hpcreader.store.heap import MEMORY, SPILL

ENCODED, DECODED = range(2)
PROBES = 32  # records, over all ranks, from which sizes are estimated
RECORD_OVERHEAD = 256  # bytes of layout and alignment


class MediaDataset(HeapedDataset):
    def __init__(self, reader: Reader, catalog: Catalog, selection: Selection, rank: Rank, source: MediaSource) -> None:
        super().__init__(reader, catalog, selection, rank)
        self.source = source
        self.form = ENCODED
        self.keep_free: int | None = None  # under `hold: auto`, the bytes of this rank's arena that are spoken for
        self.encoded_size = self.decoded_size = 0  # of a record, on average
        self._baked = 0  # leading transform steps that a decoded record has had
        self._probed: dict[int, Sample] = {}
        self._shapes: Fields | None = None

    def record_size(self) -> int:
        return self.encoded_size

    def probe(self) -> None:
        """Estimate both forms' sizes from a few records, which are kept so as to be read once. Collective."""
        cluster, mine = self.rank.cluster, self.placement.mine()
        wanted = min(sum(map(len, mine)), -(-PROBES // cluster.size))
        picks = np.linspace(0, sum(map(len, mine)), wanted, endpoint=False).astype(int)
        slots = [mine[k // self.placement.extent][k % self.placement.extent] for k in picks.tolist()]
        shared_steps = zip(*(plan.steps[: plan.fixed_steps] for plan in self.plans), strict=False)
        bakeable = len(list(takewhile(lambda steps: all(step == steps[0] for step in steps), shared_steps)))
        sizes: list[tuple[int, int, int]] = []

        def measure(slot: int) -> int:
            record = int(self.record_ids(range(slot, slot + 1))[0])
            try:
                self._probed[record] = encoded = self._load(record, self.rank.meter)
                decoded = self._decode(record, encoded)
                sizes.append((size_of(encoded), size_of(decoded), size_of(self._bake(record, decoded, bakeable))))
            except self.files.forgiven as error:
                self.files.skip(self._entries_of(record)[0], error)
            return 1

        progress = Progress(f"sizing {self.reader.role}", min(PROBES, self.count), "files")
        work_together(cluster, (partial(measure, slot) for slot in slots), self.rank.workers.count + 1, progress)
        count, *totals = cluster.total(len(sizes), *np.reshape(sizes, (-1, 3)).sum(axis=0))
        self.encoded_size, decoded, baked = (int(total / max(1, count)) + RECORD_OVERHEAD for total in totals)
        self._baked, self.decoded_size = (bakeable, baked) if baked <= decoded else (0, decoded)

    def tasks(self) -> Iterator[Task]:
        for extent in self.placement.mine():
            for slot, record in zip(extent, self.record_ids(extent).tolist(), strict=True):
                yield partial(self._preload, slot, record, self._entries_of(record))

    def settle(self) -> None:
        super().settle()
        seen = [fields for fields in self.rank.cluster.gather(self._shapes) if fields]
        self.fields = reduce(union, seen) if seen else self.fields

    def samples(
        self, ids: np.ndarray, clip_draws: np.ndarray | None, meter: Meter, rows_read: RowsRead = all_rows
    ) -> Samples:
        found, entries = self.find(ids), ids.tolist()
        draws = [None] * len(ids) if clip_draws is None else clip_draws.tolist()

        def sample(index: int) -> tuple[Sample, int]:
            entry, held = entries[index], self.held(found[index], meter)
            if held is None:
                meter.counts["read_again"] += 1
            record, form = held or (self._load(entry, meter), ENCODED)
            if form == DECODED:
                return self.source.cut(record, entry, draws[index]), self._baked
            extract = partial(self.source.extract_top, record, entry, draws[index], partial(rows_read, index))
            return self.files.attempt(meter, "decode", [entry], extract), 0

        return sample

    def usage(self) -> dict[str, Any]:
        assert self.heap
        encoded, decoded = (sum(self.heap.usage(at, form)[0] for at in (MEMORY, SPILL)) for form in (ENCODED, DECODED))
        hold = "partly decoded" if encoded and decoded else "decoded" if decoded else "encoded"
        return super().usage() | {"hold": hold}

    def close(self) -> None:
        self.heap = None

    def _preload(self, slot: int, record: int, entries: list[int]) -> int:
        meter = self.rank.meter
        try:
            encoded = self._probed.pop(record, None) or self._load(record, meter)
            decoded = self._decode(record, encoded)
        except self.files.forgiven as error:
            for entry in entries:
                self.files.skip(entry, error)
            return 1
        for entry in entries:
            try:
                self._note(self.files.attempt(meter, "decode", [entry], partial(self.source.cut, decoded, entry, None)))
            except self.files.forgiven as error:
                self.files.skip(entry, error)
        if self.form == DECODED and self._affordable(baked := self._bake(record, decoded, self._baked)):
            self.hold(slot, record, baked, DECODED)
        else:
            self.hold(slot, record, encoded, ENCODED)
        return 1

    def _affordable(self, decoded: Sample) -> bool:
        """The estimate can be low. Records then stay encoded, rather than push later ones out of memory."""
        assert self.heap
        if self.keep_free is None:
            return True
        self.keep_free -= self.encoded_size
        return size_of(decoded) + RECORD_OVERHEAD + max(0, self.keep_free) <= self.heap.arenas.memory.room

    def _note(self, sample: Sample) -> None:
        self.saw(sample)
        exact = {
            name: replace(field, shape=sample[name].shape) if field.kind in ("image", "clip") else field
            for name, field in self.catalog.fields.items()
        }
        with self._seen_lock:
            self._shapes = union(self._shapes or exact, exact)

    def _load(self, entry: int, meter: Meter) -> Sample:
        def load() -> Sample:
            encoded = self.source.load(entry)
            if self.files.preloaded:
                first_use = self.catalog.listing.first_use
                self.files.check_unchanged(entry if first_use is None else first_use[entry])
            return encoded

        return self.files.attempt(meter, "read", [entry], load)

    def _decode(self, record: int, encoded: Sample) -> Sample:
        return self.files.attempt(self.rank.meter, "decode", [record], partial(self.source.decode, encoded))

    def _bake(self, record: int, decoded: Sample, steps: int) -> Sample:
        """Steps that every epoch and role would repeat, such as a first resize, are done once."""
        bake = partial(self.plans[0].apply, decoded, (), 0, steps)
        return self.files.attempt(self.rank.meter, "transform", [record], bake) if steps else decoded

    def _entries_of(self, record: int) -> list[int]:
        """The selected samples that a record serves."""
        if self.catalog.listing.first_use is None:
            return [record]
        records, entries = self._clips
        return entries[slice(*np.searchsorted(records, [record, record + 1]))].tolist()

    @cached_property
    def _clips(self) -> tuple[np.ndarray, np.ndarray]:
        first_use = self.catalog.listing.first_use
        assert first_use is not None
        roles = self.selection.roles.values()
        entries = np.concatenate([np.arange(len(first_use)) if ids is None else ids for ids in roles])
        entries = entries[np.argsort(first_use[entries], kind="stable")]
        return first_use[entries], entries
