"""Images and videos that are not held decoded: their encoded bytes, and the way from those to samples."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import takewhile

import numpy as np
import xxhash

from hpcreader.catalog.selection import Selection
from hpcreader.core.columns import Views
from hpcreader.core.errors import UnsuitableSample
from hpcreader.core.fields import PIXEL_KINDS, Field, Fields, Sample
from hpcreader.core.meter import Meter
from hpcreader.core.stamps import check_digest
from hpcreader.core.workers import Workers
from hpcreader.formats import MediaSource
from hpcreader.kernels.plan import ColumnPlan
from hpcreader.order.keys import GOLDEN
from hpcreader.store.heap import Heap
from hpcreader.store.layout import MEMORY, SPILL
from hpcreader.store.reading import RecordReader
from hpcreader.transforms import BoundPipeline, Pipeline

SHAPE = "decoded shape of {}"  # kept beside the encoded bytes, so that a crop can be placed before they are decoded


class Decoder:
    def __init__(
        self, source: MediaSource, files: RecordReader, selection: Selection, bound: Mapping[str, BoundPipeline]
    ) -> None:
        self._source, self._files, self._selection = source, files, selection
        self._pixels = {name: field for name, field in files.catalog.fields.items() if field.kind in PIXEL_KINDS}
        self._pipeline = next(iter(bound.values()), Pipeline(()).bind({}))
        shared = zip(*(each.steps[: each.fixed_steps] for each in bound.values()), strict=False)
        #: The steps that every epoch and role would repeat, such as a first resize. A decoded record has had them.
        self.baked_steps = len(list(takewhile(lambda steps: all(step == steps[0] for step in steps), shared)))
        self.digests: np.ndarray | None = None  # of each entry as it was first read, shared by the node
        self.encoded: Heap | None = None
        self.suits_gpu: np.ndarray | None = None  # under `decode: gpu`, whether a GPU may decode each; shared too
        self.gpu_share = 0.0  # of the records; those are never held decoded
        self.encoded_size = self.decoded_size = self.compact_size = 0  # of a record, on average

    def record_fields(self) -> tuple[Fields, Fields]:
        """Of the decoded form and of the encoded."""
        any_size = {name: replace(field, shape=(None,) * len(field.shape)) for name, field in self._pixels.items()}
        shapes = {SHAPE.format(name): Field(np.dtype(np.int64), (len(f.shape),)) for name, f in self._pixels.items()}
        return self._files.catalog.fields | any_size, self._source.encoded_fields | shapes

    def expect(self, entries: np.ndarray) -> None:
        self._source.expect(entries)

    def load(self, entry: int, meter: Meter) -> Sample:
        def load() -> Sample:
            encoded = self._source.load(entry)
            # By content, since a record may be several files, such as a folder of frames or an image and its boxes.
            record_of, digest = self._selection.record_of, xxhash.xxh3_64()
            for array in encoded.values():
                digest.update(np.ascontiguousarray(array).data)
            if self.digests is not None:
                check_digest(self.digests, entry if record_of is None else record_of[entry], digest.intdigest() >> 1)
            return encoded

        return self._files.attempt(meter, "read", [entry], load)

    def decode(self, record: int, encoded: Sample, meter: Meter) -> Sample:
        """The whole image or video. It also completes `encoded` for being held."""
        as_loaded = dict(encoded)
        decoded = self._files.attempt(meter, "decode", [record], partial(self._source.decode, encoded))
        if self.suits_gpu is not None:
            self.suits_gpu[record] = self._source.suits_any_decoder(as_loaded, encoded)
        encoded |= {SHAPE.format(name): np.array(decoded[name].shape) for name in self._pixels}
        return decoded

    def baked(self, records: np.ndarray, decoded: dict[str, ColumnPlan]) -> dict[str, ColumnPlan]:
        try:
            return self._pipeline.plan(decoded, (), 0, self.baked_steps)
        except UnsuitableSample as error:
            raise self._files.explain(error, records) from None

    def samples(
        self,
        ids: np.ndarray,
        clip_draws: np.ndarray | None,
        boxes_read: Callable[[Mapping[str, np.ndarray]], dict[str, np.ndarray]] | None,
        workers: Workers,
        meter: Meter,
        use_store: bool,
    ) -> dict[str, Views]:
        """Decode as little as will do of each sample, on all threads."""
        held, rows_read = self._held(ids, boxes_read, workers, meter) if use_store else ({}, {})
        entries, draws = ids.tolist(), [None] * len(ids) if clip_draws is None else clip_draws.tolist()
        samples: list[Sample] = [{}] * len(ids)
        meter.counts["read_again"] += len(ids) - len(held)

        def extract(index: int) -> None:
            entry, (views, row) = entries[index], held.get(index, ({}, 0))
            encoded = {name: each.array(row) for name, each in views.items()} or self.load(entry, meter)
            work = partial(self._source.extract, encoded, entry, draws[index], rows_read.get(index))
            samples[index] = self._files.attempt(meter, "decode", [entry], work)

        workers.each(extract, len(ids))
        return {name: plan.source for name, plan in plans_of(samples).items()}

    def in_gpu_share(self, ids: np.ndarray) -> np.ndarray:
        """Which of these are in the GPU's share. Any run of ids has its part of them."""
        return (ids.astype(np.uint64) * GOLDEN >> np.uint64(48)) < self.gpu_share * 2**16

    def files_of(
        self, ids: np.ndarray, workers: Workers, meter: Meter, use_store: bool
    ) -> Iterator[tuple[np.ndarray, dict[str, Views]]]:
        """Some of the indices at a time, with those samples' encoded records."""
        groups = self._groups(ids, workers, meter) if use_store else []
        yield from (group for group in groups if len(group[0]))
        if len(rest := np.setdiff1d(np.arange(len(ids)), np.concatenate([ids[:0], *(rows for rows, _ in groups)]))):
            blanks = {n: np.zeros(f.shape, f.dtype) for n, f in self._source.encoded_fields.items() if f.fixed}  # type: ignore[type-var]
            records: list[Sample] = [{}] * len(rest)
            workers.each(lambda k: records.__setitem__(k, blanks | self.load(ids.item(rest[k]), meter)), len(rest))
            meter.counts["read_again"] += len(rest)
            yield rest, {name: plan.source for name, plan in plans_of(records).items()}

    def usage(self) -> Counter[str]:
        assert self.encoded
        return self.encoded.usage()

    def _groups(self, ids: np.ndarray, workers: Workers, meter: Meter) -> list[tuple[np.ndarray, dict[str, Views]]]:
        """The indices and the records of those in memory, and of any in spill."""
        if self.encoded is None:
            return []
        slots = self._selection.slots(ids)
        places = self.encoded.places(slots)
        places = np.full(len(ids), MEMORY) if places is None else places
        in_memory, spilled = np.flatnonzero(places == MEMORY), np.flatnonzero(places == SPILL)
        groups = [(in_memory, self.encoded.views(slots[in_memory]))]
        if len(spilled):
            with meter.stage("spill", lambda: "reading the spill file"):
                groups.append((spilled, self.encoded.from_spill(slots[spilled], workers)))
        return groups

    def _held(
        self, ids: np.ndarray, boxes_read: Callable | None, workers: Workers, meter: Meter
    ) -> tuple[dict[int, tuple[dict[str, Views], int]], dict[int, int]]:
        """By index, of the samples that are held: their records, and how many rows of pixels will be read."""
        groups = self._groups(ids, workers, meter)
        held = {index: (views, row) for indices, views in groups for row, index in enumerate(indices.tolist())}
        images = [name for name, field in self._pixels.items() if field.kind == "image"]
        if not boxes_read or len(held) < len(ids) or not images:
            return held, {}
        records = [held[index] for index in range(len(ids))]
        boxes = boxes_read(
            {name: np.stack([views[SHAPE.format(name)].array(row) for views, row in records]) for name in self._pixels}
        )
        rows = [boxes[name][1, -2] for name in images if name in boxes]
        return held, dict(enumerate(reduce(np.maximum, rows).tolist())) if len(rows) == len(images) else {}


def plans_of(samples: Sequence[Sample]) -> dict[str, ColumnPlan]:
    return {name: ColumnPlan(Views.of_arrays([sample[name] for sample in samples])) for name in samples[0]}
