"""Starting torch.distributed on ranks that have already joined each other."""

import socket
from functools import partial
from typing import Any

import torch
import torch.distributed as distributed

from hpcreader.comm import Cluster, launchers
from hpcreader.core.errors import ClusterError
from hpcreader.watchdog.attendance import Call, meet


def init_process_group(cluster: Cluster, device: torch.device, backend: str | None, options: dict[str, Any]) -> None:
    if distributed.is_initialized():
        return
    meet(cluster.group, Call.INIT_TORCH)
    backend = backend or distributed.Backend.default_device_backend_map.get(device.type, distributed.Backend.GLOO)
    if launchers.under_torchrun() and cluster.size == launchers.torch_size():  # which already serves a store
        return distributed.init_process_group(backend, **options)
    hosts = cluster.gather(socket.gethostname())
    host = launchers.store_host() or ("127.0.0.1" if len(set(hosts)) == 1 else hosts[0])
    # Port 0 lets the system choose, so jobs that share a node cannot collide.
    port = launchers.store_port() or 0
    # torch gives the group's timeout only to a store that it makes itself.
    connect = partial(distributed.TCPStore, timeout=options.get("timeout") or distributed.default_pg_timeout)

    def listen() -> distributed.TCPStore:
        try:
            return connect(host, port, cluster.size, True, wait_for_workers=False)
        except RuntimeError as error:
            remedy = "check MASTER_ADDR and MASTER_PORT, or unset them"
            raise ClusterError(f"rank 0 cannot listen on {host}:{port} ({error}): {remedy}") from None

    store = cluster.agree(lambda: listen() if cluster.rank == 0 else None)
    host, port = cluster.broadcast((host, store.port if store else 0))
    store = store or connect(host, port, cluster.size)
    distributed.init_process_group(backend, store=store, rank=cluster.rank, world_size=cluster.size, **options)
