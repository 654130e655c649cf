"""One strand of a role's samples, as the node that owns its records makes it: through the compiled transforms."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hpcreader.catalog.sample_map import Strand
from hpcreader.core.columns import Views
from hpcreader.core.errors import UnsuitableSample
from hpcreader.core.fields import Field, Fields
from hpcreader.core.meter import Meter
from hpcreader.formats import MediaSource
from hpcreader.kernels.buffer import BatchBuffer, Part
from hpcreader.kernels.plan import ColumnPlan
from hpcreader.order import Order
from hpcreader.store.foreground import Foreground, StaticForeground
from hpcreader.store.runs import find_runs
from hpcreader.store.store import Store
from hpcreader.transforms import BoundPipeline
from hpcreader.transforms.bound import Draws

#: Items, and the row that each has in the result. None means all its rows in order.
Route = tuple[np.ndarray, np.ndarray | None]


@dataclass(eq=False)
class Supply:
    """A sample is asked for by its key, which is its id unless a sampler visits it again. `Strand` makes items of keys.

    keys -> `route` -> items -> `records` -> `Store.find` -> views -> `parts` -> plans
    """

    strand: Strand
    store: Store
    pipeline: BoundPipeline
    order: Order
    meter: Meter
    first_id: int = 0  # of its list, within a mix
    foregrounds: Mapping[str, Foreground | StaticForeground] = field(default_factory=dict)
    runs: "RunSupply | None" = None  # which takes the windows that it can

    @property
    def role(self) -> str:
        return self.order.role

    @cached_property
    def fields(self) -> Fields:
        """Of an item."""
        return {name: self.pipeline.sent[name].row for name in self.strand.names}

    @cached_property
    def stage(self) -> str:
        return "transform" if self.pipeline.owner_steps else "copy"

    @property
    def is_local(self) -> bool:
        """Whether every node has all its records, so that it needs no exchange."""
        return self.store.placement.everything_is_local

    def route(self, keys: np.ndarray, rows: np.ndarray | None) -> Route:
        """What it is to make of these samples."""
        if self.runs:
            keys, rows = chosen(keys, rows, ~self.runs.takes(keys))
        return self.strand.items(keys, rows)

    def ids(self, keys: np.ndarray) -> np.ndarray:
        """Within its own list."""
        return self.order.ids_in(keys) - self.first_id if self.first_id else self.order.ids_in(keys)

    def keys(self, items: np.ndarray) -> np.ndarray:
        return self.strand.keys(items)

    def records(self, items: np.ndarray) -> np.ndarray:
        return self.strand.records(items, self.ids(self.keys(items)))

    def owners(self, items: np.ndarray) -> np.ndarray:
        return self.store.owners(self.records(items))

    def draws(self, epoch: int, keys: np.ndarray, use_store: bool) -> Draws:
        """Of these samples, with a voxel in place of each draw that picks one."""
        draws = self.order.draws(epoch, keys, self.pipeline.draw_counts)
        for slot, place, mask, cropped in self.pipeline.foreground_draws:
            if not cropped.isdisjoint(self.strand.names):
                picks = draws[slot][:, place]
                picks[:] = self.foregrounds[mask].voxels(self.ids(keys), picks, self.meter, use_store)
        return draws

    def parts(
        self, epoch: int, items: np.ndarray, rows: np.ndarray | None = None, use_store: bool = True
    ) -> Iterator[Part | None]:
        """Plans for items that this node owns, meant for these rows.

        The first is for those that are ready in memory, or None. It costs only a few NumPy calls, so the loop's thread
        takes it, and leaves to another the later ones, which each wait for, read or decode a few more.
        Without `use_store` the items may be any node's, and all come from their files.
        """
        keys, records, pipeline = self.keys(items), self.records(items), self.pipeline
        draws = self.draws(epoch, keys, use_store) if pipeline.owner_steps else []
        random_clips = self.role == "train" and self.store.catalog.listing.first_frames is not None

        def boxes_read(some: np.ndarray, shapes: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            names = {name: held for name, held in self.strand.names.items() if held in shapes}
            boxes = pipeline.boxes_read(
                {name: shapes[held] for name, held in names.items()}, [each[some] for each in draws]
            )
            return {names[name]: box for name, box in boxes.items()} if len(set(names.values())) == len(names) else {}

        clip_draws = self.order.clip_draws(epoch, keys) if random_clips else None
        for found in self.store.find(
            records, clip_draws, boxes_read if pipeline.owner_steps else None, self.meter, use_store
        ):
            if found is None:
                yield None
                continue
            some = slice(None) if found.rows is None else found.rows
            views = found.views | {name: Views.of(column, records[some]) for name, column in self.store.listed.items()}
            plans = {name: ColumnPlan(views[held]) for name, held in self.strand.names.items()}
            try:
                plans = pipeline.plan(plans, [each[some] for each in draws], found.steps_done)
            except UnsuitableSample as error:
                raise self.store.files.explain(error, records[some]) from None
            yield Part(found.rows if rows is None else rows[some], plans)

    def fill(self, buffer: BatchBuffer, parts: Iterator[Part | None]) -> None:
        """Make each part before the next is read, so that few whole records are in hand at once."""
        for part in filter(None, parts):
            with self.meter.stage(self.stage):
                buffer.add(part)
                buffer.flush(self.store.workers)


class RunSupply(Supply):
    """Windows of many small rows that follow each other, as tokens do. One that lies in one extent is a single item."""

    @cached_property
    def fields(self) -> Fields:
        return {name: self.pipeline.sent[name] for name in self.strand.names}

    def takes(self, keys: np.ndarray) -> np.ndarray:
        if self.is_local:
            return np.ones(len(keys), bool)
        firsts, extent = self.store.selection.slots(self.records(keys)), self.store.placement.extent
        return firsts % extent + len(self.strand.offsets) <= extent

    def route(self, keys: np.ndarray, rows: np.ndarray | None) -> Route:
        return chosen(keys, rows, self.takes(keys))

    def keys(self, items: np.ndarray) -> np.ndarray:
        return items

    def records(self, items: np.ndarray) -> np.ndarray:
        return self.ids(items) + self.strand.offsets[0]

    def parts(
        self, epoch: int, items: np.ndarray, rows: np.ndarray | None = None, use_store: bool = True
    ) -> Iterator[Part | None]:
        left = np.ones(len(items), bool)
        for found in find_runs(self.store, self.records(items), len(self.strand.offsets), self.meter, use_store):
            if found is None:
                yield None
                continue
            left[some := slice(None) if found.rows is None else found.rows] = False
            plans = {name: ColumnPlan(found.views[held]) for name, held in self.strand.names.items()}
            yield Part(found.rows if rows is None else rows[some], plans)
        if left.any():
            by_row = Supply(self.strand, self.store, self.pipeline, self.order, self.meter, self.first_id)
            yield from by_row.parts(epoch, *by_row.route(*chosen(items, rows, left)), use_store)


@dataclass(eq=False)
class StaticSupply(Supply):
    """Arrays that are the same in every sample. Each node has them, so they are never sent."""

    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def is_local(self) -> bool:
        return True

    def parts(
        self, epoch: int, items: np.ndarray, rows: np.ndarray | None = None, use_store: bool = True
    ) -> Iterator[Part | None]:
        plans = {
            name: ColumnPlan(Views.of(array[None], np.zeros(len(items), np.int64)))
            for name, array in self.arrays.items()
        }
        yield Part(rows, self.pipeline.plan(plans, self.draws(epoch, items, use_store)))


class EncodedSupply(Supply):
    """Images as their files have them, for the rank that gets them to decode. SUITS_GPU says if its GPU may."""

    SUITS_GPU = "suits any decoder"

    @property
    def source(self) -> MediaSource:
        assert isinstance(self.store.source, MediaSource)
        return self.store.source

    def takes(self, ids: np.ndarray) -> np.ndarray:
        """Which of these ids, of the whole mix, are its own."""
        assert self.store.decoder
        in_list = ids - self.first_id
        return (in_list >= 0) & (in_list < len(self.store.catalog)) & self.store.decoder.in_gpu_share(in_list)

    @cached_property
    def fields(self) -> Fields:
        listed = {name: self.store.record_fields[name] for name in self.store.listed}
        encoded = self.source.encoded_fields
        return (
            {f"encoded {name}": each for name, each in encoded.items()}
            | listed
            | {self.SUITS_GPU: Field(np.dtype(bool), ())}
        )

    def parts(
        self, epoch: int, items: np.ndarray, rows: np.ndarray | None = None, use_store: bool = True
    ) -> Iterator[Part | None]:
        store, decoder, ids = self.store, self.store.decoder, self.records(items)
        assert decoder and decoder.suits_gpu is not None
        yield None  # since all the rest may have to wait or read
        if use_store and (filling := store.filling):
            filling.wait_for(store.selection.slots(ids), self.meter)
        for some, record in decoder.files_of(ids, store.workers, self.meter, use_store):
            views = {f"encoded {name}": each for name, each in record.items()}
            views |= {
                name: Views.of(each, ids[some])
                for name, each in (store.listed | {self.SUITS_GPU: decoder.suits_gpu}).items()
            }
            yield Part(some if rows is None else rows[some], {name: ColumnPlan(views[name]) for name in self.fields})


def chosen(keys: np.ndarray, rows: np.ndarray | None, wanted: np.ndarray) -> Route:
    if wanted.all():
        return keys, rows
    return keys[wanted], np.flatnonzero(wanted) if rows is None else rows[wanted]
