"""One role of a config or a run record, without a job: no MPI, no preload and no torch."""

import os
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from hpcreader.catalog.exclusion import excluded_ids
from hpcreader.catalog.indexing import index, with_labels
from hpcreader.catalog.lists import fingerprint, number_classes_together, read_listing
from hpcreader.catalog.mixture import Corpus, Mixture
from hpcreader.catalog.sample_map import as_held, with_free_lengths
from hpcreader.catalog.selection import Selection
from hpcreader.comm import Cluster
from hpcreader.config import Config, load_config
from hpcreader.config.formats import format_of
from hpcreader.config.model import Reader
from hpcreader.config.overrides import Overrides
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError, StateError
from hpcreader.core.meter import Meter
from hpcreader.job import run_record as records
from hpcreader.job.agreement import ConfigSource
from hpcreader.job.cache_settings import config_of
from hpcreader.job.offline_cache import catalog_of_items, source_in
from hpcreader.job.old_records import restated
from hpcreader.job.roles import check_budget, check_holes, checked_costs, make_order, make_steps, reader_of
from hpcreader.order import AnySteps, Order, Planner, Steps
from hpcreader.store.one_field import FieldReader, find_shares


@dataclass(frozen=True)
class OfflineRole:
    config: Config
    mixture: Mixture  # whose catalogs have no fields, unless a run record says or files had to be opened for counting
    order: Order
    ranks: int
    steps: AnySteps
    holes: np.ndarray  # the excluded ids, and the damaged ones if a run record says
    contents: list[str] | None  # of each list, as a run record has it; None if there is no record

    def planner(self, rank: int | None) -> Planner:
        """For that rank's shares, or with None for whole steps."""
        if rank is None:
            return Planner(self.order, replace(self.steps, ranks=1), 0, self.holes)
        if not 0 <= rank < self.ranks:
            raise ConfigError(f"there is no rank {rank} among {self.ranks}: they count from 0; say how many ranks")
        return Planner(self.order, self.steps, rank // self.config.ranks_per_replica, self.holes)

    @property
    def may_have_other_holes(self) -> bool:
        return self.contents is None and any(part.max_bad_samples for part in self.mixture.reader.parts)

    def check_step(self, epoch: int, step: int) -> None:
        if epoch < 0:
            raise ConfigError(f"epochs count from 0, so there is no epoch {epoch}")
        if step not in range(count := len(self.steps.of(epoch))):
            raise ConfigError(f'there is no step {step}: role "{self.order.role}" has {count}, counted from 0')


def offline_role(
    source: ConfigSource, overrides: Overrides | None, role: str, ranks: int | None, dataset: object = None
) -> OfflineRole:
    """With the `dataset` of a job of `hpcreader.cache`, the source may also be that call's settings."""
    if records.MARK in source if isinstance(source, Mapping) else records.is_record(source):
        name = "config" if isinstance(source, Mapping) else os.fspath(source)
        try:
            record = dict(source) if isinstance(source, Mapping) else records.read_record(source)
            records.check_version(record, name)
            return _recorded_role(record, overrides, role, ranks, dataset)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError, zlib.error) as error:
            raise StateError(f"{name}: the run record is damaged ({type(error).__name__}: {error})") from None
    are_settings = dataset is not None and isinstance(source, Mapping) and not {"reader", "data_reader"} & set(source)
    config = load_config(config_of(source) if are_settings else source, overrides)  # type: ignore[arg-type]
    reader = reader_of(config, role)
    if reader.batch_size_per_rank and ranks is None:
        raise ConfigError("the config sets batch_size_per_rank, so its steps depend on the ranks: say how many")
    mixture = _mixture(config, reader, lambda part, _: with_free_lengths(part, _listed_catalog(as_held(part), dataset)))
    excluded = excluded_ids(mixture)
    return _role(config, mixture, role, config.ranks_per_replica if ranks is None else ranks, excluded)


def _recorded_role(
    record: records.Record, overrides: Overrides | None, role: str, ranks: int | None, dataset: object
) -> OfflineRole:
    config = load_config(_recorded_config(record), overrides)
    reader = reader_of(config, role)
    mixture = _mixture(config, reader, lambda part, k: _recorded_catalog(as_held(part), record["readers"][k], dataset))
    lists = [record["readers"][k] for k, (owner, _) in enumerate(_parts(config)) if owner is reader]
    for corpus, described in zip(mixture.corpora, lists, strict=True):
        if format_of(corpus.reader.name).grammar and fingerprint(corpus.catalog) != described["fingerprint"]:
            raise records.changed(corpus.catalog.listing, "its names, their order or their labels differ")
    excluded = np.concatenate(
        [np.array(each.get("excluded", ()), np.int64) + mixture.firsts[k] for k, each in enumerate(lists)]
    )
    skipped = [each["skipped"] for each in lists]
    offline = _role(config, mixture, role, int(record["ranks"]) if ranks is None else ranks, excluded, skipped)
    # In version 1 splits had their reader's last_batch, and last steps never joined.
    if record[records.MARK] == 1 and isinstance(offline.steps, Steps):
        offline = replace(
            offline, steps=replace(offline.steps, last_batch=reader.last_batch or config.last_batch, joins_last=False)
        )
    holes = mixture.holes(excluded, ((each["skipped"], each.get("skipped_sequences", ())) for each in lists))
    return replace(offline, holes=holes, contents=[str(each.get("content", "")) for each in lists])


def _parts(config: Config) -> list[tuple[Reader, Reader]]:
    return [(reader, part) for reader in config.reader for part in reader.parts]


def _mixture(config: Config, reader: Reader, catalog_of: Callable[[Reader, int], Catalog]) -> Mixture:
    """Classes are numbered over all the lists that have any, so those of other readers may have to be read too."""
    needed = [
        (owner, part, catalog_of(part, k))
        for k, (owner, part) in enumerate(_parts(config))
        if owner is reader or (_has_classes(reader) and _has_classes(part))
    ]
    catalogs = number_classes_together([part for _, part, _ in needed], [catalog for *_, catalog in needed])
    own = [(part, catalog) for (owner, part, _), catalog in zip(needed, catalogs, strict=True) if owner is reader]
    return Mixture(reader, [Corpus(*pair, Selection.of(*pair)) for pair in own])


def _has_classes(reader: Reader) -> bool:
    return any(spec.kind == "class" for part in reader.parts for spec in (part.fields or {}).values())


def _role(
    config: Config,
    mixture: Mixture,
    role: str,
    ranks: int,
    excluded: np.ndarray,
    skipped: list[list[int]] | None = None,
) -> OfflineRole:
    """Weights and a batch budget that come from the data files are read from them."""
    if ranks < 1:
        raise ConfigError(f"a job has at least 1 rank, not {ranks}")
    cluster, meter, costs = Cluster(), Meter(), None
    sources = [source_in(corpus.catalog) for corpus in mixture.corpora]
    shares = find_shares(mixture, config.seed, excluded, cluster, meter, sources)
    order = make_order(config, mixture, role, shares)
    check_holes(order, excluded)
    if budget := mixture.reader.batch_budget:
        check_budget(mixture)
        lengths = [
            FieldReader(corpus, mixture.within(k, excluded), cluster, meter, sources[k]).lengths(
                budget.field, skipped[k] if skipped else None
            )
            for k, corpus in enumerate(mixture.corpora)
        ]
        costs = checked_costs(mixture, lengths, excluded)
    return OfflineRole(
        config, mixture, order, ranks, make_steps(config, mixture.reader, order, ranks, costs), excluded, None
    )


def _listed_catalog(reader: Reader, dataset: object) -> Catalog:
    """Data files are opened only if their rows or groups must be counted."""
    if dataset is not None or not format_of(reader.name).grammar:
        return catalog_of_items(reader, dataset, None)
    listing = read_listing(reader)
    if not format_of(reader.name).holds_arrays or (reader.sample or listing.sample) == "file":
        return with_labels(reader, Catalog(listing, {}), Meter())
    return index(reader, listing, None, Cluster(), Meter())


def _recorded_config(record: records.Record) -> records.Record:
    """A record that leaves `shuffle` out means its default, whatever the role is called."""
    readers = [{"shuffle": reader.get("role", "train") == "train"} | reader for reader in record["config"]["reader"]]
    if record[records.MARK] == 1:
        readers = list(map(restated, readers, record["readers"]))
    return dict(record["config"], reader=readers)


def _recorded_catalog(reader: Reader, described: records.Record, dataset: object) -> Catalog:
    if dataset is not None or not format_of(reader.name).grammar:
        return catalog_of_items(reader, dataset, described)
    return with_labels(reader, records.catalog_of(described, reader), Meter())
