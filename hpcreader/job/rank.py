"""What all of a rank's data sets share."""

from contextlib import ExitStack, closing
from dataclasses import dataclass

from hpcreader.comm import Cluster
from hpcreader.comm.resources import cpu_share
from hpcreader.config.model import Config
from hpcreader.core.meter import Meter
from hpcreader.core.workers import Workers
from hpcreader.watchdog.watchdog import Watchdog


@dataclass(frozen=True)
class Rank:
    cluster: Cluster
    watchdog: Watchdog
    workers: Workers  # beside the thread that asks, for decoding, transforms and large copies
    meter: Meter  # of start-up

    @classmethod
    def start(cls, cluster: Cluster, config: Config, resources: ExitStack) -> "Rank":
        """It is collective. The rank's threads end when `resources` closes."""
        share = cpu_share(cluster)
        watchdog = resources.enter_context(closing(Watchdog(cluster, config.stall_timeout)))
        workers = resources.enter_context(closing(Workers((config.threads or share) - 1, "worker")))
        return cls(cluster, watchdog, workers, Meter(watchdog.running))

    @property
    def number(self) -> int | None:
        """Messages name the rank by this number, which is None in a job of one."""
        return self.cluster.rank if self.cluster.size > 1 else None
