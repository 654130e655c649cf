"""The preload of images and videos."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from hpcreader.comm.shared_work import Task
from hpcreader.core.buffers import spans
from hpcreader.core.errors import DataError, UnsuitableSample
from hpcreader.core.fields import BOX_KINDS, Fields, Sample, union
from hpcreader.core.meter import Meter
from hpcreader.kernels.plan import ColumnPlan
from hpcreader.store.arena import Arenas
from hpcreader.store.content import digest_of_file
from hpcreader.store.decoder import plans_of
from hpcreader.store.filling import HeapFiller
from hpcreader.store.reading import WHOLE
from hpcreader.store.store import Store
from hpcreader.transforms.samples import Plans

#: The bytes and the records of a thread's group. Holding one costs a millisecond of Python, for which threads queue.
DECODED_AT_ONCE, MOST_AT_ONCE = 16 * 2**20, 64
RECORD_OVERHEAD = 64  # bytes of alignment
GPU_RATE, CORE_RATE = 10_000, 500  # photographs that an H200's decoder, and one core, decode in a second
SAFETY = 1.1  # on estimated sizes


class MediaFiller(HeapFiller):
    """Images and videos are held decoded while there is room for that, and otherwise encoded."""

    def __init__(self, store: Store, meter: Meter, for_gpu: bool) -> None:
        super().__init__(store, meter)
        assert store.decoder
        self._decoder = store.decoder
        self._probed: dict[int, Sample] = {}  # kept, so as to be read once
        self._shapes: Fields | None = None
        self._assumed: Fields = {}
        if for_gpu and store.source.jpeg_array:  # type: ignore[union-attr]
            self._decoder.suits_gpu = self.cluster.node_array((len(store.catalog),), np.bool_)

    def probe(self) -> None:
        decoder, sizes = self._decoder, []
        decoder.digests = self.cluster.node_array((len(self.store.catalog),), np.int64)

        def measure(record: int) -> int:
            try:
                self._probed[record] = encoded = decoder.load(record, self.meter)
                self.store.digests[record] = digest_of_file(encoded)
                decoded = plans_of([decoder.decode(record, encoded, self.meter)])
                self._look_at_samples((record,), decoded)
                if record in self.files.skipped:
                    return 1
                forms = plans_of([encoded]), decoded, decoder.baked(np.array([record]), decoded)
                sizes.append([_record_sizes(form).item() for form in forms])
            except DataError as error:  # which `skip` raises again unless it is forgiven
                self.files.skip(self.selection.samples_of(record).item(0), error)
            return 1

        self._probe_with(measure)
        count, *totals = self.cluster.total(len(sizes), *np.reshape(sizes, (-1, 3)).sum(axis=0))
        decoder.encoded_size, decoded, baked = (int(total / max(1, count)) for total in totals)
        decoder.baked_steps, decoder.decoded_size = (decoder.baked_steps, baked) if baked <= decoded else (0, decoded)
        self.store.sample_size = decoded
        decoder.compact_size = min(decoder.encoded_size, decoder.decoded_size)

    def share_with_gpu(self, decoded: float) -> None:
        """That share of the records will fit decoded. The rest are dealt so that the GPU and the cores end together."""
        share = (1 - decoded) * GPU_RATE / (GPU_RATE + CORE_RATE * (self.store.workers.count + 1))
        coarse = math.ceil(16 * share) / 16  # so that a little more free memory seldom changes it
        self._decoder.gpu_share = max(self.cluster.gather(coarse)) if self._decoder.suits_gpu is not None else 0

    def sizes(self) -> np.ndarray:
        """The bytes that this rank's records will take, in their most compact form and decoded."""
        count = sum(map(len, self.store.placement.mine()))
        return count * np.array([SAFETY * self._decoder.compact_size, self._decoder.decoded_size])

    def allocate(self, arenas: Arenas, hold: str) -> None:
        self._arenas, self._hold = arenas, hold
        self.store.layout, self._decoder.encoded = (
            self._heap(fields, arenas) for fields in self._decoder.record_fields()
        )
        self._promise = int(SAFETY * self._decoder.compact_size)
        arenas.promised += self._promise * sum(map(len, self.store.placement.mine()))

    def tasks(self) -> Iterator[Task]:
        mine, threads = self.store.placement.mine(), self.store.workers.count + 1
        at_once = max(1, min(self.files_at_once(), sum(map(len, mine)) // (4 * threads)))
        for extent in mine:
            records = self.selection.record_ids(extent)
            self._decoder.expect(records[~np.isin(records, [*self._probed])])
            yield from (partial(self._load, extent[span]) for span in spans(len(extent), at_once))

    def files_at_once(self) -> int:
        largest = max(1, self._decoder.decoded_size, self._decoder.encoded_size)
        return max(1, min(DECODED_AT_ONCE // largest, MOST_AT_ONCE))

    def load(self, slots: np.ndarray) -> None:
        self._decoder.expect(
            np.array([k for k in self.selection.record_ids(slots).tolist() if k not in self._probed], np.int64)
        )
        self._load(slots)

    def assume_shapes(self) -> None:
        """Before a preload in the background, the probed samples stand for all, if batches depend on it. Collective."""
        store, unknown = self.store, self.store.fields
        self._settle_shapes()
        if store.batches_would_differ(unknown):
            self._assumed = store.fields
        else:
            store.fields = unknown

    def settle(self) -> None:
        super().settle()
        self._settle_shapes()
        if self.store.placement.replicated and self._decoder.suits_gpu is not None and self.cluster.local_rank == 0:
            self._replicate(self._decoder.suits_gpu)

    def _replicate(self, flags: np.ndarray) -> None:
        """Each node has set only those of the records that it read. The first rank of each node calls this."""
        for extent, node in self.store.placement.extents():
            records = self.selection.record_ids(extent)
            self.cluster.spread(of_extent := flags[records], node)
            flags[records] = of_extent

    def _settle_shapes(self) -> None:
        seen = [fields for fields in self.cluster.gather(self._shapes) if fields]
        self.store.fields = reduce(union, seen) if seen else self.store.fields

    def _load(self, slots: range | np.ndarray) -> int:
        loaded = []
        for slot, record in zip(slots, self.selection.record_ids(slots).tolist(), strict=True):
            try:
                encoded = self._probed.pop(record, None) or self._decoder.load(record, self.meter)
                loaded.append((slot, record, encoded, self._decoder.decode(record, encoded, self.meter)))
            except DataError as error:
                for sample in self.selection.samples_of(record).tolist():
                    self.files.skip(sample, error)
        if loaded:
            sound, records, encodeds, decodeds = zip(*loaded, strict=True)
            decoded = plans_of(decodeds)
            self._look_at_samples(records, decoded)
            self._put(np.array(sound), np.array(records), plans_of(encodeds), decoded)
        return len(slots)

    def _look_at_samples(self, records: tuple[int, ...], decoded: Plans) -> None:
        """Note the shapes of all the samples that these records serve, and any that cannot be had."""
        served = [self.selection.samples_of(record) for record in records]
        ids, rows = np.concatenate(served), np.repeat(np.arange(len(records)), list(map(len, served)))
        whole = {name: plan.source for name, plan in decoded.items()}
        while len(ids):
            try:
                samples = self.store.source.cut({name: views.take(rows) for name, views in whole.items()}, ids, None)
                break
            except UnsuitableSample as error:
                self.files.skip(ids.item(error.index), self.files.explain(error, ids))
                ids, rows = np.delete(ids, error.index), np.delete(rows, error.index)
        else:
            return
        self._count(samples)
        shapes = {name: ColumnPlan(views).shapes() for name, views in samples.items()}
        self._check_shapes(ids, shapes)
        for name, field in self._assumed.items():
            for axis in (axis for axis, length in enumerate(field.shape) if length is not None):
                for row in np.flatnonzero(shapes[name][:, axis] != field.shape[axis]).tolist():
                    fault = (
                        f'"{name}" is {tuple(shapes[name][row].tolist())}, but batches have had it as {field}. {WHOLE}'
                    )
                    self.files.skip(ids.item(row), self.files.explain(UnsuitableSample(fault, row), ids))
        exact = {
            name: field if field.kind in BOX_KINDS else replace(field, shape=common_shape(shapes[name]))
            for name, field in self.store.catalog.fields.items()
        }
        with self._lock:
            self._shapes = union(self._shapes or exact, exact)

    def _put(self, slots: np.ndarray, records: np.ndarray, as_read: Plans, decoded: Plans) -> None:
        ready_heap, encoded_heap = self._heaps
        baked = self._decoder.baked(records, decoded)
        with self._claiming(
            _record_sizes(baked), _record_sizes(as_read), self._decoder.in_gpu_share(records)
        ) as as_decoded:
            for heap, plans, chosen in ((ready_heap, baked, as_decoded), (encoded_heap, as_read, ~as_decoded)):
                if len(rows := np.flatnonzero(chosen)):
                    heap.put(slots[rows], {name: plan.take(rows) for name, plan in plans.items()})

    @contextmanager
    def _claiming(self, decoded: np.ndarray, encoded: np.ndarray, for_gpu: np.ndarray) -> Iterator[np.ndarray]:
        """Which records of these sizes to hold decoded: under `auto`, those that push no later one out of memory."""
        arenas = self._arenas
        with self._lock:
            arenas.promised -= self._promise * len(decoded)
            extra = np.maximum(decoded - encoded, 0) * ~for_gpu
            spare = arenas.memory.room - arenas.promised - np.minimum(decoded, encoded).sum()
            fits = (extra == 0) | (extra.cumsum() <= spare)
            chosen = fits & ~for_gpu if self._hold == "auto" else np.full(len(fits), self._hold == "decoded")
            claimed = int(np.where(chosen, decoded, encoded).sum())
            arenas.promised += claimed  # until they are written, so that other threads count them
        yield chosen
        with self._lock:
            arenas.promised -= claimed


def _record_sizes(plans: Mapping[str, ColumnPlan]) -> np.ndarray:
    return (
        np.sum([plan.shapes().prod(axis=1) * plan.dtype.itemsize for plan in plans.values()], axis=0) + RECORD_OVERHEAD
    )


def common_shape(shapes: np.ndarray) -> tuple[int | None, ...]:
    """Of shapes that are a row each."""
    return tuple(
        low if low == high else None for low, high in zip(shapes.min(0).tolist(), shapes.max(0).tolist(), strict=True)
    )
