"""Choosing how batches reach a GPU. It reads the store itself only once that has been seen to work on this machine."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch

from hpcreader.comm import Cluster
from hpcreader.core.buffers import scratch_rows
from hpcreader.core.columns import Ragged
from hpcreader.core.log import log, size_text
from hpcreader.core.workers import Workers
from hpcreader.exchange.supply import Supply
from hpcreader.feed import cuda
from hpcreader.feed.delivery import Delivery
from hpcreader.feed.pinned import PinnedDelivery
from hpcreader.kernels.buffer import Part
from hpcreader.store.layout import MEMORY
from hpcreader.transforms import BoundPipeline

TRIED = 8  # samples of each role
LOOKED_AT = 2**14  # to find them
PAGE_TABLES = 512  # bytes of registered memory for each of its own that the GPU spends on them


def choose_deliveries(
    roles: Sequence[tuple[Supply, BoundPipeline]], device: torch.device, cluster: Cluster, resources: ExitStack
) -> list[Delivery]:
    """One for each role. Collective. Registered memory is given back when `resources` closes."""
    deliveries: dict[int, Delivery] = {}
    registered: dict[int, int] = {}  # the size of each block
    fault = None
    with ExitStack() as undo:
        try:
            for number, (supply, pipeline) in enumerate(roles):
                if cuda.is_nvidia(device) and pipeline.owner_steps == len(pipeline.steps) and (part := _sample(supply)):
                    memory = supply.store.layout.memory()  # type: ignore[union-attr]
                    deliveries[number] = tried_in_place(
                        pipeline, part, memory, supply.store.workers, device, registered, undo
                    )
            resources.push(undo.pop_all())
        except Exception as error:  # a driver, a compiler or a C compiler that nobody here has met
            deliveries, registered, fault = {}, {}, f"rank {cluster.rank}: {describe(error)}"
    faults, size = [each for each in cluster.gather(fault) if each], sum(registered.values())
    if cluster.rank == 0 and faults:
        log.warning(
            f"{len(faults)} of {cluster.size} ranks cannot let their GPU read the store ({faults[0]}). "
            "Their CPUs make the same batches instead, which cross in a pinned copy"
        )
    elif cluster.rank == 0 and size:
        log.info(
            f"the GPU reads {size_text(size)} of the store in place, "
            f"which takes {size_text(size / PAGE_TABLES)} of its own memory"
        )
    kind = Delivery if device.type == "cpu" else partial(PinnedDelivery, device=device)
    return [deliveries.get(k) or kind(pipeline, supply.store.workers) for k, (supply, pipeline) in enumerate(roles)]


def tried_in_place(
    pipeline: BoundPipeline,
    part: Part,
    memory: list[np.ndarray],
    workers: Workers,
    device: torch.device,
    registered: dict[int, int],
    undo: ExitStack,
) -> Delivery:
    """Register what `registered` does not have yet, and raise unless the GPU makes the part just as the CPU does."""
    from hpcreader.feed.in_place import InPlaceDelivery  # which imports Triton

    delivery = InPlaceDelivery(pipeline, workers, device, memory)
    for block in memory:
        if len(block) and id(block) not in registered:
            cuda.register(block, device)
            registered[id(block)] = len(block)
            undo.callback(cuda.unregister, block, device)
    undo.callback(delivery.close)
    theirs, ours = (_made(each, part) for each in (delivery, Delivery(pipeline, workers)))
    for name in ours:
        if not np.array_equal(theirs[name], ours[name], equal_nan=True):
            raise ValueError(f'its values of "{name}" differ from the CPU\'s')
    return delivery


def describe(error: Exception) -> str:
    """In one line: Triton's errors quote the kernel first."""
    return (str(error).strip().splitlines() or [type(error).__name__])[-1][:300]


def _sample(supply: Supply) -> Part | None:
    """A few of the role's samples that are ready in this node's memory, if there are any."""
    order, store = supply.order, supply.store
    ids = order.ids_at(0, np.arange(min(order.size, LOOKED_AT)))
    ids = np.setdiff1d(ids, list(store.files.skipped))
    ids = ids if store.placement.everything_is_local else ids[store.owners(ids) == store.cluster.node]
    places = store.layout.places(store.selection.slots(ids))  # type: ignore[union-attr]
    ids = (ids if places is None else ids[places == MEMORY])[: max(2, min(TRIED, scratch_rows(store.sample_size)))]
    return next(supply.parts(0, ids)) if len(ids) else None


def _made(delivery: Delivery, part: Part) -> dict[str, Any]:
    buffer = delivery.buffer(len(next(iter(part.columns.values()))))
    buffer.add(Part(None, part.columns))
    columns = delivery.hand_over(delivery.finish(buffer))
    values = {name: column.values if isinstance(column, Ragged) else column for name, column in columns.items()}
    return {name: each if isinstance(each, np.ndarray) else each.numpy(force=True) for name, each in values.items()}
