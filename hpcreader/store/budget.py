"""A node's memory and spill disk, as all roles draw on them."""

import shutil
import threading

from hpcreader.comm import Cluster, resources
from hpcreader.config import expand_path
from hpcreader.config.model import DataStore
from hpcreader.core.errors import ConfigError
from hpcreader.core.log import log, size_text

RANK_RESERVE = 256 * 2**20  # for windows and batches
USABLE_DISK = 0.9


class MemoryBudget:
    """It counts the bytes that are left, which are the same on all the ranks of a node. Making one is collective."""

    def __init__(self, cluster: Cluster, settings: DataStore) -> None:
        free = min(cluster.gather_on_node(resources.free_memory()))
        held = max(cluster.gather_on_node(cluster.memory_of_others()))  # the job's open readers share one half
        half = max(0, int((free + held) / 2 * resources.share_of_node(cluster)) - held)
        self.memory = half if settings.max_mem is None else int(settings.max_mem)
        most = max(free - RANK_RESERVE * cluster.local_size, half)
        if self.memory > most and cluster.rank == 0:
            log.warning(
                f"max_mem is {size_text(self.memory)}, but the job has only {size_text(free)} free on this node: "
                f"the store takes at most {size_text(most)}"
            )
        self.limit = self.memory = min(self.memory, most)
        self.spill_dir, disk = cluster.agree(lambda: _spill_place(settings.spill_dir))
        self.disk = min(cluster.gather_on_node(disk))
        self._warned = threading.Lock()

    def warn_disk_full(self, cause: str | None) -> None:
        if self._warned.acquire(blocking=False):
            log.warning(f"cannot write to spill_dir {self.spill_dir} ({cause}): the rest will be read from its files")


def _spill_place(written: str | None) -> tuple[str | None, int]:
    if written is None:
        return None, 0
    folder = expand_path(written)
    try:
        return folder, int(shutil.disk_usage(folder).free * USABLE_DISK)
    except OSError as error:
        raise ConfigError(f"spill_dir {folder}: {error.strerror}: it must exist on every node") from None
