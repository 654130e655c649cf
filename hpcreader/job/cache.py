"""The store, in front of any map-style torch Dataset."""

from contextlib import suppress
from typing import Any

from hpcreader.comm import Cluster
from hpcreader.comm.resources import cpu_share
from hpcreader.config.model import Reader
from hpcreader.core.errors import ConfigError
from hpcreader.core.listing import Listing
from hpcreader.core.meter import Meter
from hpcreader.core.randomness import global_generators_preserved
from hpcreader.feed.role import Role
from hpcreader.feed.structure import Structure
from hpcreader.formats.dataset import DatasetSource, StartAgain
from hpcreader.job.cache_settings import config_of
from hpcreader.job.dataset_workers import SpreadDatasetSource
from hpcreader.job.opening import Comm, start


def cache(dataset: Any, *, comm: Comm = None, **settings: Any) -> Role:
    """Read each item once, over all ranks, and serve the data set from the store. Collective.

    `settings` are config keys, of the top level, a reader or the data store. Batches keep the items' structure:

    with hpcreader.cache(dataset, mini_batch_size=256) as train:
        for images, labels in train:
            ...
    """
    sources: list[DatasetSource] = []

    def open_dataset(reader: Reader, cluster: Cluster, meter: Meter) -> tuple[Listing, DatasetSource]:
        if not sources:
            share = cpu_share(cluster)
            sources.append(cluster.agree(lambda: _probed(reader, dataset, int(config.get("threads") or share), meter)))
            _compare_ranks(sources[0], cluster)
        for learnt in cluster.gather(sources[0].learnt):
            sources[0].learn(*learnt)
        return sources[0].listing, sources[0]

    config, data = config_of(settings), None
    with global_generators_preserved():
        while data is None:
            with suppress(StartAgain):
                data = start(config, comm, None, open_dataset)
    [source] = sources
    source.items.stop_watching()
    for role in data.roles:
        data[role].structure = Structure(source.layout)
    return data[data.roles[0]]


def _probed(reader: Reader, dataset: Any, threads: int, meter: Meter) -> DatasetSource:
    with meter.stage("index", lambda: f"the first items of {type(dataset).__name__}"):
        return SpreadDatasetSource(reader, dataset, threads, meter)


def _compare_ranks(source: DatasetSource, cluster: Cluster) -> None:
    """Each rank reads a share of the indices for all, so an index must mean one item on every rank."""
    length, probed = cluster.broadcast((len(source.items.digests), source.probed))

    def compare() -> None:
        if length != len(source.items.digests):
            how = f"in length: {length:,} on rank 0, but {len(source.items.digests):,} on rank {cluster.rank}"
        elif rows := [row for row in probed if probed[row] != source.probed[row]]:
            how = f"in their items: item {rows[0]} on rank {cluster.rank} is not the one on rank 0"
        else:
            return
        raise ConfigError(
            f"the ranks' data sets differ {how}. Every rank must pass the same whole data set: give random_split a "
            "generator with one seed, or use validation_fraction=, and sort any list of files"
        )

    cluster.agree(compare)
