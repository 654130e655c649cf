"""From a reader's config to its store, ready to be preloaded."""

from collections.abc import Callable

from hpcreader.catalog.indexing import index, open_list
from hpcreader.catalog.selection import Selection
from hpcreader.comm import Cluster
from hpcreader.config.model import Reader
from hpcreader.core.listing import Listing
from hpcreader.core.meter import Meter
from hpcreader.formats import ArraySource, MediaSource
from hpcreader.job.rank import Rank
from hpcreader.order import select
from hpcreader.store.store import Store

OpenList = Callable[[Reader, Cluster, Meter], tuple[Listing, ArraySource | MediaSource]]


def open_store(reader: Reader, rank: Rank, lists: OpenList = open_list, all_faults: bool = False) -> Store:
    """Parse the list, index its files, join the labels and select. Collective."""
    cluster = rank.cluster
    listing, source = lists(reader, cluster, rank.meter)
    catalog = index(reader, listing, source, cluster, rank.meter, all_faults)
    selection = cluster.from_first(lambda: Selection.of(catalog, select(reader, catalog)))
    return cluster.agree(lambda: Store(reader, catalog, selection, source, cluster, rank.workers))
