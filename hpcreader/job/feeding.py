"""From the preloaded data to each role's feed."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch

from hpcreader.catalog.lists import fingerprint
from hpcreader.config import Config
from hpcreader.core.log import log
from hpcreader.core.meter import Meter
from hpcreader.exchange.allgather import Allgather
from hpcreader.exchange.base import Exchange
from hpcreader.exchange.direct import Direct
from hpcreader.exchange.supply import Supply
from hpcreader.feed.advice import Advisor
from hpcreader.feed.cursor import Cursor
from hpcreader.feed.fetcher import Fetcher
from hpcreader.feed.gpu_trial import choose_deliveries
from hpcreader.feed.prefetch import PrefetchDepth, Prefetcher
from hpcreader.feed.role import Feed
from hpcreader.feed.state import identity
from hpcreader.feed.user_steps import UserSteps
from hpcreader.job import run_record
from hpcreader.job.rank import Rank
from hpcreader.job.roles import make_order, make_steps
from hpcreader.order import Planner
from hpcreader.store.content import content_of
from hpcreader.store.store import Store


def start_feeds(
    config: Config,
    device: torch.device,
    rank: Rank,
    stores: list[Store],
    usages: list[dict[str, Any]],
    resources: ExitStack,
) -> tuple[dict[str, Feed], Exchange, dict[str, Any] | None]:
    cluster = rank.cluster
    for store in stores:
        resources.callback(store.close)
    fingerprints = cluster.from_first(lambda: [fingerprint(store.catalog) for store in stores])
    identities = [(each, content_of(store, rank.meter)) for store, each in zip(stores, fingerprints, strict=True)]
    supplies = cluster.agree(lambda: [supply for store in stores for supply in _supplies(config, store, rank)])
    user_steps = [_bound_user_steps(supply) for supply in supplies]
    record = cluster.agree(lambda: run_record.publish(config, cluster, stores, identities))
    roles = [(supply, steps.pipeline) for supply, steps in zip(supplies, user_steps, strict=True)]
    deliveries = choose_deliveries(roles, device, cluster, resources)
    on_gpu = cluster.total(*(delivery.path == "gpu" for delivery in deliveries))
    exchange, feeds = _exchange(config, supplies, rank), {}
    for number, (supply, pipeline) in enumerate(roles):
        store, place = supply.store, stores.index(supply.store)
        steps = make_steps(config, store.reader, supply.order, cluster.size)
        skipped = np.array(list(store.files.skipped), np.int64)
        planner = Planner(supply.order, steps, cluster.rank // config.ranks_per_replica, skipped)
        size = max(map(supply.size_of, (pipeline.sent, pipeline.fields)))
        wide = bool(on_gpu[number]) or (pipeline.owner_steps > 0 and not user_steps[number].any)
        depth = PrefetchDepth.of((size + 8) * -(-steps.batch_size // steps.ranks), wide, exchange)
        feeds[supply.role] = Feed(
            Prefetcher(Fetcher(number, supply, exchange, user_steps[number], deliveries[number]), planner, depth),
            identity(supply.order, *identities[place]),
            Cursor(steps.end),
            Advisor(supply.role, supply.meter, rank.workers.count + 1, speaks=cluster.rank == 0),
            usages[place],
        )
    return feeds, exchange, record


def _supplies(config: Config, store: Store, rank: Rank) -> Iterator[Supply]:
    for role, selected in store.selection.roles.items():
        order = make_order(config, store.reader, role, len(store.catalog), selected)
        yield Supply(store, order, Meter(rank.watchdog.running))


def _bound_user_steps(supply: Supply) -> UserSteps:
    """Each of the samples to try is tried by one rank of a node that has it. Collective."""
    steps, store, cluster = UserSteps(supply), supply.store, supply.store.cluster
    ids = steps.ids_to_try() if steps.any else np.empty(0, np.int64)
    mine = ids[store.owners(ids) == cluster.node][cluster.local_rank :: cluster.local_size].tolist()
    while not steps.pipeline.complete:
        tried = cluster.gather(cluster.agree(lambda: list(map(steps.try_call, mine))))
        cluster.agree(partial(steps.bind_call, [result for results in tried for result in results]))
    return steps


def _exchange(config: Config, supplies: list[Supply], rank: Rank) -> Exchange:
    cluster, wanted = rank.cluster, config.data_store.exchange
    if all(supply.store.placement.everything_is_local for supply in supplies):
        return Exchange()
    if cluster.threads_may_call_mpi and wanted != "allgather":
        return Direct(supplies, cluster, rank.watchdog)
    if not cluster.threads_may_call_mpi and cluster.rank == 0:
        log.warning("MPI did not grant THREAD_MULTIPLE, so the exchange is allgather, and does not overlap training")
    return Allgather(supplies, cluster, rank.watchdog)
