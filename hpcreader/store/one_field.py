"""A number for each sample that the order depends on: its class or weight, or how many rows one of its fields has."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from hpcreader.catalog.indexing import index
from hpcreader.catalog.mixture import Corpus, Mixture
from hpcreader.catalog.sample_map import as_held
from hpcreader.catalog.shares import Shares, field_needed, shares_of
from hpcreader.comm import Cluster
from hpcreader.config.formats import format_of
from hpcreader.config.model import FieldSpec, Reader
from hpcreader.core.buffers import BufferPool, scratch_rows, spans
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError, unknown
from hpcreader.core.fields import Field
from hpcreader.core.listing import Listing
from hpcreader.core.meter import Meter
from hpcreader.core.workers import Workers
from hpcreader.formats import ArraySource, MediaSource, make_source
from hpcreader.kernels.buffer import made
from hpcreader.kernels.plan import ColumnPlan
from hpcreader.store.heap import Heap
from hpcreader.store.store import Store

Source = ArraySource | MediaSource
ROWS_AT_ONCE = 2**16


def find_shares(
    mixture: Mixture, seed: int, cluster: Cluster, meter: Meter, sources: Sequence[Source | None]
) -> Shares | None:
    """None if an epoch is one pass over the selection. Collective."""
    values = {
        k: _values(corpus, name, cluster, meter, sources[k])
        for k, corpus in enumerate(mixture.corpora)
        if (name := field_needed(corpus))
    }
    if not (mixture.reader.samples_per_epoch or mixture.reader.mix or mixture.reader.weights):
        return None
    return cluster.from_first(lambda: shares_of(mixture, seed, values))


def by_itself(
    reader: Reader, specs: dict[str, FieldSpec], listing: Listing, cluster: Cluster, meter: Meter, **keys: Any
) -> tuple[Reader, Source, Catalog]:
    """A reader of only these fields, with its source and its catalog. Collective."""
    plain = {"label_filename": None, "num_labels": None, "validation_fraction": 0, "tournament_fraction": 0}
    reader = reader.model_copy(update={"fields": specs} | plain | keys)
    source = cluster.agree(lambda: make_source(reader, listing))
    return reader, source, index(reader, listing, source, cluster, meter)


def read_numbers(
    corpus: Corpus, name: str, cluster: Cluster, meter: Meter, source: Source | None, lengths: bool
) -> np.ndarray | None:
    """That field's one value for each selected sample, or else its length, from the files. Only rank 0 gets them."""
    reader, catalog = as_held(corpus.reader), corpus.catalog
    if (catalog.fields and name not in catalog.fields) or not (format_of(reader.name).holds_arrays or source):
        fault = unknown("field", name, [*catalog.fields, *catalog.values])
        cluster.raise_any(ConfigError(f"{reader.where}: the order needs a number for each sample, from the {fault}"))
    if format_of(reader.name).holds_arrays:
        spec = (reader.fields or {}).get(name, FieldSpec(path=name))
        reader, source, alone = by_itself(reader, {name: spec}, catalog.listing, cluster, meter)
        catalog = replace(catalog, fields=alone.fields, exact=alone.exact)
    assert source
    selection, field = corpus.selection, catalog.fields[name]

    def read() -> list[tuple[np.ndarray, np.ndarray]]:
        if not (field.shape if lengths else set(field.shape) <= {1}) or isinstance(source, MediaSource):
            raise ConfigError(
                f'{reader.where}: field "{name}" is {field}, but {"rows are" if lengths else "one number is"} needed'
            )
        found = []
        with closing(Store(reader, catalog, selection, source, cluster, Workers(0, ""))) as store:
            at_once = min(ROWS_AT_ONCE, scratch_rows(store.sample_size), -(-selection.count // cluster.size))
            for span in list(spans(selection.count, at_once if field.fixed else min(at_once, 256)))[
                cluster.rank :: cluster.size
            ]:
                ids = selection.record_ids(range(selection.count)[span])
                sound, views = store.read_widening(ids, meter)
                if views:
                    plan = ColumnPlan(views[name])
                    numbers = (
                        plan.shapes()[:, 0] if lengths else made(plan, Field(plan.dtype, field.shape), BufferPool())
                    )
                    found.append((ids[sound], np.ravel(numbers)))  # type: ignore[arg-type]
        return found

    return joined(cluster, cluster.agree(read), len(catalog))


def held_lengths(store: Store, name: str) -> np.ndarray | None:
    """As `read_numbers` gives them, but from what the preload has seen. Collective."""
    field, heap, mine = store.fields[name], store.layout, store.placement.mine()
    if field.shape[0] is not None or not isinstance(heap, Heap):
        return np.full(len(store.catalog), field.shape[0])
    found = [
        (store.selection.record_ids(slots), heap.shapes(np.asarray(slots))[name][:, 0].astype(np.int32))
        for slots in mine
    ]
    return joined(store.cluster, found, len(store.catalog))


def joined(cluster: Cluster, mine: list[tuple[np.ndarray, np.ndarray]], count: int) -> np.ndarray | None:
    """On rank 0, all ranks' numbers at their ids, and 0 at the rest."""
    everyones = [pair for pairs in cluster.collect(mine) for pair in pairs]
    if cluster.rank:
        return None
    numbers = np.zeros(count, np.result_type(np.int32, *{values.dtype for _, values in everyones}))
    for ids, values in everyones:
        numbers[ids] = values
    return numbers


def _values(corpus: Corpus, name: str, cluster: Cluster, meter: Meter, source: Source | None) -> Any:
    listed = (
        corpus.catalog.labels
        if name == "label" and corpus.catalog.labels is not None
        else corpus.catalog.values.get(name)
    )
    if listed is not None and listed.size == len(listed):
        return listed.ravel()
    return read_numbers(corpus, name, cluster, meter, source, lengths=False)
