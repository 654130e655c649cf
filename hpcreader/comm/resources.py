"""How much memory and how many CPUs this job may use on this node."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import psutil

from hpcreader.comm import launchers
from hpcreader.comm.cluster import Cluster

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
MOST_THREADS = 16  # more only queue for the GIL


def free_memory() -> int:
    """Return the bytes that can still be had: the least that the node, or any cgroup above this process, has left."""
    room = [psutil.virtual_memory().available]
    for group in _cgroups("memory"):
        for limit_name, anonymous, shared in (
            ("memory.max", "anon", "shmem"),
            ("memory.high", "anon", "shmem"),  # beyond it the job would crawl
            ("memory.limit_in_bytes", "total_rss", "total_shmem"),
        ):
            limit = _words(group / limit_name)
            if limit and limit[0] != "max":
                words = _words(group / "memory.stat")
                used = dict(zip(words[::2], map(int, words[1::2]), strict=True))  # the page cache gives way
                room.append(int(limit[0]) - used.get(anonymous, 0) - used.get(shared, 0))
    return max(0, min(room))


def share_of_node(cluster: Cluster) -> float:
    """Return the part of this node's ranks that are in the cluster. It is below 1 where trainers share the node."""
    if cluster.job_size == cluster.size > 1:
        return cluster.share_of_machine
    on_node = launchers.local_size()
    # Where the launcher does not say, every trainer may have ranks here.
    return min(1, cluster.local_size / on_node) if on_node else cluster.size / cluster.job_size


def cpu_share(cluster: Cluster) -> int:
    """Return this rank's part of the CPUs that it may run on. It is collective."""
    mine = os.sched_getaffinity(0)
    users = Counter(cpu for cpus in cluster.gather_on_node(mine) for cpu in cpus)
    shares = [sum(1 / users[cpu] for cpu in mine), MOST_THREADS]
    for group in _cgroups("cpu"):
        quota = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if quota and quota[0] not in ("max", "-1"):
            shares.append(int(quota[0]) / int(quota[1]) / cluster.local_size)
    return max(1, round(min(shares)))


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield this process's groups and their ancestors, in either version of the hierarchy."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (CGROUPS / controllers / part for part in (group, *group.parents))


def _words(path: Path) -> list[str]:
    return path.read_text().split() if path.exists() else []
