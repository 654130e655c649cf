"""An open reader: its roles, and its end."""

import os
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from functools import partial
from types import TracebackType
from typing import Any, NoReturn, Self

import torch

from hpcreader.comm import Cluster
from hpcreader.comm.launch import NO_WORKERS
from hpcreader.config import Config
from hpcreader.core.errors import ClusterError
from hpcreader.exchange.base import Exchange
from hpcreader.feed.distributed import init_process_group
from hpcreader.feed.role import Feed, Role
from hpcreader.job.rank import Rank
from hpcreader.job.roles import check_role
from hpcreader.watchdog.attendance import close_at_exit
from hpcreader.watchdog.collectives import CollectiveClock
from hpcreader.watchdog.departure import Progress
from hpcreader.watchdog.pass_watch import PassWatch
from hpcreader.watchdog.passes import UNKNOWN, RoleHistory
from hpcreader.watchdog.shutdown import Shutdown


class Data:
    """This is what `hpcreader.open` returns. `data[role]` is that role's batches."""

    def __init__(
        self,
        config: Config,
        device: torch.device,
        rank: Rank,
        feeds: dict[str, Feed],
        exchange: Exchange,
        record: dict[str, Any] | None,
        reading: ExitStack,
        watching: ExitStack,
    ) -> None:
        cluster = rank.cluster
        self.config, self.device, self.cluster = config, device, cluster
        self.rank, self.world_size, self.local_rank = cluster.rank, cluster.size, cluster.local_rank
        self.replica, self.replicas = self.rank // config.ranks_per_replica, self.world_size // config.ranks_per_replica
        self._process = os.getpid()

        self.record = record  # the run record, on rank 0
        self._feeds, self.exchange = feeds, exchange.name
        self._roles = {name: Role(self, feed) for name, feed in feeds.items()}
        # The shutdown must not refer to the reader or its roles, or a dropped reader would never become garbage.
        self._progress = _RoleProgress(self._roles)
        stop_reading = partial(_stop_reading, cluster, feeds, exchange, reading)
        passes, calls = _watch_passes(cluster, config, feeds), _count_collectives(cluster, feeds)
        self._shutdown = Shutdown(cluster, rank.watchdog, self._progress, stop_reading, watching.close, passes, calls)
        close_at_exit(config.stall_timeout)

    @property
    def classes(self) -> dict[str, list[str]]:
        """For each field of `kind: class`, the words that its numbers stand for."""
        mixtures = (feed.prefetcher.fetcher.supply.mixture for feed in self._feeds.values())
        return {n: list(words) for each in mixtures for c in each.corpora for n, words in c.catalog.classes.items()}

    @property
    def roles(self) -> list[str]:
        return list(self._roles)

    def __contains__(self, role: str) -> bool:
        return role in self._roles

    def __iter__(self) -> Iterator[str]:
        return iter(self._roles)

    def __getitem__(self, role: str) -> Role:
        check_role(role, self._roles)
        return self._roles[role]

    def init_torch_distributed(self, backend: str | None = None, **options: Any) -> None:
        """Start torch.distributed's default group on these ranks: NCCL, XCCL or Gloo, as suits `device`. Collective."""
        self.check_usable()
        init_process_group(self.cluster, self.device, backend, options)

    def close(self) -> None:
        """Serve the other ranks until they close too, and free everything. Batches that were kept stay valid."""
        self._shutdown.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is None or isinstance(error, GeneratorExit):
            self.close()
        else:
            self._shutdown.abandon(error)

    def __del__(self) -> None:
        if hasattr(self, "_shutdown") and not self._shutdown.begun:
            self._progress.note(self._roles.values())
            self._shutdown.drop()

    def __reduce__(self) -> NoReturn:
        raise ClusterError(f"a reader cannot be pickled or copied. {NO_WORKERS}")

    def is_usable(self) -> bool:
        return not self._shutdown.begun and os.getpid() == self._process

    def check_usable(self) -> None:
        if os.getpid() != self._process:
            raise ClusterError(NO_WORKERS)
        if self._shutdown.begun:
            raise ClusterError("this reader has been closed")


class _RoleProgress:
    """It says how far the roles have come, without keeping them alive."""

    def __init__(self, roles: dict[str, Role]) -> None:
        self._roles = [weakref.ref(role) for role in roles.values()]
        self.note(roles.values())

    def __call__(self) -> Progress:
        roles = [role for reference in self._roles if (role := reference()) is not None]
        if len(roles) == len(self._roles):
            self.note(roles)
        return self._latest

    def note(self, roles: Collection[Role]) -> None:
        self._latest = Progress(tuple(role.epochs_done for role in roles), any(role.in_pass for role in roles))


def _count_collectives(cluster: Cluster, feeds: dict[str, Feed]) -> Callable[[], int]:
    """Give the cursors a clock, and return the watchdog's view of it."""
    if cluster.size == 1:
        return lambda: UNKNOWN
    clock = CollectiveClock(cluster)
    for feed in feeds.values():
        feed.cursor.clock = clock
    return clock.so_far


def _watch_passes(cluster: Cluster, config: Config, feeds: dict[str, Feed]) -> PassWatch:
    """It keeps only the cursors, since the watchdog may outlast the store."""
    roles = [(name, _epochs_differ(feed), feed.cursor) for name, feed in feeds.items()]

    def histories() -> tuple[RoleHistory, ...]:
        return tuple(RoleHistory(name, differ, *cursor.history()) for name, differ, cursor in roles)

    return PassWatch(cluster, config.ranks_per_replica, histories)


def _epochs_differ(feed: Feed) -> bool:
    order = feed.prefetcher.planner.order
    return order.role == "train" or order.shuffle or order.sampler is not None


def _stop_reading(cluster: Cluster, feeds: dict[str, Feed], exchange: Exchange, reading: ExitStack) -> None:
    for feed in feeds.values():
        feed.prefetcher.stop()
    exchange.finish()
    for feed in feeds.values():
        feed.prefetcher.close()  # before the barrier, since a fetch may be waiting for another rank's preload
    cluster.barrier()
    exchange.close()
    reading.close()
