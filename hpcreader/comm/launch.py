"""Choosing the transport that suits the launcher, and refusing a launch whose processes did not find each other."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from typing import Any

from hpcreader.comm import launchers
from hpcreader.comm.cluster import Cluster
from hpcreader.comm.group import RankGroup
from hpcreader.comm.transport import Peers
from hpcreader.core.errors import ClusterError

NO_WORKERS = (
    "hpcreader cannot be used from a forked or spawned DataLoader worker: iterate over the role itself, "
    "which already prefetches on threads"
)
OWN_GROUP = "If this process is a rank that the script has spawned, call torch.distributed.init_process_group first"

_forked_from_a_rank = False


def join(comm: Any = None, meet: Callable[[RankGroup], None] | None = None) -> Cluster:
    """Return the ranks of `comm`, which is MPI's communicator or torch's process group, or else of the whole job.

    It is collective. `meet` is called before anything that waits for the other ranks.
    """
    _refuse_workers()
    peers = _peers(comm)
    if meet and peers:
        meet(RankGroup.of(peers))
    return Cluster(peers)


def launched() -> bool:
    return launchers.launched() or started_by_torch()


def started_by_torch() -> bool:
    """Whether the innermost launcher is torch's. Under srun, its processes all inherit one rank's place in MPI."""
    known = launchers.size()
    return launchers.under_torchrun() or (known is not None and _torch_processes() > known)


def trainer_number(comm: Any) -> int | None:
    """Return which part of the job `comm` is, if the job was split evenly, in blocks or in turn."""
    if comm is None or (peers := _peers(comm)) is None:
        return 0
    ranks, parts = sorted(peers.members), peers.job_size // len(peers.members)
    first = ranks[0]
    if ranks == list(range(first, first + len(ranks))) and first % len(ranks) == 0:
        return first // len(ranks)
    return first if ranks == list(range(first, peers.job_size, parts)) else None


def _peers(comm: Any) -> Peers | None:
    """There are none for one process that has no use for a transport."""
    if started_by_torch() if comm is None else type(comm).__module__.startswith("torch"):
        return _torch_peers(comm)
    sign = launchers.sign_of_peers()
    try:
        from hpcreader.comm.mpi.facts import library
        from hpcreader.comm.mpi.peers import MpiPeers
    except (ImportError, RuntimeError) as error:
        if not sign:
            return _torch_peers(None)
        raise ClusterError(
            f'no MPI library could be loaded: load the site\'s MPI module, or install the "mpich" extra ({error})'
        ) from None
    peers = MpiPeers(comm)
    if peers.job_size == 1 and not peers.alone_on_purpose:
        if sign:
            raise ClusterError(
                f"{sign[0]}, but MPI sees 1, so each would read everything. The library is {library()}: {sign[1]}"
            )
        return _torch_peers(None) or peers
    return peers


def _torch_peers(group: Any) -> Peers | None:
    if _torch_processes() == 1:
        return None
    from hpcreader.comm.tcp.peers import TcpPeers

    return TcpPeers(group)


def _refuse_workers() -> None:
    """A child cannot stand in for its rank. One that has made a process group of its own is a rank itself."""
    if "torch" in sys.modules and sys.modules["torch"].utils.data.get_worker_info():
        raise ClusterError(NO_WORKERS)
    is_rank = not multiprocessing.parent_process() or (
        _default_group_size() and started_by_torch() and not _forked_from_a_rank
    )
    if not is_rank and (launchers.sign_of_peers() or _torch_processes() > 1):
        raise ClusterError(f"{NO_WORKERS}. {OWN_GROUP}")


def _torch_processes() -> int:
    """Return how many processes torch has been told that there are."""
    return _default_group_size() or launchers.torch_size()


def _default_group_size() -> int | None:
    distributed = sys.modules.get("torch.distributed")
    started = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed.get_world_size() if distributed and started else None


def _note_fork() -> None:
    global _forked_from_a_rank
    _forked_from_a_rank = _default_group_size() is not None


os.register_at_fork(after_in_child=_note_fork)
