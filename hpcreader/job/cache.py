"""The store, in front of any map-style torch Dataset."""

from functools import partial
from typing import TYPE_CHECKING, Any

from hpcreader.comm import Cluster
from hpcreader.config import keys
from hpcreader.config.model import Reader
from hpcreader.core.errors import ConfigError
from hpcreader.core.listing import Listing
from hpcreader.core.meter import Meter
from hpcreader.feed.batch import as_batch
from hpcreader.feed.role import Role
from hpcreader.formats.dataset import DatasetSource
from hpcreader.job.opening import start

if TYPE_CHECKING:
    from mpi4py import MPI


def cache(dataset: Any, *, comm: "MPI.Intracomm | None" = None, **settings: Any) -> Role:
    """Read each item once, over all ranks, and serve the data set from the store. Collective.

    `settings` are config keys, of the top level, a reader or the data store. Batches keep the items' structure:

    with hpcreader.cache(dataset, mini_batch_size=256) as train:
        for images, labels in train:
            ...
    """
    sources = []

    def open_dataset(reader: Reader, cluster: Cluster, meter: Meter) -> tuple[Listing, DatasetSource]:
        sources.append(source := cluster.agree(partial(DatasetSource, reader, dataset)))
        sizes = cluster.gather(len(dataset))
        cluster.raise_any(
            ConfigError(f"the ranks' data sets differ in length: {sizes}") if len(set(sizes)) > 1 else None
        )
        return source.listing, source

    store = {key: settings.pop(key) for key in keys.STORE_KEYS & settings.keys()} | settings.pop("data_store", {})
    reader = {key: settings.pop(key) for key in (keys.READER_KEYS - keys.TOP_KEYS) & settings.keys()}
    config = settings | {"reader": [reader | {"name": "dataset"}], "data_store": store}
    data = start(config, comm, None, open_dataset)
    try:
        for role in data.roles:
            data[role].structure = lambda tensors: as_batch(sources[0].rebuild(tensors))
    except ConfigError:  # the same on every rank, and the caller gets nothing to close
        data.close()
        raise
    return data[data.roles[0]]
