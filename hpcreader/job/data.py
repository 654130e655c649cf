"""An open reader: its roles, and its end."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from types import TracebackType
from typing import Any, NoReturn, Self

import numpy as np
import torch

from hpcreader.cluster.ending import Ending
from hpcreader.cluster.launch import NO_WORKERS
from hpcreader.config import Config
from hpcreader.core.errors import ClusterError
from hpcreader.core.log import log
from hpcreader.core.meter import Meter
from hpcreader.feed.advice import Advisor
from hpcreader.feed.delivery import Delivery
from hpcreader.feed.distributed import init_process_group
from hpcreader.feed.gpu import GpuDelivery
from hpcreader.feed.prefetch import Prefetcher, Reach
from hpcreader.feed.role import Role
from hpcreader.feed.state import identity
from hpcreader.job import record
from hpcreader.job.datasets.base import Dataset
from hpcreader.job.rank import Rank
from hpcreader.job.roles import check_role, check_steps, make_order, make_steps
from hpcreader.job.supply import RoleSupply
from hpcreader.lists import fingerprint
from hpcreader.order import Planner
from hpcreader.store.allgather import Allgather
from hpcreader.store.direct import Direct
from hpcreader.store.exchange import Exchange
from hpcreader.store.local import Local


class Data:
    """What `hpcreader.open` returns. `data[role]` is that role's batches."""

    def __init__(
        self,
        config: Config,
        device: torch.device,
        rank: Rank,
        datasets: list[Dataset],
        usages: list[dict[str, Any]],
        resources: ExitStack,
    ) -> None:
        cluster = rank.cluster
        self.config, self.device, self.cluster = config, device, cluster
        self.rank, self.world_size, self.local_rank = cluster.rank, cluster.size, cluster.local_rank
        self.replica, self.replicas = self.rank // config.ranks_per_replica, self.world_size // config.ranks_per_replica
        self._resources, self._process = resources, os.getpid()

        fingerprints = cluster.from_first(lambda: [fingerprint(dataset.catalog) for dataset in datasets])
        self._usages = {role: usage for d, usage in zip(datasets, usages, strict=True) for role in d.selection.roles}
        supplies = cluster.agree(lambda: [supply for dataset in datasets for supply in _supplies(config, dataset)])
        #: The run record, on rank 0.
        self.record = cluster.agree(lambda: record.publish(config, cluster, datasets, fingerprints))
        for dataset in datasets:
            resources.callback(dataset.close)
        self._exchange = _exchange(config, supplies, rank)
        self.exchange = self._exchange.name
        self._prefetchers = {supply.role: self._prefetcher(k, supply, rank) for k, supply in enumerate(supplies)}
        self._roles = {
            supply.role: Role(
                self,
                self._prefetchers[supply.role],
                identity(supply.order, fingerprints[datasets.index(supply.dataset)]),
                supply.dataset.catalog.names,
                Advisor(supply.role, supply.meter, rank.workers.count + 1, speaks=self.rank == 0),
            )
            for supply in supplies
        }
        self._ending = Ending(cluster, rank.watchdog, self._shut_down, self._progress)

    @property
    def roles(self) -> list[str]:
        return list(self._roles)

    def __contains__(self, role: str) -> bool:
        return role in self._roles

    def __iter__(self) -> Iterator[str]:
        return iter(self._roles)

    def __getitem__(self, role: str) -> Role:
        check_role(role, self._roles)
        check_steps(role, self._prefetchers[role].planner.steps)
        return self._roles[role]

    def init_torch_distributed(self, backend: str | None = None, **options: Any) -> None:
        """Start torch.distributed's default group on these ranks: NCCL on GPUs, else Gloo. Collective."""
        init_process_group(self.cluster, self.device, backend, options)

    def close(self) -> None:
        """Collective: it serves the other ranks until they close too. Batches that were kept stay valid."""
        self._ending.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is None or isinstance(error, GeneratorExit):
            self.close()
        else:
            self._ending.abandon(error)

    def __reduce__(self) -> NoReturn:
        raise ClusterError(f"a reader cannot be pickled or copied. {NO_WORKERS}")

    def check_usable(self) -> None:
        if os.getpid() != self._process:
            raise ClusterError(NO_WORKERS)
        if self._ending.begun:
            raise ClusterError("this reader has been closed")

    def store_stats(self, role: str) -> dict[str, Any]:
        return dict(self._usages[role])

    def _prefetcher(self, number: int, supply: RoleSupply, rank: Rank) -> Prefetcher:
        steps = make_steps(self.config, supply.dataset.reader, supply.order, self.world_size)
        planner = Planner(supply.order, steps, self.replica, np.array(list(supply.dataset.files.skipped), np.int64))
        affines, workers = supply.plan.affine, rank.workers
        on_gpu = self.device.type == "cuda"
        delivery = GpuDelivery(affines, workers, self.device) if on_gpu else Delivery(affines, workers)
        step_size = (supply.sample_size() + 8) * -(-steps.batch_size // steps.ranks)
        reach = Reach.of(step_size, supply.stacks_late, self._exchange)
        return Prefetcher(
            number, planner, self._exchange, delivery, None if supply.all_fixed else supply.complete, reach
        )

    def _progress(self) -> list[float]:
        return [role.epochs_done for role in self._roles.values()]

    def _shut_down(self) -> None:
        for prefetcher in self._prefetchers.values():
            prefetcher.stop()
        self._exchange.finish()
        self.cluster.barrier()
        self._exchange.close()
        for prefetcher in self._prefetchers.values():
            prefetcher.close()
        self._resources.close()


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
