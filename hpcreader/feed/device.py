"""Choosing the device on which a rank gets its batches."""

from collections import Counter
from dataclasses import dataclass

import torch

from hpcreader.comm import Cluster, launchers
from hpcreader.core.errors import ConfigError

CHECK_BINDING = "check CUDA_VISIBLE_DEVICES, ROCR_VISIBLE_DEVICES or ZE_AFFINITY_MASK, and the launcher's GPU options"
KINDS = ("cuda", "xpu")  # those that have the streams which the feed needs. AMD's GPUs are "cuda" too


@dataclass(frozen=True)
class View:
    """The GPUs that one rank sees, and the one that its script has taken."""

    gpus: list[str]  # by UUID, since a binding renumbers them from 0
    place: int  # among all the job's ranks on its node
    current: int | None = None  # once the script has started the driver
    chosen: bool = False  # on purpose: the current GPU is 0 also if the script has only asked about it


def choose_device(setting: str, cluster: Cluster, whole_job: bool = True) -> torch.device:
    """Return this rank's device, and make a GPU the current one. It is collective."""
    if setting == "cpu":
        return torch.device("cpu")
    kind = _kind_here() if setting == "auto" else torch.device(setting).type
    view = cluster.agree(lambda: _look(setting, kind, cluster.local_rank if whole_job else _place_in_job(cluster)))
    without = int(cluster.total(not view.gpus)[0])
    if without == cluster.size:
        return torch.device("cpu")
    uneven = f'{without} of the {cluster.size} ranks see no GPU: {CHECK_BINDING}, or set "device: cpu"'
    cluster.raise_any(ConfigError(uneven) if without else None)
    index = share_out(cluster.gather_on_node(view))[cluster.local_rank]
    torch.get_device_module(kind).set_device(index)
    return torch.device(kind, index)


def identity(kind: str, index: int) -> str:
    """What tells a GPU from the others of its node, however a binding has numbered them."""
    return str(getattr(torch.get_device_module(kind).get_device_properties(index), "uuid", index))


def share_out(views: list[View]) -> list[int]:
    """Each of a node's ranks keeps the script's choice, or else takes the least used GPU of those that it sees."""
    spread = any(view.current for view in views)  # by the script, so a 0 among its choices is meant too
    choices = {k: view.current or 0 for k, view in enumerate(views) if view.chosen or (spread and view.current == 0)}
    users = Counter(views[rank].gpus[index] for rank, index in choices.items())
    for rank, view in enumerate(views):
        if rank not in choices:
            in_turn = [(view.place + k) % len(view.gpus) for k in range(len(view.gpus))]
            choices[rank] = min(in_turn, key=lambda index, gpus=view.gpus: users[gpus[index]])  # type: ignore[misc]
            users[view.gpus[choices[rank]]] += 1
    return [choices[rank] for rank in range(len(views))]


def _kind_here() -> str:
    accelerator = getattr(torch, "accelerator", None)  # which came with torch 2.6
    found = accelerator.current_accelerator().type if accelerator and accelerator.is_available() else None
    return found if found in KINDS else "cuda"


def _look(setting: str, kind: str, place: int) -> View:
    api = torch.get_device_module(kind)
    visible = api.device_count() if api.is_available() else 0
    stated = torch.device(setting).index if ":" in setting else None
    if setting != "auto" and (stated or 0) >= visible:
        raise ConfigError(f'device is "{setting}", but this rank sees {visible} GPUs: {CHECK_BINDING}')
    current = api.current_device() if api.is_initialized() else None
    # Choosing or using a GPU makes a context on it. Reading its properties does not, though that starts CUDA.
    chosen = bool(current) or (current == 0 and kind == "cuda" and torch._C._cuda_hasPrimaryContext(0))  # type: ignore[attr-defined]
    gpus = [identity(kind, index) for index in range(visible)]
    return View(gpus, place, current, chosen) if stated is None else View(gpus, place, stated, True)


def _place_in_job(cluster: Cluster) -> int:
    """Trainers that share a node each count their own ranks from 0."""
    place = launchers.local_rank()
    return cluster.local_rank if place is None else place
