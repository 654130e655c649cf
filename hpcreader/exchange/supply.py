"""A role's samples as the node that owns them makes them: from the store, through the compiled transforms."""

from collections.abc import Iterator, Mapping

import numpy as np

from hpcreader.core.columns import Views
from hpcreader.core.errors import UnsuitableSample
from hpcreader.core.fields import Fields, row_sizes
from hpcreader.core.meter import Meter
from hpcreader.kernels.buffer import BatchBuffer, Part
from hpcreader.kernels.plan import ColumnPlan
from hpcreader.order import Order
from hpcreader.store.store import Found, Store


class Supply:
    def __init__(self, store: Store, order: Order, meter: Meter) -> None:
        self.store, self.order, self.role, self.meter = store, order, order.role, meter
        self.pipeline, self._draw_counts = store.bind(order.role), store.pipelines[order.role].draw_counts
        self._random_clips = self.role == "train" and store.catalog.listing.first_frames is not None
        self.stage = "transform" if self.pipeline.owner_steps else "copy"

    @property
    def fields(self) -> Fields:
        return self.pipeline.sent

    def size_of(self, fields: Fields) -> int:
        """The bytes of a sample with these fields, roughly."""
        known = all(field.fixed or field.kind in ("boxes", "per_box") for field in fields.values())
        return max(1, sum(row_sizes(fields).values()), 0 if known else self.store.sample_size)

    def draws(self, epoch: int, ids: np.ndarray) -> list[np.ndarray]:
        return self.order.draws(epoch, ids, self._draw_counts)

    def parts(
        self, epoch: int, ids: np.ndarray, rows: np.ndarray | None = None, own: bool = True
    ) -> Iterator[Part | None]:
        """Plans for samples that this node owns, meant for these rows (None: all).

        The first, if any, is for those that are ready in memory, and costs only a few NumPy calls. Each later one reads
        or decodes a few more. Samples that need not be the node's `own` all come from their files.
        """
        draws = self.draws(epoch, ids) if self.pipeline.owner_steps else []
        for found in self.find(epoch, ids, draws, own):
            yield found and self._planned(found, ids, rows, draws)

    def find(self, epoch: int, ids: np.ndarray, draws: list[np.ndarray], own: bool) -> Iterator[Found | None]:
        def boxes_read(chosen: np.ndarray, shapes: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            return self.pipeline.boxes_read(shapes, [each[chosen] for each in draws])

        clip_draws = self.order.clip_draws(epoch, ids) if self._random_clips else None
        return self.store.find(ids, clip_draws, boxes_read, self.meter, own)

    def untransformed(self, found: Found, ids: np.ndarray) -> dict[str, ColumnPlan]:
        plans = {name: ColumnPlan(views) for name, views in found.views.items()}
        plans |= {name: ColumnPlan(Views.of(values, ids)) for name, values in self.store.catalog.values.items()}
        labels = self.store.catalog.labels
        return plans if labels is None else plans | {"label": ColumnPlan(Views.of(labels, ids))}

    def fill(self, buffer: BatchBuffer, parts: Iterator[Part | None]) -> None:
        """Make each part before the next is read, so that few whole records are in hand at once."""
        for part in filter(None, parts):
            with self.meter.stage(self.stage):
                buffer.add(part)
                buffer.flush(self.store.workers)

    def _planned(self, found: Found, ids: np.ndarray, rows: np.ndarray | None, draws: list[np.ndarray]) -> Part:
        if found.rows is not None:
            ids, draws = ids[found.rows], [each[found.rows] for each in draws]
            rows = found.rows if rows is None else rows[found.rows]
        try:
            return Part(rows, self.pipeline.plan(self.untransformed(found, ids), draws, found.steps_done))
        except UnsuitableSample as error:
            raise self.store.files.explain(error, ids) from None
