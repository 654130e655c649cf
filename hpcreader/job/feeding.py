"""From the preloaded data to each role's feed."""

from collections.abc import Iterator
from contextlib import ExitStack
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
from hpcreader.exchange.local import Local
from hpcreader.feed.advice import Advisor
from hpcreader.feed.delivery import Delivery
from hpcreader.feed.gpu import GpuDelivery
from hpcreader.feed.prefetch import PrefetchDepth, Prefetcher
from hpcreader.feed.role import Feed
from hpcreader.feed.state import identity
from hpcreader.job import run_record
from hpcreader.job.datasets.base import Dataset
from hpcreader.job.rank import Rank
from hpcreader.job.roles import make_order, make_steps
from hpcreader.job.supply import RoleSupply
from hpcreader.order import Planner


def start_feeds(
    config: Config,
    device: torch.device,
    rank: Rank,
    datasets: list[Dataset],
    usages: list[dict[str, Any]],
    resources: ExitStack,
) -> tuple[dict[str, Feed], Exchange, dict[str, Any] | None]:
    cluster = rank.cluster
    fingerprints = cluster.from_first(lambda: [fingerprint(dataset.catalog) for dataset in datasets])
    supplies = cluster.agree(lambda: [supply for dataset in datasets for supply in _supplies(config, dataset)])
    record = cluster.agree(lambda: run_record.publish(config, cluster, datasets, fingerprints))
    for dataset in datasets:
        resources.callback(dataset.close)
    exchange, feeds = _exchange(config, supplies, rank), {}
    for number, supply in enumerate(supplies):
        steps = make_steps(config, supply.dataset.reader, supply.order, cluster.size)
        planner = Planner(
            supply.order,
            steps,
            cluster.rank // config.ranks_per_replica,
            np.array(list(supply.dataset.files.skipped), np.int64),
        )
        affines, workers = supply.plan.affine, rank.workers
        delivery = GpuDelivery(affines, workers, device) if device.type == "cuda" else Delivery(affines, workers)
        step_size = (supply.sample_size() + 8) * -(-steps.batch_size // steps.ranks)
        depth = PrefetchDepth.of(step_size, supply.stacks_late, exchange)
        place = datasets.index(supply.dataset)
        feeds[supply.role] = Feed(
            Prefetcher(number, planner, exchange, delivery, None if supply.all_fixed else supply.complete, depth),
            identity(supply.order, fingerprints[place]),
            supply.dataset.catalog.names,
            Advisor(supply.role, supply.meter, workers.count + 1, speaks=cluster.rank == 0),
            usages[place],
        )
    return feeds, exchange, record


def _supplies(config: Config, dataset: Dataset) -> Iterator[RoleSupply]:
    for role, selected in dataset.selection.roles.items():
        order = make_order(config, dataset.reader, role, len(dataset.catalog), selected)
        yield RoleSupply(dataset, order, Meter(dataset.rank.watchdog.running))


def _exchange(config: Config, supplies: list[RoleSupply], rank: Rank) -> Exchange:
    cluster, wanted = rank.cluster, config.data_store.exchange
    if all(supply.dataset.placement.everything_is_local for supply in supplies):
        return Local(supplies)
    if cluster.threads_may_call_mpi and wanted != "allgather":
        return Direct(supplies, cluster, rank.watchdog)
    if not cluster.threads_may_call_mpi and cluster.rank == 0:
        log.warning("MPI did not grant THREAD_MULTIPLE, so the exchange is allgather, and does not overlap training")
    return Allgather(supplies, cluster, rank.watchdog)
