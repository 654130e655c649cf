"""An open reader: its roles, and its end."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from types import TracebackType
from typing import Any, NoReturn, Self

import torch

from hpcreader.comm.launch import NO_WORKERS
from hpcreader.config import Config
from hpcreader.core.errors import ClusterError
from hpcreader.exchange.base import Exchange
from hpcreader.feed.distributed import init_process_group
from hpcreader.feed.role import Feed, Role
from hpcreader.job.rank import Rank
from hpcreader.job.roles import check_role
from hpcreader.watchdog.shutdown import Shutdown


class Data:
    """What `hpcreader.open` returns. `data[role]` is that role's batches."""

    def __init__(
        self,
        config: Config,
        device: torch.device,
        rank: Rank,
        feeds: dict[str, Feed],
        exchange: Exchange,
        record: dict[str, Any] | None,
        resources: ExitStack,
    ) -> None:
        cluster = rank.cluster
        self.config, self.device, self.cluster = config, device, cluster
        self.rank, self.world_size, self.local_rank = cluster.rank, cluster.size, cluster.local_rank
        self.replica, self.replicas = self.rank // config.ranks_per_replica, self.world_size // config.ranks_per_replica
        self._resources, self._process = resources, os.getpid()

        self.record = record  # the run record, on rank 0
        self._feeds, self._exchange, self.exchange = feeds, exchange, exchange.name
        self._roles = {name: Role(self, feed) for name, feed in feeds.items()}
        self._shutdown = Shutdown(cluster, rank.watchdog, self._shut_down, self._progress)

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
        """Start torch.distributed's default group on these ranks: NCCL on GPUs, else Gloo. Collective."""
        init_process_group(self.cluster, self.device, backend, options)

    def close(self) -> None:
        """Collective: it serves the other ranks until they close too. Batches that were kept stay valid."""
        self._shutdown.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is None or isinstance(error, GeneratorExit):
            self.close()
        else:
            self._shutdown.abandon(error)

    def __reduce__(self) -> NoReturn:
        raise ClusterError(f"a reader cannot be pickled or copied. {NO_WORKERS}")

    def check_usable(self) -> None:
        if os.getpid() != self._process:
            raise ClusterError(NO_WORKERS)
        if self._shutdown.begun:
            raise ClusterError("this reader has been closed")

    def _progress(self) -> list[float]:
        return [role.epochs_done for role in self._roles.values()]

    def _shut_down(self) -> None:
        for feed in self._feeds.values():
            feed.prefetcher.stop()
        self._exchange.finish()
        self.cluster.barrier()
        self._exchange.close()
        for feed in self._feeds.values():
            feed.prefetcher.close()
        self._resources.close()
