"""Runs of small records that follow each other, such as tokens, found with no work for each record."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hpcreader.core.columns import Views
from hpcreader.core.meter import Meter
from hpcreader.store.layout import MEMORY, NOT_HELD, SPILL
from hpcreader.store.store import Found, Store
from hpcreader.store.table import Table


def find_runs(store: Store, firsts: np.ndarray, length: int, meter: Meter, use_store: bool) -> Iterator[Found | None]:
    """As `Store.find`, for runs no longer than an extent. It leaves out those that must be put together row by row."""
    table, slots = store.layout, store.selection.slots(firsts)
    assert isinstance(table, Table)

    def stacked(rows: np.ndarray | None, records: dict[str, Views]) -> Found:
        return Found(rows, {name: views.stacked(length) for name, views in records.items()}, 0)

    ends = table.places(np.concatenate([slots, slots + length - 1])) if use_store else np.full(2 * len(slots), NOT_HELD)
    if ends is None:
        yield stacked(None, table.views(slots))
        return
    places = np.where(ends[: len(slots)] == ends[len(slots) :], ends[: len(slots)], NOT_HELD)
    ready, spilled, others = (np.flatnonzero(places == place) for place in (MEMORY, SPILL, NOT_HELD))
    yield stacked(ready, table.views(slots[ready])) if len(ready) else None
    if len(spilled):
        with meter.stage("spill", lambda: "reading the spill file"):
            records = table.from_spill(slots[spilled], store.workers, length)
        yield stacked(spilled, records)
    others = others[store.catalog.locate(firsts[others])[0] == store.catalog.locate(firsts[others] + length - 1)[0]]
    if len(others):
        yield from _from_files(store, others[firsts[others].argsort()], firsts, length, meter)


def _from_files(store: Store, rows: np.ndarray, firsts: np.ndarray, length: int, meter: Meter) -> Iterator[Found]:
    ids, done = firsts[rows], np.zeros(len(rows), bool)
    columns = {n: store.scratch.empty((len(ids), length, *f.shape), f.dtype) for n, f in store.fields.items()}  # type: ignore[arg-type]

    def read(span: slice, entry: int, starts: np.ndarray) -> None:
        out = {name: column[span] for name, column in columns.items()}
        done[span] = store.source.read_runs(store.catalog, entry, starts, out)  # type: ignore[union-attr]
        store.files.check_unchanged(entry)

    for span, entry, starts in store.files.runs(ids):
        store.files.attempt(meter, "read", ids[span], partial(read, span, entry, starts))
    meter.counts["read_again"] += length * int(done.sum())
    if done.any():
        yield Found(rows[done], {name: Views.of(column, np.flatnonzero(done)) for name, column in columns.items()}, 0)
