"""Choosing how batches reach a GPU. It reads the store itself only once that has been seen to work on this machine."""

from collections.abc import Sequence
from contextlib import ExitStack
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import torch

from hpcreader.comm import Cluster
from hpcreader.core.buffers import scratch_rows
from hpcreader.core.columns import Ragged
from hpcreader.core.log import log, size_text
from hpcreader.core.workers import Workers
from hpcreader.exchange.role_supply import RoleSupply
from hpcreader.exchange.supply import StaticSupply
from hpcreader.feed import cuda
from hpcreader.feed.delivery import Delivery
from hpcreader.feed.pinned import PinnedDelivery
from hpcreader.kernels.buffer import BatchBuffer, Part, as_plan
from hpcreader.store.layout import MEMORY
from hpcreader.transforms import BoundPipeline

TRIED = 8  # samples of each role
LOOKED_AT = 2**14  # to find them
PAGE_TABLES = 512  # bytes of registered memory for each of its own that the GPU spends on them


def choose_deliveries(
    roles: Sequence[tuple[RoleSupply, BoundPipeline]], device: torch.device, cluster: Cluster, resources: ExitStack
) -> list[Delivery]:
    """One for each role. Collective. Registered memory is given back when `resources` closes."""
    kind = Delivery if device.type == "cpu" else partial(PinnedDelivery, device=device)
    trial = Trial(roles, device, resources)
    if any(each.main.filling for supply, _ in roles for each in supply.held):
        deliveries = [kind(pipeline, supply.workers) for supply, pipeline in roles]
        for number, delivery in enumerate(deliveries) if cuda.is_nvidia(device) else ():
            delivery.successor = partial(trial.later, number, cluster.rank)
    else:
        trial.run()
        deliveries = [
            trial.passed.get(k) or kind(pipeline, supply.workers) for k, (supply, pipeline) in enumerate(roles)
        ]
    faults = [f"rank {rank}: {fault}" for rank, fault in enumerate(cluster.gather(trial.fault)) if fault]
    if cluster.rank == 0:
        trial.report(f"{len(faults)} of {cluster.size} ranks", faults)
    return deliveries


class Trial:
    """Whether this rank's GPU can read the store, for all roles or none."""

    def __init__(
        self, roles: Sequence[tuple[RoleSupply, BoundPipeline]], device: torch.device, resources: ExitStack
    ) -> None:
        self.passed: dict[int, Delivery] = {}
        self.fault: str | None = None
        self._roles, self._device, self._ran = roles, device, False
        self._registered: dict[int, int] = {}  # the size of each block
        self._undo = resources.enter_context(ExitStack())

    def run(self) -> None:
        self._ran = True
        try:
            for number, (supply, pipeline) in enumerate(self._roles) if cuda.is_nvidia(self._device) else ():
                if not work_for_cpu(pipeline) and (parts := _samples(supply)):
                    delivery = tried_in_place(
                        pipeline, parts, supply.workers, self._device, self._registered, self._undo
                    )
                    self.passed[number] = delivery
        except Exception as error:  # a driver, a compiler or a C compiler that nobody here has met
            self._undo.close()
            self.passed, self._registered, self.fault = {}, {}, describe(error)

    def later(self, number: int, rank: int) -> Delivery | None:
        """That role's better delivery, once a preload in the background has ended."""
        if not self._ran and not any(
            store.filling for supply, _ in self._roles for each in supply.held for store in each.stores
        ):
            self.run()
            if rank == 0 or self.fault:
                self.report(f"rank {rank} and perhaps others", [self.fault] if self.fault else [])
        return self.passed.get(number)

    def report(self, who: str, faults: list[str]) -> None:
        if faults:
            log.warning(
                f"{who} cannot let their GPU read the store ({faults[0]}). "
                "Their CPUs make the same batches instead, which cross in a pinned copy"
            )
        elif size := sum(self._registered.values()):
            log.info(
                f"the GPU reads {size_text(size)} of the store in place, "
                f"which takes {size_text(size / PAGE_TABLES)} of its own memory"
            )


def work_for_cpu(pipeline: BoundPipeline) -> str | None:
    """The part of the config, if any, that needs a role's finished samples in the CPU's memory."""
    if pipeline.has_user_steps:
        return "a `call`"
    return "`collate: concat`" if any(field.concat for field in pipeline.fields.values()) else None


def tried_in_place(
    pipeline: BoundPipeline,
    parts: Sequence[Part],
    workers: Workers,
    device: torch.device,
    registered: dict[int, int],
    undo: ExitStack,
) -> Delivery:
    """Register what `registered` does not have yet, and raise unless the GPU makes the parts just as the CPU does."""
    from hpcreader.feed.in_place import InPlaceDelivery  # which imports Triton

    memories = [plan.source.memory for part in parts for plan in map(as_plan, part.columns.values())]
    delivery = InPlaceDelivery(pipeline, workers, device, memories)
    for block in (block for memory in memories for block in memory):
        if len(block) and id(block) not in registered:
            cuda.register(block, device)
            registered[id(block)] = len(block)
            undo.callback(cuda.unregister, block, device)
    undo.callback(delivery.close)
    for part in parts:
        theirs, ours = (_made(each, part) for each in (delivery, Delivery(pipeline, workers)))
        for name in ours:
            if not np.array_equal(theirs[name], ours[name], equal_nan=True):
                raise ValueError(f'its values of "{name}" differ from the CPU\'s')
    return delivery


def describe(error: Exception) -> str:
    """In one line: Triton's errors quote the kernel first."""
    return (str(error).strip().splitlines() or [type(error).__name__])[-1][:300]


def _samples(role: RoleSupply) -> list[Part]:
    """Of each supply, a few items that are ready in this node's memory, if there are any."""
    keys = role.order.keys_at(0, np.arange(min(role.order.size, LOOKED_AT)))[1]
    parts = []
    for supply, items, _ in role.routes(keys):
        if isinstance(supply, StaticSupply) or not (store := supply.store).layout:
            continue
        items = items if supply.is_local else items[supply.owners(items) == store.cluster.node]
        records = supply.records(items)
        places = store.layout.places(store.selection.slots(records))
        ready = ~np.isin(records, list(store.files.skipped)) & (places is None or places == MEMORY)
        items = items[ready][: max(2, min(TRIED, scratch_rows(store.sample_size)))]
        if len(items) and (part := next(supply.parts(0, items))):
            held = {n: plan for n, plan in part.columns.items() if as_plan(plan).source.memory is store.layout.memory()}
            parts += [Part(None, held)] if held else []
    return parts


def _made(delivery: Delivery, part: Part) -> dict[str, Any]:
    """As a batch of nothing but these items."""
    delivery, plans = copy(delivery), {name: as_plan(column) for name, column in part.columns.items()}
    fields = {name: delivery.fields[name] for name in plans}
    delivery.fields = {n: field.row if len(plans[n].shape) < len(field.shape) else field for n, field in fields.items()}
    buffer = delivery.buffer(len(next(iter(plans.values()))))
    buffer.add(part)
    return values_of(delivery, buffer)


def values_of(delivery: Delivery, buffer: BatchBuffer) -> dict[str, Any]:
    """Of the finished fetch, on the CPU."""
    columns = delivery.hand_over(delivery.finish(buffer))
    values = {name: column.values if isinstance(column, Ragged) else column for name, column in columns.items()}
    return {name: each if isinstance(each, np.ndarray) else each.numpy(force=True) for name, each in values.items()}
