"""Whether a role's JPEGs can be decoded on the GPU. That too is believed only once it has been seen to work."""

import numpy as np

from hpcreader.comm import Cluster
from hpcreader.core.buffers import BufferPool
from hpcreader.core.log import log
from hpcreader.exchange.role_supply import RoleSupply
from hpcreader.exchange.supply import EncodedSupply
from hpcreader.feed import cuda
from hpcreader.feed.delivery import Delivery
from hpcreader.feed.gpu_jpegs import GpuJpegs
from hpcreader.feed.gpu_trial import LOOKED_AT, TRIED, describe, values_of, work_for_cpu
from hpcreader.kernels.buffer import BatchBuffer, as_plan
from hpcreader.transforms import BoundPipeline

TOLERANCE = 0.01  # of the values' range, on average


def start_decoding(
    supply: RoleSupply, pipeline: BoundPipeline, delivery: Delivery, holes: np.ndarray, cluster: Cluster
) -> tuple[Delivery, GpuJpegs | None]:
    """It is collective, and every rank comes to the same choice. The delivery may be a new one."""
    if not supply.encoded:
        return delivery, None
    jpegs, fault, chosen = None, None, delivery
    try:
        if delivery.device.type != "cpu":
            chosen = _able_to_place(pipeline, delivery)
        jpegs = GpuJpegs(delivery.device, supply.workers.count + 1)
        for encoded in supply.encoded.values():
            _try(jpegs, supply, encoded, chosen, holes)
    except Exception as error:
        fault = f"rank {cluster.rank}: {describe(error)}"
    if not (fault := next(filter(None, cluster.gather(fault)), None)):
        return chosen, jpegs
    if cluster.rank == 0:
        log.warning(f'the CPUs will decode all of "{supply.role}", since the GPU cannot ({fault})')
    if jpegs:
        jpegs.close()
    return delivery, None


def _able_to_place(pipeline: BoundPipeline, delivery: Delivery) -> Delivery:
    if not cuda.is_nvidia(delivery.device):
        raise ValueError("it is not NVIDIA's")
    if work := work_for_cpu(pipeline):
        raise ValueError(f"{work} needs the samples on the CPU")
    from hpcreader.feed.in_place import InPlaceDelivery  # which imports Triton

    if isinstance(delivery, InPlaceDelivery):
        return delivery
    able = InPlaceDelivery(pipeline, delivery.workers, delivery.device, [])
    able.successor = delivery.successor
    return able


def _try(jpegs: GpuJpegs, role: RoleSupply, supply: EncodedSupply, delivery: Delivery, holes: np.ndarray) -> None:
    order = role.order
    spread = order.ids_of(np.linspace(0, order.count - 1, LOOKED_AT).astype(np.int64))  # for a mix's rare parts
    keys = np.union1d(order.keys_at(0, np.arange(min(order.size, LOOKED_AT)))[1], spread)
    ids = order.ids_in(keys)
    keys, node = keys[supply.takes(ids) & ~np.isin(ids, holes)], supply.store.cluster.node
    keys = (keys if supply.is_local else keys[supply.owners(keys) == node])[:TRIED]
    if not len(keys):
        return
    files = BatchBuffer(supply.fields, len(keys), BufferPool())
    supply.fill(files, supply.parts(0, keys))
    counted = supply.meter.counts.copy()
    parts = jpegs.parts(supply, 0, keys, np.arange(len(keys)), files.finish(None))
    supply.meter.counts = counted
    if delivery.device.type == "cpu":
        return
    from hpcreader.kernels.gpu.applier import has_kernels

    if not all(has_kernels(as_plan(column)) for part in parts for column in part.columns.values()):
        raise ValueError("only crops, pads, flips, resizes, scaling and normalising run there")
    on_cpu = Delivery(supply.pipeline, delivery.workers)
    theirs, ours = delivery.buffer(len(keys)), on_cpu.buffer(len(keys))
    role.fill(ours, 0, keys, node)
    for part in parts:
        theirs.add(part)
    [name] = supply.store.fields
    pixels, expected = (
        values_of(each, buffer)[name].astype(np.float64) for each, buffer in [(delivery, theirs), (on_cpu, ours)]
    )
    if np.abs(pixels - expected).mean() > TOLERANCE * np.ptp(expected):
        raise ValueError("its pixels are far from the CPU's")
