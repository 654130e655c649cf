"""How ranks learn each other's addresses: through the store in which torch's own process groups meet."""

import ipaddress
import json
import socket
import time
from collections.abc import Generator
from typing import Any

import psutil
import torch.distributed as distributed

from hpcreader.comm import launchers
from hpcreader.core.errors import ClusterError

LOOPBACK = "127.0.0.1"


def job_store() -> Any:
    """Return the default group's store, or else the one that the launcher's variables name."""
    if distributed.is_initialized():
        return distributed.distributed_c10d._get_default_store()
    if launchers.store_port() == 0:  # at which torch would try to connect for half an hour
        raise ClusterError("MASTER_PORT is 0: for a free port, give torchrun --standalone in place of --master-port=0")
    try:
        return next(distributed.rendezvous("env://"))[0]
    except (ValueError, RuntimeError) as error:
        raise ClusterError(f"cannot reach torch's store at MASTER_ADDR and MASTER_PORT: {error}") from None


def exchange(store: Any, group: int, place: int, size: int, card: list[Any]) -> Generator[None, None, list[list[Any]]]:
    """Return every rank's card, which must be unlike any earlier one, and yield while some are missing.

    A store outlives torchrun's restarts, so what it holds may be stale. Each rank therefore answers the latest call of
    the first, until it finds its own card in the result.
    """
    store, mine, call = distributed.PrefixStore(f"hpcreader/{group}", store), json.dumps(card), None
    patience = distributed.default_pg_timeout.total_seconds()
    deadline = time.monotonic() + patience
    if place == 0:
        store.set("call", mine)
    while time.monotonic() < deadline:
        if store.check(["call"]) and (latest := store.get("call").decode()) != call:
            store.set(f"{(call := latest)}/{place}", mine)
        if place == 0 and store.check(answers := [f"{call}/{each}" for each in range(size)]):
            store.set(f"{call}/all", b"[" + b",".join(store.multi_get(answers)) + b"]")
        if store.check([f"{call}/all"]) and (cards := json.loads(store.get(f"{call}/all")))[place] == card:
            return cards
        time.sleep(max(0.005, size / 5000))  # one server answers them all
        yield
    raise ClusterError(f"not every rank has called hpcreader.open within {patience / 60:g} minutes of this one")


def own_host() -> tuple[str, bool]:
    """Return the address at which other ranks find this one, and whether it must listen on all the others too."""
    if name := launchers.gloo_interface():
        families = (socket.AF_INET, socket.AF_INET6)
        found = [each for family in families for each in psutil.net_if_addrs().get(name, ()) if each.family == family]
        if not found:
            raise ClusterError(f'GLOO_SOCKET_IFNAME names "{name}", but no interface of that name has an address')
        return found[0].address, False
    if launchers.on_one_node():
        return LOOPBACK, False
    host = route_to_store()[0]
    return host, is_loopback(host)  # the store's own node may know its name by that address


def route_to_store() -> tuple[str, str]:
    """Return this node's address on the way to the store, and the store's. No packet is sent."""
    store = job_store() if distributed.is_initialized() else None
    while isinstance(store, distributed.PrefixStore):
        store = store.underlying_store
    host = getattr(store, "host", None) or launchers.store_host() or socket.gethostname()
    fault = None
    try:
        for family, *_, address in sorted(socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)):
            with socket.socket(family, socket.SOCK_DGRAM) as probe:
                if probe.connect_ex(address) == 0:
                    return probe.getsockname()[0], str(address[0])
    except OSError as error:
        fault = error
    raise ClusterError(f"there is no route to {host} ({fault or 'unreachable'}): set GLOO_SOCKET_IFNAME")


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback
