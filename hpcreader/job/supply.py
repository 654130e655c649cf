"""A role's samples, made by the node that owns them: gathered, or taken one at a time through the transforms."""

import traceback
from collections.abc import Iterable
from functools import partial

import numpy as np

from hpcreader.core.buffers import BufferPool, spans
from hpcreader.core.errors import DataError, ReaderError
from hpcreader.core.fields import Columns, Sample, row_sizes
from hpcreader.core.meter import Meter
from hpcreader.feed.finishing import no_samples, stack_agreeing
from hpcreader.job.datasets.arrays import TableDataset
from hpcreader.job.datasets.base import Dataset
from hpcreader.order import Order
from hpcreader.store.bundle import Bundle
from hpcreader.transforms import copy_into


class RoleSupply:
    """With `guess_shapes`, samples are stacked wherever they agree."""

    def __init__(self, dataset: Dataset, order: Order, meter: Meter, guess_shapes: bool = False) -> None:
        self.dataset, self.order, self.role, self.meter = dataset, order, order.role, meter
        self._pipeline = dataset.pipelines[order.role]
        self.plan = dataset.bind(self._pipeline)
        self.fields = {} if self.plan.open_ended else self.plan.fields
        self.stacks_late = self.plan.open_ended or guess_shapes
        self.all_fixed = not self.stacks_late and all(field.fixed for field in self.fields.values())
        self._random_clips = self.role == "train" and dataset.catalog.listing.first_frames is not None
        self._pool = BufferPool()

    def sample_size(self) -> int:
        """In bytes, roughly."""
        fixed = self.fields and all(field.fixed or field.kind in ("boxes", "per_box") for field in self.fields.values())
        return max(1, sum(row_sizes(self.fields).values()) if fixed else self.dataset.sample_size)

    def owners(self, ids: np.ndarray) -> np.ndarray:
        return self.dataset.placement.owners(self.dataset.slots(ids))

    def fill(self, epoch: int, ids: np.ndarray, bundle: Bundle, rows: np.ndarray | None) -> None:
        if not len(ids):
            return
        labels = self.dataset.catalog.labels
        if isinstance(self.dataset, TableDataset) and not self.plan.steps:
            self.dataset.gather(ids, bundle, rows, self.meter)
            if labels is not None:
                bundle.columns["label"][slice(None) if rows is None else rows] = labels[ids]
            return
        rows = np.arange(len(ids)) if rows is None else rows
        for span in spans(len(ids), self.dataset.samples_at_once()):
            self._transform(epoch, ids[span], bundle, rows[span].tolist())
        if self.plan.open_ended:  # before the columns can be packed for another node
            self._check_keys(column[row] for column in bundle.columns.values() for row in rows.tolist())

    def complete(self, columns: Columns) -> Columns:
        """A whole window's columns, each in its final form."""
        if not self.plan.open_ended or not columns:
            columns = no_samples(self.plan.fields) | columns
        if self.plan.open_ended:
            self._check_keys(array for column in columns.values() for array in column)
        return stack_agreeing(columns, self.plan.fields, self._pool) if self.stacks_late else columns

    def _transform(self, epoch: int, ids: np.ndarray, bundle: Bundle, rows: list[int]) -> None:
        labels = self.dataset.catalog.labels
        draws = self.order.draws(epoch, ids, self._pipeline.draw_counts)
        clip_draws = self.order.clip_draws(epoch, ids) if self._random_clips else None

        def rows_read(index: int, height: int, width: int) -> int:
            return self.plan.rows_read([drawn[index] for drawn in draws], height, width)

        samples, id_list = self.dataset.samples(ids, clip_draws, self.meter, rows_read), ids.tolist()

        def transform(index: int, sample: Sample, steps_done: int) -> None:
            if labels is not None:
                sample = sample | {"label": labels[id_list[index], ...]}
            for name, array in self._apply(sample, [drawn[index] for drawn in draws], steps_done).items():
                if not self.plan.steps and array.flags.c_contiguous:
                    bundle.put(rows[index], name, array)
                else:
                    copy_into(bundle.room(rows[index], name, array), array)

        def make(index: int) -> None:
            work = partial(transform, index, *samples(index))
            self.dataset.files.attempt(self.meter, "transform", id_list[index : index + 1], work)

        self.dataset.rank.workers.each(make, len(ids))

    def _check_keys(self, arrays: Iterable[np.ndarray | None]) -> None:
        if any(array is None for array in arrays):
            raise DataError(f'the "call" transform of role "{self.role}" must give every sample the same keys')

    def _apply(self, sample: Sample, draws: list[np.ndarray], steps_done: int) -> Sample:
        try:
            return self.plan.apply(sample, draws, steps_done)
        except ReaderError:
            raise
        except (Exception, SystemExit) as error:
            # As text, since the rank that raises it may not be this one.
            raise DataError(f"a transform failed:\n{''.join(traceback.format_exception(error)).rstrip()}") from None
