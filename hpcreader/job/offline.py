"""One role of a config or a run record, without a job: no MPI, no preload and no torch."""

import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from hpcreader.catalog.indexing import index, with_labels
from hpcreader.catalog.lists import fingerprint, read_listing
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
from hpcreader.job.roles import make_order, make_steps, reader_of
from hpcreader.order import Order, Planner, Steps, select

OLD_GRAMMARS = {"hdf5": "caffe_hdf5", "numpy": "lbann_numpy"}


@dataclass(frozen=True)
class OfflineRole:
    config: Config
    reader: Reader
    catalog: Catalog  # with no fields, unless a run record says or the files had to be opened to count their samples
    roles: dict[str, np.ndarray | None]  # the selection of each of the reader's roles
    order: Order
    ranks: int
    steps: Steps
    skipped: np.ndarray | None  # None unless a run record says
    content: str = ""  # as a run record has it

    def planner(self, rank: int | None) -> Planner:
        """For that rank's shares, or with None for whole steps."""
        skipped = np.empty(0, np.int64) if self.skipped is None else self.skipped
        if rank is None:
            return Planner(self.order, replace(self.steps, ranks=1), 0, skipped)
        if not 0 <= rank < self.ranks:
            raise ConfigError(f"there is no rank {rank} among {self.ranks}: they count from 0; say how many ranks")
        return Planner(self.order, self.steps, rank // self.config.ranks_per_replica, skipped)

    def check_step(self, epoch: int, step: int) -> None:
        if epoch < 0:
            raise ConfigError(f"epochs count from 0, so there is no epoch {epoch}")
        if not 0 <= step < len(self.steps):
            raise ConfigError(
                f'there is no step {step}: role "{self.order.role}" has {len(self.steps)}, counted from 0'
            )


def offline_role(source: ConfigSource, overrides: Overrides | None, role: str, ranks: int | None) -> OfflineRole:
    skipped, content, version = None, "", records.RECORD_VERSION
    if records.MARK in source if isinstance(source, Mapping) else records.is_record(source):
        name = "config" if isinstance(source, Mapping) else os.fspath(source)
        try:
            record = dict(source) if isinstance(source, Mapping) else records.read_record(source)
            records.check_version(record, name)
            config = load_config(_recorded_config(record), overrides)
            reader, ranks = reader_of(config, role), int(record["ranks"]) if ranks is None else ranks
            described = record["readers"][config.reader.index(reader)]
            catalog, skipped = _recorded_catalog(reader, described), np.fromiter(described["skipped"], np.int64)
            content, version = str(described.get("content", "")), record[records.MARK]
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError, zlib.error) as error:
            raise StateError(f"{name}: the run record is damaged ({type(error).__name__}: {error})") from None
    else:
        config = load_config(source, overrides)
        reader = reader_of(config, role)
        if reader.batch_size_per_rank and ranks is None:
            raise ConfigError("the config sets batch_size_per_rank, so its steps depend on the ranks: say how many")
        catalog = _listed_catalog(reader)
    ranks = config.ranks_per_replica if ranks is None else ranks
    if ranks < 1:
        raise ConfigError(f"a job has at least 1 rank, not {ranks}")
    roles = select(reader, catalog)
    order = make_order(config, reader, role, len(catalog), roles[role])
    steps = make_steps(config, reader, order, ranks)
    if version == 1:  # whose splits had their reader's last_batch, and whose last steps never joined
        steps = replace(steps, last_batch=reader.last_batch, joins_last=False)
    return OfflineRole(config, reader, catalog, roles, order, ranks, steps, skipped, content)


def _listed_catalog(reader: Reader) -> Catalog:
    """Data files are opened only if their rows or groups must be counted."""
    listing = read_listing(reader)
    if not format_of(reader.name).holds_arrays or (reader.sample or listing.sample) == "file":
        return with_labels(reader, Catalog(listing, {}), Meter())
    return index(reader, listing, None, Cluster(), Meter())


def _recorded_config(record: records.Record) -> records.Record:
    """A record that leaves `shuffle` out means its default, whatever the role is called."""
    readers = [{"shuffle": reader.get("role", "train") == "train"} | reader for reader in record["config"]["reader"]]
    if record[records.MARK] == 1:  # when any list of arrays could have several paths on a line
        readers = [reader | {"name": OLD_GRAMMARS.get(reader["name"], reader["name"])} for reader in readers]
    return dict(record["config"], reader=readers)


def _recorded_catalog(reader: Reader, described: records.Record) -> Catalog:
    if not format_of(reader.name).grammar:
        raise ConfigError("this is the record of an hpcreader.cache job, whose samples only its script can make")
    catalog = with_labels(reader, records.catalog_of(described, reader), Meter())
    if fingerprint(catalog) != described["fingerprint"]:
        raise records.changed(catalog.listing, "its names, their order or their labels differ")
    return catalog
