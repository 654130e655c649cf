"""From a reader's config to its stores, ready to be preloaded."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from hpcreader.catalog.exclusion import excluded_ids
from hpcreader.catalog.indexing import index, open_list
from hpcreader.catalog.leaks import refuse_shared_samples
from hpcreader.catalog.lists import number_classes_together
from hpcreader.catalog.mixture import Corpus, Mixture
from hpcreader.catalog.sample_map import as_held, with_free_lengths
from hpcreader.catalog.selection import Selection
from hpcreader.catalog.shares import Shares
from hpcreader.comm import Cluster
from hpcreader.config.model import DataStore, Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.listing import Listing
from hpcreader.core.log import log
from hpcreader.core.meter import Meter
from hpcreader.formats import ArraySource, MediaSource
from hpcreader.formats.single import read_array
from hpcreader.job.rank import Rank
from hpcreader.job.roles import check_budget, checked_costs
from hpcreader.store.content import content_of
from hpcreader.store.corpus_store import CorpusStore
from hpcreader.store.one_field import FieldReader, find_shares, held_lengths, trajectory_store
from hpcreader.store.preload import preload, preload_in_background
from hpcreader.store.store import Store
from hpcreader.store.summary import summarise
from hpcreader.store.table import Table

LONG_PRELOAD = 2.0  # seconds

OpenList = Callable[[Reader, Cluster, Meter], tuple[Listing, ArraySource | MediaSource]]


class Identity(NamedTuple):
    """What a state and a run record know a reader by. Each has an item for each of its lists."""

    fingerprints: list[str]
    contents: list[str]


@dataclass(frozen=True)
class OpenReader:
    mixture: Mixture
    held: list[CorpusStore]
    excluded: np.ndarray
    shares: Shares | None

    @property
    def stores(self) -> list[Store]:
        return [store for each in self.held for store in each.stores]

    def holes(self) -> np.ndarray:
        """The ids, ascending, of the samples that are damaged or excluded."""
        return self.mixture.holes(self.excluded, ([s.files.skipped for s in each.stores] for each in self.held))

    def costs(self, meter: Meter, preloaded: bool) -> np.ndarray | None:
        """Of each sample, for a `batch_budget`. Collective."""
        if not (budget := self.mixture.reader.batch_budget):
            return None
        cluster, lengths = self.held[0].main.cluster, []
        for part, each in enumerate(self.held):
            store, excluded = each.main, self.mixture.within(part, self.excluded)
            # A preload reads every record only if it must, so it may not know whether an excluded one is damaged.
            known = preloaded and not (len(excluded) and isinstance(store.layout, Table))
            files = FieldReader(each.corpus, excluded, cluster, meter, store.source)
            lengths.append(held_lengths(store, budget.field) if known else files.lengths(budget.field))
        return cluster.from_first(partial(checked_costs, self.mixture, lengths, self.excluded))

    def identity(self, meter: Meter) -> Identity:
        """Collective."""
        fingerprints = self.held[0].main.cluster.from_first(self.mixture.fingerprints)
        return Identity(fingerprints, [content_of(each.main, meter) for each in self.held])

    def usage(self) -> dict[str, Any]:
        """Where this node's records are."""
        usages = [each.main.usage() for each in self.held]
        return usages[0] | {key: sum(each[key] for each in usages) for key in usages[0] if key != "hold"}

    def close(self) -> None:
        for each in self.held:
            each.close()


class Indexed(NamedTuple):
    """A reader, with a source and a catalog for each of its lists."""

    reader: Reader
    sources: list[ArraySource | MediaSource]
    catalogs: list[Catalog]


def index_reader(reader: Reader, rank: Rank, lists: OpenList = open_list, all_faults: bool = False) -> Indexed:
    """Parse each list, index its files and join the labels. Collective."""
    indexed = Indexed(reader, [], [])
    for part, held in zip(reader.parts, map(as_held, reader.parts), strict=True):
        listing, source = lists(held, rank.cluster, rank.meter)
        catalog = index(held, listing, source, rank.cluster, rank.meter, all_faults)
        indexed.sources.append(source)
        indexed.catalogs.append(with_free_lengths(part, catalog))
    return indexed


def with_common_classes(readers: Sequence[Indexed]) -> list[Indexed]:
    parts, catalogs = [p for each in readers for p in each.reader.parts], [c for each in readers for c in each.catalogs]
    numbered = iter(number_classes_together(parts, catalogs))
    return [each._replace(catalogs=list(islice(numbered, len(each.catalogs)))) for each in readers]


def open_reader(indexed: Indexed, seed: int, rank: Rank) -> OpenReader:
    """Select, and make the empty stores. Collective."""
    cluster, reader, held = rank.cluster, indexed.reader, []
    for part, source, catalog in zip(reader.parts, indexed.sources, indexed.catalogs, strict=True):
        held.append(hold(Corpus(part, catalog, cluster.from_first(partial(Selection.of, part, catalog))), source, rank))
    mixture = Mixture(reader, [each.corpus for each in held])
    cluster.agree(partial(check_budget, mixture))
    excluded = cluster.from_first(partial(excluded_ids, mixture)) if reader.exclude else np.empty(0, np.int64)
    for number, each in enumerate(held):
        each.exclude(mixture.within(number, excluded))
    shares = find_shares(mixture, seed, excluded, cluster, rank.meter, indexed.sources)
    return OpenReader(mixture, held, excluded, shares)


def hold(corpus: Corpus, source: ArraySource | MediaSource, rank: Rank) -> CorpusStore:
    """Collective."""
    cluster, specs = rank.cluster, corpus.reader.fields or {}
    trajectories = trajectory_store(corpus, cluster, rank.meter, rank.workers) if corpus.catalog.per_sequence else None
    files = {name: spec for name, spec in specs.items() if spec.file}
    statics = (
        cluster.from_first(lambda: {n: read_array(spec.file or "", spec, n) for n, spec in files.items()})
        if files
        else {}
    )
    return cluster.agree(lambda: CorpusStore(corpus, source, trajectories, statics, cluster, rank.workers))


def fill(readers: Sequence[OpenReader], settings: DataStore, meter: Meter, resources: ExitStack) -> None:
    """Preload, or begin to. Collective."""
    held, began = [each for reader in readers for each in reader.held], time.monotonic()
    stores = [store for each in held for store in each.stores]
    if settings.preload == "background":
        resources.callback(preload_in_background(stores, settings, meter).close)
    else:
        budget = preload(stores, settings, meter)
        for each in held:
            each.main.cluster.agree(each.check_damage)
            summarise(each.main, budget, each.damaged())
        if (seconds := time.monotonic() - began) > LONG_PRELOAD and stores[0].cluster.rank == 0:
            log.info(f'the preload took {seconds:.0f} s. With "preload: background" training need not wait for it')
    for foreground in (foreground for each in held for foreground in each.foregrounds.values()):
        foreground.fill(meter)


def refuse_leaks(readers: Sequence[OpenReader], rank: Rank) -> None:
    corpora = [corpus for each in readers for corpus in each.mixture.corpora]
    refuse_shared_samples([(c.reader, c.catalog, c.selection.rows) for c in corpora], rank.cluster, rank.meter)
