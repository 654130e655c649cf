"""Any step of any run, made again from just its own files."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from hpcreader.catalog.indexing import Survey
from hpcreader.catalog.selection import Selection
from hpcreader.comm import Cluster
from hpcreader.config.overrides import Overrides
from hpcreader.core.catalog import Catalog
from hpcreader.core.columns import Column, Columns, Ragged
from hpcreader.core.errors import DamagedSample, StateError
from hpcreader.core.fields import Field, Fields, WiderFields, union
from hpcreader.core.log import log
from hpcreader.core.meter import Meter
from hpcreader.exchange.supply import Supply
from hpcreader.feed.user_steps import bound_alone
from hpcreader.formats import ArraySource, MediaSource, make_source
from hpcreader.job.agreement import ConfigSource
from hpcreader.job.offline import OfflineRole, offline_role
from hpcreader.job.rank import Rank
from hpcreader.order import StepPlan
from hpcreader.store.content import content_now, first_change
from hpcreader.store.store import Store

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
    reader, selection = (
        offline.reader.model_copy(update={"max_bad_samples": 0}),
        Selection.of(offline.catalog, offline.roles),
    )
    with closing(Store(reader, offline.catalog, selection, source, this_rank.cluster, this_rank.workers)) as store:
        supply = Supply(store, offline.order, this_rank.meter)
        if offline.skipped is None and offline.reader.max_bad_samples:
            offline = _with_holes(offline, supply, epoch, start)
        plan = offline.planner(rank).plan(epoch, start, 1)
        steps = bound_alone(supply, offline.planner(None).plan(epoch, start, 1).ids)
        columns = steps.alone(epoch, plan.ids)
        if offline.content and (k := first_change(offline.content, content_now(store, this_rank.meter))) is not None:
            raise StateError(
                f"{store.files.describe([selection.witnesses()[k]])}: it is not what the run read, so the data was "
                "written again. To see this step of today's data, give the config in place of the run record"
            )
    # Only preload, and so only a record, knows whether all the images have one size.
    if offline.skipped is None and store.decoder:
        columns = {name: _stacked_if_alike(column, steps.pipeline.fields[name]) for name, column in columns.items()}
    return Replayed(plan, columns, steps.pipeline.delivered)


def _stacked_if_alike(column: Column, field: Field) -> Column:
    if (
        not isinstance(column, Ragged)
        or field.kind not in ("image", "clip", "mask")
        or len(np.unique(column.shapes, axis=0)) != 1
    ):
        return column
    return column.values.reshape(len(column), *column.shapes[0])


def _with_holes(offline: OfflineRole, supply: Supply, epoch: int, start: int) -> OfflineRole:
    """Find the step's samples that the job would have skipped. Padding fills their holes with others to try."""
    tried: set[int] = set()
    damaged: list[int] = []
    while untried := set(offline.planner(None).plan(epoch, start, 1).ids.tolist()) - tried:
        tried |= untried
        for sample in sorted(untried):
            try:
                list(supply.parts(epoch, np.array([sample])))
            except DamagedSample as error:
                log.warning(f"skipped {error}")
                damaged.append(sample)
        if len(damaged) > offline.reader.max_bad_samples:
            raise DamagedSample(f"more samples are damaged than max_bad_samples ({offline.reader.max_bad_samples})")
        offline = replace(offline, skipped=np.array(sorted(damaged), np.int64))
    return offline
