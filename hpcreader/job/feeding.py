"""From the preloaded data to each role's feed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from hpcreader.catalog.mixture import joined_fingerprint
from hpcreader.config import Config
from hpcreader.core.log import log
from hpcreader.core.meter import Meter
from hpcreader.exchange.allgather import Allgather
from hpcreader.exchange.base import Exchange
from hpcreader.exchange.direct import Direct
from hpcreader.exchange.role_supply import RoleSupply
from hpcreader.feed.advice import Advisor
from hpcreader.feed.cursor import Cursor
from hpcreader.feed.delivery import Delivery
from hpcreader.feed.fetcher import Fetcher
from hpcreader.feed.gpu_jpegs import nvimgcodec
from hpcreader.feed.jpeg_trial import start_decoding
from hpcreader.feed.prefetch import PrefetchDepth, Prefetcher
from hpcreader.feed.role import Feed
from hpcreader.feed.state import identity
from hpcreader.feed.user_steps import UserSteps, bound_together
from hpcreader.job.rank import Rank
from hpcreader.job.roles import check_holes, check_steps, make_order, make_steps, role_names, tiles_of
from hpcreader.job.stores import Identity, OpenReader
from hpcreader.order import Planner


@dataclass(frozen=True)
class ReadyRole:
    """All that can be known of a role before the exchange and the device are set up."""

    supply: RoleSupply
    user_steps: UserSteps
    planner: Planner
    identity: dict[str, Any]  # the fixed part of its resume state
    usage: Callable[[], dict[str, Any]]


def check_roles(config: Config, readers: Sequence[OpenReader], ranks: int) -> None:
    """Before the preload, which may be long."""
    if config.data_store.decode == "gpu":
        nvimgcodec()
    for each in readers:
        reader = each.mixture.reader
        tiles_of(config, reader)
        for role in () if reader.batch_budget else role_names(reader):
            check_steps(role, make_steps(config, reader, make_order(config, each.mixture, role, each.shares), ranks))


def ready_roles(config: Config, opened: OpenReader, known: Identity, rank: Rank) -> Iterator[ReadyRole]:
    """Collective."""
    cluster, mixture, holes = rank.cluster, opened.mixture, opened.holes()
    costs = opened.costs(rank.meter, preloaded=config.data_store.preload != "background")
    tiles, (replica, place) = tiles_of(config, mixture.reader), divmod(cluster.rank, config.ranks_per_replica)
    for role in role_names(mixture.reader):
        order, meter = make_order(config, mixture, role, opened.shares), Meter(rank.watchdog.running)
        steps = make_steps(config, mixture.reader, order, cluster.size, costs)
        cluster.agree(partial(check_steps, role, steps))
        cluster.agree(partial(check_holes, order, holes))
        supply = cluster.agree(
            partial(RoleSupply, mixture, opened.held, order, meter, tiles[place % len(tiles)], tiles)
        )
        user_steps = bound_together(supply, holes, cluster)
        fixed_state = identity(order, joined_fingerprint(known.fingerprints), " ".join(known.contents))
        yield ReadyRole(supply, user_steps, Planner(order, steps, replica, holes), fixed_state, opened.usage)


def choose_exchange(config: Config, roles: Sequence[ReadyRole], rank: Rank) -> Exchange:
    cluster, wanted = rank.cluster, config.data_store.exchange
    supplies = [supply for role in roles for supply in role.supply.supplies if not supply.is_local]
    if not supplies:
        return Exchange()
    if cluster.allows_threads and wanted != "allgather":
        return Direct(supplies, cluster, rank.watchdog)
    if not cluster.allows_threads and cluster.rank == 0:
        log.warning("MPI did not grant THREAD_MULTIPLE, so the exchange is allgather, and does not overlap training")
    return Allgather(supplies, cluster, rank.watchdog)


def start_feed(config: Config, role: ReadyRole, exchange: Exchange, delivery: Delivery, rank: Rank) -> Feed:
    """Collective, since all ranks must fetch the same steps at once."""
    supply, pipeline, steps, cluster = role.supply, role.user_steps.pipeline, role.planner.steps, rank.cluster
    delivery, jpegs = start_decoding(supply, pipeline, delivery, role.planner.skipped, cluster)
    background, usage = config.data_store.preload == "background", role.usage()
    on_gpu = delivery.path == "gpu" or delivery.successor is not None
    ready = not background and not usage["not_held"] + usage["spilled"] and usage.get("hold", "decoded") == "decoded"
    size = max(map(supply.size_of, (pipeline.sent, pipeline.fields))) + 8
    sizes, on_gpus, all_ready = zip(*cluster.gather((size, on_gpu, ready)), strict=True)
    compiled = pipeline.owner_steps > 0 and not pipeline.has_user_steps
    wide, planned, batch = compiled or any(on_gpus), compiled and all(all_ready), -(-steps.batch_size // steps.ranks)
    depth = PrefetchDepth.of(max(sizes), batch, len(supply.held), exchange, wide, planned, gradual=background)
    return Feed(
        Prefetcher(Fetcher(supply, exchange, role.user_steps, delivery, jpegs), role.planner, depth),
        role.identity,
        Cursor(steps),
        Advisor(supply.role, supply.meter, rank.workers.count + 1, speaks=cluster.rank == 0),
        role.usage,
    )
