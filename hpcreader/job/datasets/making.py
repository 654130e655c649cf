"""From a reader's config to its data set, ready to be preloaded."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from hpcreader.catalog.indexing import index, open_list
from hpcreader.comm import Cluster
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.fields import Fields, union
from hpcreader.core.listing import Listing
from hpcreader.core.meter import Meter
from hpcreader.formats import ArraySource, MediaSource
from hpcreader.job.datasets.arrays import RaggedDataset, TableDataset
from hpcreader.job.datasets.base import Dataset, Selection
from hpcreader.job.datasets.media import MediaDataset
from hpcreader.job.rank import Rank
from hpcreader.order import select

OpenList = Callable[[Reader, Cluster, Meter], tuple[Listing, ArraySource | MediaSource]]


def open_dataset(reader: Reader, rank: Rank, lists: OpenList = open_list, all_faults: bool = False) -> Dataset:
    """Parse the list, index its files, join the labels and select. Collective."""
    cluster = rank.cluster
    listing, source = lists(reader, cluster, rank.meter)
    catalog = index(reader, listing, source, cluster, rank.meter, all_faults)
    selection = cluster.from_first(lambda: Selection.of(catalog, select(reader, catalog)))
    return cluster.agree(partial(make_dataset, reader, catalog, selection, rank, source))


def remade(dataset: Dataset, wider: Fields | None) -> Dataset:
    """The same data set, empty again."""
    catalog = replace(dataset.catalog, fields=union(dataset.catalog.fields, wider)) if wider else dataset.catalog
    dataset.close()
    fresh = make_dataset(dataset.reader, catalog, dataset.selection, dataset.rank, dataset.source)
    fresh.files.forgiven, fresh.files.max_bad_samples = dataset.files.forgiven, dataset.files.max_bad_samples
    return fresh


def make_dataset(
    reader: Reader, catalog: Catalog, selection: Selection, rank: Rank, source: ArraySource | MediaSource
) -> Dataset:
    if isinstance(source, MediaSource):
        return MediaDataset(reader, catalog, selection, rank, source)
    fixed = all(field.fixed for field in catalog.fields.values())
    return (TableDataset if fixed else RaggedDataset)(reader, catalog, selection, rank, source)
