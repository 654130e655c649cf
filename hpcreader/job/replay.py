"""Any step of any run, made again from just its own files."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from hpcreader.catalog.indexing import Survey
from hpcreader.comm import Cluster
from hpcreader.config.overrides import Overrides
from hpcreader.core.buffers import BufferPool
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import DamagedSample
from hpcreader.core.fields import Columns, Fields, WiderFields, union
from hpcreader.core.log import log
from hpcreader.core.meter import Meter
from hpcreader.exchange.base import filled
from hpcreader.feed.finishing import normalise
from hpcreader.formats import ArraySource, MediaSource, make_source
from hpcreader.job.agreement import ConfigSource
from hpcreader.job.datasets.base import Selection
from hpcreader.job.datasets.making import make_dataset
from hpcreader.job.offline import OfflineRole, offline_role
from hpcreader.job.rank import Rank
from hpcreader.job.supply import RoleSupply
from hpcreader.order import StepPlan

if TYPE_CHECKING:
    from hpcreader.feed.batch import Batch


@dataclass(frozen=True)
class Replayed:
    plan: StepPlan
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
    batch._samples = plan.ids, plan.valid, 0, len(plan.ids), offline.catalog.names
    return batch


def replay_arrays(offline: OfflineRole, epoch: int, step: int, rank: int | None, raw: bool) -> Replayed:
    offline.check_step(epoch, step)
    # Raw samples need neither the modules nor the files that the transforms name.
    changes = {"transforms": (), "validation_transforms": None} if raw else {}
    offline = replace(offline, reader=offline.reader.model_copy(update=changes))
    start = step * offline.steps.batch_size
    with ExitStack() as resources:
        this_rank = Rank.start(Cluster(), offline.config, resources)
        source = make_source(offline.reader, offline.catalog.listing)
        if not offline.catalog.fields:
            ids = offline.planner(None).plan(epoch, start, 1).ids
            offline = replace(offline, catalog=_with_fields(offline.catalog, source, ids, this_rank.meter))
        while True:
            try:
                return _replay(offline, source, epoch, start, rank, this_rank)
            except WiderFields as wider:
                fields = union(offline.catalog.fields, wider.fields)
                offline = replace(offline, catalog=replace(offline.catalog, fields=fields))


def _with_fields(catalog: Catalog, source: ArraySource | MediaSource, ids: np.ndarray, meter: Meter) -> Catalog:
    """Where a file is a sample, the step's own files stand for all."""
    if isinstance(source, MediaSource):
        return replace(catalog, fields=source.fields)
    survey = Survey(catalog.listing, source, meter, None, all_faults=False)
    for entry in np.unique(ids).tolist():
        survey.visit(entry)
    return replace(catalog, fields=survey.found.fields or {}, exact=survey.found.exact)


def _replay(
    offline: OfflineRole, source: ArraySource | MediaSource, epoch: int, start: int, rank: int | None, this_rank: Rank
) -> Replayed:
    reader, pool = offline.reader.model_copy(update={"max_bad_samples": 0}), BufferPool()
    with closing(make_dataset(reader, offline.catalog, Selection(offline.roles, None), this_rank, source)) as dataset:
        # Only preload, and so only a record, knows whether all the images have one size.
        guess_shapes = offline.skipped is None and isinstance(source, MediaSource)
        supply = RoleSupply(dataset, offline.order, this_rank.meter, guess_shapes=guess_shapes)
        if offline.skipped is None and offline.reader.max_bad_samples:
            offline = _with_holes(offline, supply, epoch, start)
        plan = offline.planner(rank).plan(epoch, start, 1)
        columns = filled(supply, epoch, plan.ids, pool)
    columns = normalise(supply.complete(columns), supply.plan.affine, pool, this_rank.workers)
    floats = {name: replace(supply.plan.fields[name], dtype=np.dtype(np.float32)) for name in supply.plan.affine}
    return Replayed(plan, columns, supply.plan.fields | floats)


def _with_holes(offline: OfflineRole, supply: RoleSupply, epoch: int, start: int) -> OfflineRole:
    """Find the step's samples that the job would have skipped. Padding fills their holes with others to try."""
    tried: set[int] = set()
    damaged: list[int] = []
    while untried := set(offline.planner(None).plan(epoch, start, 1).ids.tolist()) - tried:
        tried |= untried
        for sample in sorted(untried):
            try:
                supply.dataset.samples(np.array([sample]), None, supply.meter)(0)
            except DamagedSample as error:
                log.warning(f"skipped {error}")
                damaged.append(sample)
        if len(damaged) > offline.reader.max_bad_samples:
            raise DamagedSample(f"more samples are damaged than max_bad_samples ({offline.reader.max_bad_samples})")
        offline = replace(offline, skipped=np.array(sorted(damaged), np.int64))
    return offline
