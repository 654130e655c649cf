"""The mean and the deviation of each channel of a role's fields, from the files and over all ranks."""

import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hpcreader.comm.shared_work import Progress, work_together
from hpcreader.core.buffers import BufferPool, scratch_rows, spans
from hpcreader.core.columns import Ragged, Views
from hpcreader.core.fields import LABEL_FIELDS, Field
from hpcreader.core.meter import Meter
from hpcreader.kernels.buffer import made
from hpcreader.kernels.plan import ColumnPlan
from hpcreader.store.store import Store

VALUES_AT_ONCE = 2**20


@dataclass(frozen=True)
class Moments:
    """Of each channel's finite values. Adding two is exact however far the mean is from 0."""

    count: np.ndarray | float = 0
    mean: np.ndarray | float = 0
    squares: np.ndarray | float = 0  # of the distances from the mean

    @classmethod
    def of(cls, values: np.ndarray) -> "Moments":
        """They are (samples, channels, cells)."""
        finite = np.isfinite(values)
        values, count = np.where(finite, values, np.float64(0)), finite.sum(axis=(0, 2))
        mean = values.sum(axis=(0, 2)) / np.maximum(count, 1)
        values -= mean[:, None]
        values *= finite
        return cls(count, mean, np.einsum("scv,scv->c", values, values))

    def __add__(self, other: "Moments") -> "Moments":
        count, distance = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        return Moments(
            count, self.mean + distance * share, self.squares + other.squares + distance**2 * self.count * share
        )

    def pooled(self) -> "Moments":
        """Of all the channels as one."""
        return sum(map(Moments, *np.atleast_1d(self.count, self.mean, self.squares)), Moments())

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(self.squares / np.maximum(self.count, 1))


def has_amounts(name: str, field: Field) -> bool:
    is_ids = field.dtype.kind in "biu" and name in LABEL_FIELDS
    return field.kind in ("array", "image", "clip") and field.dtype.kind in "biuf" and not is_ids


def moments_of(store: Store, role: str, tables: Collection[str], meter: Meter) -> dict[str, Moments]:
    """Each row counts once, however many windows have it. It is collective, and the store holds nothing."""
    cluster, chosen, lock = store.cluster, store.selection.rows[role], threading.Lock()
    count = len(store.catalog if chosen is None else chosen)
    totals = {
        n: Moments() for n, f in store.record_fields.items() if has_amounts(n, f) and n not in store.catalog.classes
    }

    def add(span: slice) -> int:
        places = np.arange(span.start, span.stop)
        ids = places if chosen is None else chosen[places]
        for views in _read(store, ids[~store.files.unneeded(ids)], meter):
            for name in totals:
                found = moments_in(views[name], replace(store.record_fields[name], concat=name in tables))
                with lock:
                    totals[name] += found
        return len(places)

    fixed = all(field.fixed for field in store.fields.values())
    at_once = max(store.catalog.grain, min(scratch_rows(store.sample_size) if fixed else 16, -(-count // cluster.size)))
    tasks = (partial(add, span) for k, span in enumerate(spans(count, at_once)) if k % cluster.size == cluster.rank)
    work_together(cluster, tasks, store.workers.count + 1, Progress(f"reading {role}", count, "records"))
    store.files.share_faults(cluster)
    everyones = cluster.gather(totals)
    return {name: sum((each[name] for each in everyones), Moments()) for name in totals}


def moments_in(views: Views, field: Field) -> Moments:
    return sum(map(Moments.of, _pieces(views, field)), Moments())


def _read(store: Store, ids: np.ndarray, meter: Meter) -> Iterator[dict[str, Views]]:
    for some in np.split(ids, len(ids)) if store.decoder and len(ids) else [ids] * bool(len(ids)):
        try:
            if store.decoder:
                sound, views = np.zeros(1, int), store.decoder.samples(some, None, None, store.workers, meter, False)
            else:
                sound, views = store.read_widening(some, meter)
        except store.files.forgiven as error:
            store.files.skip(some.item(0), error)
            continue
        if views:
            yield views | {name: Views.of(column, some[sound]) for name, column in store.listed.items()}


def _pieces(views: Views, field: Field) -> Iterator[np.ndarray]:
    """An axis whose length varies is no axis of channels, nor is the first of one channel that `select` took."""
    column, channels = made(ColumnPlan(views), field, BufferPool()), field.shape[0] if field.shape else 1
    channels = len(field.chosen_channels[1]) if field.chosen_channels else channels
    if field.is_table and (width := field.shape[1]):
        arrays = [(column.values if isinstance(column, Ragged) else column).reshape(-1, width, 1)]
    elif isinstance(column, Ragged):
        arrays = [array.reshape(1, channels, -1) for array in column] if channels else [column.values.reshape(1, 1, -1)]
    else:
        arrays = [column.reshape(len(column), channels or 1, -1)]
    for values in (values for values in arrays if values.size):
        cells = max(1, VALUES_AT_ONCE // values.shape[1])
        for rows in spans(len(values), max(1, cells // values.shape[2])):
            yield from (values[rows, :, span] for span in spans(values.shape[2], cells))
