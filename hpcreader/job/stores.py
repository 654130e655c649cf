"""From a reader's config to its store, ready to be preloaded."""

from collections.abc import Callable
from functools import partial

from hpcreader.catalog.indexing import index, open_list
from hpcreader.catalog.leaks import refuse_shared_samples
from hpcreader.catalog.selection import Selection
from hpcreader.comm import Cluster
from hpcreader.config import Config
from hpcreader.config.model import Reader
from hpcreader.core.listing import Listing
from hpcreader.core.meter import Meter
from hpcreader.formats import ArraySource, MediaSource
from hpcreader.job.rank import Rank
from hpcreader.job.roles import check_steps, make_order, make_steps
from hpcreader.order import select
from hpcreader.store.store import Store

OpenList = Callable[[Reader, Cluster, Meter], tuple[Listing, ArraySource | MediaSource]]


def check_roles(config: Config, stores: list[Store], rank: Rank) -> None:
    """Refuse, before the preload, steps that would leave a rank with nothing and samples that leak. Collective."""
    for store in stores:
        for role, selected in store.selection.roles.items():
            order = make_order(config, store.reader, role, len(store.catalog), selected)
            rank.cluster.agree(partial(check_steps, role, make_steps(config, store.reader, order, rank.cluster.size)))
    refuse_leaks(stores, rank)


def refuse_leaks(stores: list[Store], rank: Rank) -> None:
    refuse_shared_samples(
        [(each.reader, each.catalog, each.selection.roles) for each in stores], rank.cluster, rank.meter
    )


def open_store(reader: Reader, rank: Rank, lists: OpenList = open_list, all_faults: bool = False) -> Store:
    """Parse the list, index its files, join the labels and select. Collective."""
    cluster = rank.cluster
    listing, source = lists(reader, cluster, rank.meter)
    catalog = index(reader, listing, source, cluster, rank.meter, all_faults)
    selection = cluster.from_first(lambda: Selection.of(catalog, select(reader, catalog)))
    return cluster.agree(lambda: Store(reader, catalog, selection, source, cluster, rank.workers))
