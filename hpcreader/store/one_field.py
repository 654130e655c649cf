"""A number for each sample that the order depends on: its class or weight, or how many rows one of its fields has."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hpcreader.catalog.indexing import index
from hpcreader.catalog.mixture import Corpus, Mixture
from hpcreader.catalog.sample_map import as_held, held_names
from hpcreader.catalog.selection import Selection
from hpcreader.catalog.shares import Shares, field_needed, shares_of
from hpcreader.catalog.windows import offsets_of, trajectory_edges
from hpcreader.comm import Cluster
from hpcreader.config.formats import format_of
from hpcreader.config.model import FieldSpec, Reader, Window
from hpcreader.core.buffers import BufferPool, scratch_rows, spans
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError, DamagedSample, unknown
from hpcreader.core.fields import Field
from hpcreader.core.id_sets import places_in
from hpcreader.core.meter import Meter
from hpcreader.core.workers import Workers
from hpcreader.formats import ArraySource, MediaSource, make_source
from hpcreader.kernels.buffer import made
from hpcreader.kernels.plan import ColumnPlan
from hpcreader.store.heap import Heap
from hpcreader.store.store import Store

Source = ArraySource | MediaSource
Measure = Callable[[ColumnPlan, Field], np.ndarray]
ROWS_AT_ONCE, RAGGED_AT_ONCE = 2**16, 256
NEED = '"weights" and "batch_budget" go by a field of the reader, which for classes is "label"'


def find_shares(
    mixture: Mixture,
    seed: int,
    excluded: np.ndarray,
    cluster: Cluster,
    meter: Meter,
    sources: Sequence[Source | None],
) -> Shares | None:
    """None if an epoch is one pass over the selection. Collective."""
    values = {
        k: FieldReader(corpus, mixture.within(k, excluded), cluster, meter, sources[k]).values(name)
        for k, corpus in enumerate(mixture.corpora)
        if (name := field_needed(corpus))
    }
    if not (mixture.reader.samples_per_epoch or mixture.reader.mix or mixture.reader.weights):
        return None
    return cluster.from_first(lambda: shares_of(mixture, seed, values))


def trajectory_store(
    corpus: Corpus, cluster: Cluster, meter: Meter, workers: Workers, names: Sequence[str] = ()
) -> Store:
    """The arrays with no time axis are read as rows of their own, each of which is a trajectory. Collective."""
    reader, source, rows = _by_itself(corpus, names or corpus.catalog.per_sequence, cluster, meter, timeless=True)
    edges = trajectory_edges(corpus.catalog)
    roles = {role: np.flatnonzero(np.diff(ids.searchsorted(edges))) for role, ids in corpus.selection.roles.items()}  # type: ignore[union-attr]
    selection = Selection(roles, np.unique(np.concatenate(list(roles.values()))), len(rows))
    return Store(reader, rows, selection, source, cluster, workers)


class FieldReader:
    """Reads one field of a list's selected samples from the files. It is collective, and only rank 0 gets results."""

    def __init__(
        self, corpus: Corpus, excluded: np.ndarray, cluster: Cluster, meter: Meter, source: Source | None
    ) -> None:
        self._corpus, self._excluded, self._cluster, self._meter = corpus, excluded, cluster, meter
        self._source = source  # the job's own, which is needed only for a format with no files

    def values(self, name: str) -> "np.ma.MaskedArray | None":
        """The field's one number for each id. It is masked where the sample is too damaged to tell."""
        reader, catalog = self._corpus.reader, self._corpus.catalog
        spec, held = (reader.fields or {}).get(name, FieldSpec()), held_names(reader).get(name, name)
        listed = catalog.labels if held == "label" and catalog.labels is not None else catalog.values.get(held)
        if spec.file or not isinstance(spec.offsets, int | None) or (listed is not None and listed.size > len(listed)):
            self._refuse(f'field "{name}" is a window, a vector or static, but each sample needs a number of its own')
        numbers = np.ma.asarray(listed.ravel()) if listed is not None else self._read(held, _only_value)
        if numbers is not None and held in catalog.per_sequence:
            return numbers.repeat(np.diff(trajectory_edges(catalog)))
        return numbers if numbers is None or not spec.offsets else np.roll(numbers, -offsets_of(spec).item())

    def lengths(self, name: str, skipped: Sequence[int] | None = None) -> np.ndarray | None:
        """The field's rows in each sample, or 0 in one that is damaged. A run record knows which were `skipped`."""
        corpus, excluded = self._corpus, self._excluded
        if corpus.reader.max_bad_samples and skipped is None:  # damage to any field counts
            lengths = self._read(name, _length, all_fields=True)
            return None if lengths is None else lengths.filled(0)
        lengths, excluded = self._read(name, _length), excluded[places_in(corpus.selection.records, excluded)[1]]
        checked = self._read(name, _length, all_fields=True, ids=excluded) if len(excluded) else lengths
        if lengths is None or checked is None:
            return None
        lengths[np.array(skipped or (), np.int64)] = 0
        lengths[excluded] = checked[excluded]
        return lengths.filled(0)

    def _read(
        self, name: str, measure: Measure, all_fields: bool = False, ids: np.ndarray | None = None
    ) -> "np.ma.MaskedArray | None":
        cluster = self._cluster

        def read(store: Store) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            field, count = store.fields[name], store.selection.count if ids is None else len(ids)
            if not (field.shape if measure is _length else set(field.shape) <= {1}):
                needed = "rows are" if measure is _length else "one number is"
                raise ConfigError(f'{store.reader.where}: field "{name}" is {field}, but {needed} needed')
            most = ROWS_AT_ONCE if all(each.fixed for each in store.fields.values()) else RAGGED_AT_ONCE
            at_once = min(most, scratch_rows(store.sample_size), -(-count // cluster.size))
            for span in list(spans(count, at_once))[cluster.rank :: cluster.size]:
                some = store.selection.record_ids(range(count)[span]) if ids is None else ids[span]
                sound, views = store.read_widening(some, self._meter)
                if views:
                    yield some[sound], measure(ColumnPlan(views[name]), field)

        with closing(self._store(name, all_fields)) as store:
            return joined(cluster, cluster.agree(lambda: list(read(store))), len(store.catalog))

    def _store(self, name: str, all_fields: bool) -> Store:
        """It holds nothing."""
        corpus, cluster, catalog, source = self._corpus, self._cluster, self._corpus.catalog, self._source
        reader, has_arrays = as_held(corpus.reader), format_of(corpus.reader.name).holds_arrays
        if name in catalog.per_sequence:
            store = trajectory_store(corpus, cluster, self._meter, Workers(0, ""), [name])
            store.files.unneeded = partial(corpus.unneeded_trajectories, self._excluded)
            return store
        known = [*(catalog.fields or reader.fields or [name]), *catalog.values, *catalog.per_sequence]
        if name not in known:
            self._refuse(f"{NEED}: {unknown('field', name, known)}")
        if has_arrays:
            reader, source, alone = _by_itself(corpus, None if all_fields else [name], cluster, self._meter)
            catalog = replace(catalog, fields=alone.fields, exact=alone.exact)
        elif not isinstance(source, ArraySource):
            self._refuse(f'{NEED}, but no label file or column gives "{name}"')
        assert source
        store = Store(reader, catalog, corpus.selection, source, cluster, Workers(0, ""))
        store.files.unneeded = partial(corpus.unneeded, self._excluded)
        return store

    def _refuse(self, fault: str) -> None:
        self._cluster.raise_any(ConfigError(f"{self._corpus.reader.where}: {fault}"))


def held_lengths(store: Store, name: str) -> np.ndarray | None:
    """As `FieldReader.lengths` gives them, but from what the preload has seen. Collective."""
    field, heap, cluster = store.fields[name], store.layout, store.cluster
    if field.shape[0] is not None or not isinstance(heap, Heap):
        lengths = np.full(len(store.catalog), field.shape[0])
    else:
        found = [
            (store.selection.record_ids(slots), heap.shapes(np.asarray(slots))[name][:, 0].astype(np.int32))
            for slots in store.placement.mine()
        ]
        if (everyones := joined(cluster, found, len(store.catalog))) is None:
            return None
        lengths = everyones.filled(0)
    lengths[[sample for sample, error in store.files.skipped.items() if isinstance(error, DamagedSample)]] = 0
    return lengths


def joined(cluster: Cluster, mine: list[tuple[np.ndarray, np.ndarray]], count: int) -> "np.ma.MaskedArray | None":
    """On rank 0, all ranks' numbers at their ids. The rest are masked."""
    everyones = [pair for pairs in cluster.collect(mine) for pair in pairs]
    if cluster.rank:
        return None
    numbers = np.ma.masked_array(
        np.zeros(count, np.result_type(np.int32, *{each.dtype for _, each in everyones})), True
    )
    for ids, values in everyones:
        numbers[ids] = values
    return numbers


def _only_value(plan: ColumnPlan, field: Field) -> np.ndarray:
    return np.ravel(made(plan, Field(plan.dtype, field.shape), BufferPool()))  # type: ignore[arg-type]


def _length(plan: ColumnPlan, field: Field) -> np.ndarray:
    return plan.shapes()[:, 0]


def _by_itself(
    corpus: Corpus, names: Sequence[str] | None, cluster: Cluster, meter: Meter, timeless: bool = False
) -> tuple[Reader, Source, Catalog]:
    """A reader of only these fields and no labels, with its source and its catalog. Collective."""
    reader, listing = as_held(corpus.reader), replace(corpus.catalog.listing, labels=None, label_file=None)
    specs = names and {name: (reader.fields or {}).get(name, FieldSpec(path=name)) for name in names}
    keys: dict[str, Any] = {"fields": specs or reader.fields, "window": Window(axis=reader.window.axis)}
    keys |= {"sample": "row", "window": Window()} if timeless else {}
    keys |= dict.fromkeys(["label_filename", "data_filename", "num_labels"])
    reader = reader.model_copy(update=keys | {"validation_fraction": 0, "tournament_fraction": 0})
    source = cluster.agree(partial(make_source, reader, listing))
    return reader, source, index(reader, listing, source, cluster, meter)
