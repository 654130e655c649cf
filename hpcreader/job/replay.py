"""Any step of any run, made again from just its own files."""

from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hpcreader.catalog.indexing import Survey
from hpcreader.catalog.mixture import Corpus
from hpcreader.catalog.sample_map import as_held
from hpcreader.comm import Cluster
from hpcreader.config.overrides import Overrides
from hpcreader.core.buffers import BufferPool
from hpcreader.core.columns import Column, Columns, Ragged
from hpcreader.core.errors import DamagedSample, StateError
from hpcreader.core.fields import BOX_KINDS, Field, Fields, WiderFields
from hpcreader.core.log import log
from hpcreader.core.meter import Meter
from hpcreader.core.randomness import global_generators_preserved
from hpcreader.exchange.role_supply import RoleSupply
from hpcreader.feed.graphs import joined
from hpcreader.feed.user_steps import bound_alone
from hpcreader.formats import MediaSource, make_source
from hpcreader.job.agreement import ConfigSource
from hpcreader.job.offline import OfflineRole, offline_role
from hpcreader.job.offline_cache import fitting, source_in
from hpcreader.job.rank import Rank
from hpcreader.job.roles import tiles_of
from hpcreader.job.stores import hold
from hpcreader.kernels.buffer import BatchBuffer
from hpcreader.order import StepPlan
from hpcreader.store.content import content_now, first_change
from hpcreader.store.corpus_store import CorpusStore


class Replayed(NamedTuple):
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
    dataset: Any = None,
) -> Any:
    """The very batch that `rank` had (default: all ranks', joined), on the CPU; with `raw`, before its transforms.

    `config` may be a run record, which knows the number of ranks and the skipped samples. For a job of
    `hpcreader.cache`, give its `dataset`, with its record or a dict of its settings.
    """
    from hpcreader.feed.batch import Batch, Fetched
    from hpcreader.feed.delivery import cut
    from hpcreader.feed.structure import Structure

    with nullcontext() if dataset is None else global_generators_preserved():
        offline = offline_role(config, overrides, role, ranks, dataset)
        plan, columns, fields = replay_arrays(offline, epoch, step, rank, raw)
    columns = joined(columns, fields)
    batch = Batch(cut(columns, 0, len(plan.ids)))
    batch.epoch, batch.step, batch.global_size = epoch, step, int(plan.global_sizes[0])
    batch._samples = Fetched.of(plan.ids, plan.valid, offline.mixture, columns), 0, len(plan.ids)
    source = source_in(offline.mixture.corpora[0].catalog)
    return Structure(source.layout)(batch) if source else batch


def replay_arrays(offline: OfflineRole, epoch: int, step: int, rank: int | None, raw: bool) -> Replayed:
    offline.check_step(epoch, step)
    start = offline.steps.of(epoch).start_of(step)
    own_ids = {part: ids for part, _, ids in offline.mixture.split(_ids_to_try(offline, epoch, start))}
    with ExitStack() as resources:
        this_rank = Rank.start(Cluster(), offline.config, resources)
        corpora = _with_fields(offline.mixture.corpora, own_ids, this_rank.meter)
        held = [resources.enter_context(closing(_hold(corpus, raw, this_rank))) for corpus in corpora]
        while True:
            try:
                return _replay(offline, held, epoch, start, rank, this_rank.meter)
            except WiderFields as wider:
                for store in (each.main for each in held if each.main.fields.keys() == wider.fields.keys()):
                    store.reset(wider.fields)


def _ids_to_try(offline: OfflineRole, epoch: int, start: int) -> np.ndarray:
    """The step's own, or any other if it has only holes."""
    ids = (planner := offline.planner(None)).plan(epoch, start, 1).ids
    return ids if len(ids) else planner.filler(epoch)[0]


def _with_fields(corpora: list[Corpus], ids: dict[int, np.ndarray], meter: Meter) -> list[Corpus]:
    """Where a file is a sample, the step's own files stand for all, unless the parts of a mix then seem to differ."""
    found = [_surveyed(corpus, np.unique(ids.get(k, [0])), meter) for k, corpus in enumerate(corpora)]
    if all(each.catalog.fields == found[0].catalog.fields for each in found):
        return found
    return [_surveyed(corpus, np.arange(len(corpus.catalog.listing)), meter) for corpus in corpora]


def _surveyed(corpus: Corpus, entries: np.ndarray, meter: Meter) -> Corpus:
    if (catalog := fitting(corpus.catalog, entries)).fields:
        return replace(corpus, catalog=catalog)
    with closing(make_source(as_held(corpus.reader), catalog.listing)) as source:
        if isinstance(source, MediaSource):
            return replace(corpus, catalog=replace(catalog, fields=source.fields))
        survey = Survey(catalog.listing, source, meter, None, all_faults=False)
        for entry in entries.tolist():
            survey.visit(entry)
    return replace(corpus, catalog=replace(catalog, fields=survey.found.fields or {}, exact=survey.found.exact))


def _hold(corpus: Corpus, raw: bool, rank: Rank) -> CorpusStore:
    # Raw samples need neither the modules nor the files that the transforms name.
    changes = {"max_bad_samples": 0} | ({"transforms": (), "validation_transforms": None} if raw else {})
    reader = corpus.reader.model_copy(update=changes)
    return hold(
        replace(corpus, reader=reader),
        source_in(corpus.catalog) or make_source(as_held(reader), corpus.catalog.listing),
        rank,
    )


def _replay(
    offline: OfflineRole, held: list[CorpusStore], epoch: int, start: int, rank: int | None, meter: Meter
) -> Replayed:
    tiles = tiles_of(offline.config, offline.mixture.reader)
    supply = RoleSupply(offline.mixture, held, offline.order, meter, None if rank is None else tiles[rank % len(tiles)])
    if offline.may_have_other_holes:
        offline = _with_holes(offline, supply, epoch, start)
    plan = offline.planner(rank).plan(epoch, start, 1)
    steps = bound_alone(supply, offline.holes, _ids_to_try(offline, epoch, start))
    columns = steps.alone(epoch, plan.keys)
    for store, content in zip((each.main for each in held), offline.contents or (), strict=False):
        if content and (k := first_change(content, content_now(store, meter))) is not None:
            raise StateError(
                f"{store.files.describe([store.selection.witnesses()[k]])}: it is not what the run read, so the data "
                "was written again. To see this step of today's data, give the config in place of the run record"
            )
    # Only preload, and so only a record, knows whether all the images have one size.
    if offline.contents is None and held[0].main.decoder:
        fields, decoded = steps.pipeline.fields, held[0].main.fields
        columns |= {name: _stacked_if_alike(columns[name], fields[name]) for name in columns if name in decoded}
    return Replayed(plan, columns, steps.pipeline.delivered)


def _stacked_if_alike(column: Column, field: Field) -> Column:
    if not isinstance(column, Ragged) or field.kind in BOX_KINDS or len(np.unique(column.shapes, axis=0)) != 1:
        return column
    return column.values.reshape(len(column), *column.shapes[0])


def _with_holes(offline: OfflineRole, supply: RoleSupply, epoch: int, start: int) -> OfflineRole:
    """Find the step's samples that the job would have skipped. Padding fills their holes with others to try."""
    tried: set[int] = set()
    while untried := set(offline.planner(None).plan(epoch, start, 1).ids.tolist()) - tried:
        tried |= untried
        for sample in sorted(untried):
            try:
                supply.fill(BatchBuffer(supply.pipeline.sent, 1, BufferPool()), epoch, np.array([sample]))
            except DamagedSample as error:
                log.warning(f"skipped {error}")
                offline = replace(offline, holes=np.union1d(offline.holes, [sample]))
        lost, reader = np.intersect1d(offline.holes, list(tried)), offline.mixture.reader
        most = sum(part.max_bad_samples for part in reader.parts)
        if len(lost) > most and (reader.parts[0].sample != "window" or len(offline.holes) >= offline.order.count):
            raise DamagedSample(f"more samples are damaged than max_bad_samples ({most})")
    return offline
