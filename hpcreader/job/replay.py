"""Any step of any run, made again from just its own files."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from hpcreader.cluster import Cluster
from hpcreader.config.overrides import Overrides
from hpcreader.core.buffers import BufferPool
from hpcreader.core.errors import DamagedSample
from hpcreader.core.fields import Columns, Fields, WiderFields, union
from hpcreader.core.log import log
from hpcreader.feed.finishing import normalise
from hpcreader.job.agreement import ConfigSource
from hpcreader.job.dataset import Rank, Selection
from hpcreader.job.datasets import make_dataset
from hpcreader.job.media import MediaDataset
from hpcreader.job.offline import OfflineRole, offline_role
from hpcreader.job.supply import RoleSupply
from hpcreader.order import Plan
from hpcreader.sources import make_source
from hpcreader.store.bundle import Bundle

if TYPE_CHECKING:
    from hpcreader.feed.batch import Batch


@dataclass(frozen=True)
class Replayed:
    plan: Plan
    columns: Columns
    fields: Fields


def replay(
    config: ConfigSource,
    *,
    epoch: int,
    step: int,
    role: str = "train",
    ranks: int | None = None,
    rank: int | None = None,
    raw: bool = False,
    overrides: Overrides | None = None,
) -> "Batch":
    """The very batch that `rank` had (default: all ranks', joined), on the CPU; with `raw`, before its transforms.

    `config` may be a run record, which knows the number of ranks and the skipped samples.
    """
    from hpcreader.feed.batch import Batch
    from hpcreader.feed.delivery import Delivery

    offline = offline_role(config, overrides, role, ranks)
    replayed = replay_arrays(offline, epoch, step, rank, raw)
    plan = replayed.plan
    batch = Batch(Delivery.cut(replayed.columns, 0, len(plan.ids)))
    batch.epoch, batch.step, batch.global_size = epoch, step, int(plan.global_sizes[0])
    batch._ids, batch._valid, batch._names = plan.ids, plan.valid, offline.catalog.names(plan.ids)
    return batch


def replay_arrays(offline: OfflineRole, epoch: int, step: int, rank: int | None, raw: bool) -> Replayed:
    offline.check_step(epoch, step)
    with ExitStack() as resources:
        this_rank = Rank.start(Cluster(), offline.config, resources)
        while True:
            try:
                return _replay(offline, epoch, step, rank, raw, this_rank)
            except WiderFields as wider:
                fields = union(offline.catalog.fields, wider.fields)
                offline = replace(offline, catalog=replace(offline.catalog, fields=fields))


def _replay(offline: OfflineRole, epoch: int, step: int, rank: int | None, raw: bool, this_rank: Rank) -> Replayed:
    reader, catalog, pool = offline.reader.model_copy(update={"max_bad_samples": 0}), offline.catalog, BufferPool()
    start, source = step * offline.steps.batch_size, make_source(reader, catalog.listing)
    with closing(make_dataset(reader, catalog, Selection(offline.roles, None), this_rank, source)) as dataset:
        # Only preload, and so only a record, knows whether all the images have one size.
        guess_shapes = offline.skipped is None and isinstance(dataset, MediaDataset)
        supply = RoleSupply(dataset, offline.order, this_rank.meter, raw, guess_shapes)
        if offline.skipped is None and offline.reader.max_bad_samples:
            whole_step = offline.planner(None).plan(epoch, start, 1).ids
            offline = replace(offline, skipped=_damaged(supply, whole_step))
        plan = offline.planner(rank).plan(epoch, start, 1)
        bundle = Bundle.empty(supply.fields, len(plan.ids), pool)
        supply.fill(epoch, plan.ids, bundle, None)
    columns = normalise(supply.complete(bundle.columns), supply.plan.affine, pool, this_rank.workers)
    return Replayed(plan, columns, supply.plan.fields)


def _damaged(supply: RoleSupply, ids: np.ndarray) -> np.ndarray:
    """Those that the job would have skipped."""
    damaged = []
    for sample in np.unique(ids)[:, None]:
        try:
            supply.dataset.samples(sample, None, supply.meter)(0)
        except DamagedSample as error:
            log.warning(f"skipped {error}")
            damaged.append(sample[0])
    return np.array(damaged, np.int64)
