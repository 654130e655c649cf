"""A reader's roles: each is a selection, an order and steps over the reader's samples."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from hpcreader.catalog.mixture import Mixture
from hpcreader.catalog.shares import Shares
from hpcreader.config.formats import format_of
from hpcreader.config.model import Config, Reader
from hpcreader.core.errors import ConfigError, DataError, unknown
from hpcreader.core.id_sets import places_in
from hpcreader.order import AnySteps, Order, Steps
from hpcreader.order.packs import PackedSteps, Packing


def role_names(reader: Reader) -> list[str]:
    return [reader.role, *reader.splits]


def check_role(role: str, known: Iterable[str]) -> None:
    if role not in known:
        raise ConfigError(unknown("role", str(role), known))


def reader_of(config: Config, role: str) -> Reader:
    readers = {name: reader for reader in config.reader for name in role_names(reader)}
    check_role(role, readers)
    return readers[role]


def make_order(config: Config, mixture: Mixture, role: str, shares: Shares | None) -> Order:
    """A role that was split off is neither shuffled nor weighted."""
    selected, own = mixture.selected(role), role == mixture.reader.role
    if own and shares:
        return Order(role, config.seed, mixture.reader.shuffle, shares.total, selected, shares.sampler, len(mixture))
    return Order(
        role, config.seed, mixture.reader.shuffle and own, len(mixture if selected is None else selected), selected
    )


def replicas(config: Config, ranks: int) -> int:
    if ranks % config.ranks_per_replica:
        raise ConfigError(f"ranks_per_replica is {config.ranks_per_replica}, which does not divide the {ranks} ranks")
    return ranks // config.ranks_per_replica


def tiles_of(config: Config, reader: Reader) -> list[int | None]:
    """The tile of each rank of a replica, or [None] if they all get whole samples."""
    if reader.shard and (count := math.prod(reader.shard.grid)) != config.ranks_per_replica:
        raise ConfigError(f"{reader.where}: the grid has {count} tiles, so it needs ranks_per_replica: {count}")
    return list(range(config.ranks_per_replica)) if reader.shard else [None]


def make_steps(config: Config, reader: Reader, order: Order, ranks: int, costs: np.ndarray | None = None) -> AnySteps:
    """A replica's ranks share a batch, so here they count as one. `costs` are those of a `batch_budget`."""
    shares = replicas(config, ranks)
    own = None if order.role != reader.role and reader.last_batch == "drop" else reader.last_batch
    # Dropping from a role that is not shuffled would lose the same samples every time.
    last_batch = own or (config.last_batch if order.shuffle or config.last_batch == "short" else None)
    if (budget := reader.batch_budget) and costs is not None:
        packing = Packing(order, costs, budget.max, budget.packs_per_step, None if last_batch == "pad" else last_batch)
        return PackedSteps(packing, shares)
    batch_size = reader.mini_batch_size or (reader.batch_size_per_rank or 1) * shares
    joins = (
        last_batch is None and not order.shuffle and order.size > batch_size and 0 < order.size % batch_size < shares
    )
    return Steps(order.size, batch_size, shares, last_batch, joins)


def check_budget(mixture: Mixture) -> None:
    """Outside a job, a catalog may have no fields."""
    if not (budget := mixture.reader.batch_budget):
        return
    for corpus in mixture.corpora:
        fields = corpus.catalog.fields
        kind = format_of(corpus.reader.name)
        is_array = not corpus.selection.windows and (kind.holds_arrays or not kind.grammar)
        if is_array and fields and budget.field not in fields:
            raise ConfigError(f"{corpus.reader.where}: batch_budget: {unknown('field', budget.field, fields)}")
        if not is_array or (fields and not fields[budget.field].shape):
            raise ConfigError(
                f"{corpus.reader.where}: a batch_budget counts the rows of an array, such as the nodes of a graph, but "
                f'"{budget.field}" is one number, a window or an image: give a batch size instead'
            )


def checked_costs(mixture: Mixture, lengths: list[Any], excluded: np.ndarray) -> np.ndarray:
    """Each sample's share of a `batch_budget`. One that is excluded keeps its place, however large it is."""
    budget, costs = mixture.reader.batch_budget, np.concatenate(lengths)
    assert budget
    costs[excluded] = np.minimum(costs[excluded], budget.max)
    if len(above := np.flatnonzero(costs > budget.max)):
        raise DataError(
            f'{mixture.reader.where}: "{mixture.names(above[:1])[0]}" has {costs[above[0]]:,} rows of '
            f'"{budget.field}", but a pack may have {budget.max:,}: raise its max to {costs.max():,}, or exclude '
            f"the {len(above):,} that are too large"
        )
    return costs.astype(np.min_scalar_type(budget.max))


def check_holes(order: Order, holes: np.ndarray) -> None:
    if np.count_nonzero(places_in(order.selected, holes)[1]) == order.count:
        raise ConfigError(f'role "{order.role}" has {order.count:,} samples, but all of them are excluded or damaged')


def check_steps(role: str, steps: AnySteps) -> None:
    if not len(steps):
        raise ConfigError(
            f'role "{role}" has {steps.samples} samples, fewer than one step needs, so "last_batch: drop" leaves no '
            'step: use "short" or "pad", or a smaller batch'
        )
    if isinstance(steps, PackedSteps):
        if min(steps.packing.packs_per_step, steps.samples) < steps.ranks and steps.last_batch != "short":
            raise ConfigError(
                f'role "{role}" has too few packs in a step for {steps.ranks} ranks: raise packs_per_step, or set '
                'last_batch to "short" (accept empty batches)'
            )
    elif steps.batch_size < steps.ranks and steps.last_batch != "short":
        raise ConfigError(
            f'role "{role}" has batches of {steps.batch_size} samples, which leave some of the {steps.ranks} ranks '
            'with nothing. Raise the batch size, or set last_batch to "short" (accept empty batches): "drop" and '
            '"pad" change only the last step'
        )
    elif steps.last_batch is None and steps.last_size < steps.ranks:
        raise ConfigError(
            f'role "{role}" ends with a step of {steps.last_size} samples, which leaves some of the {steps.ranks} '
            'ranks with nothing. In its reader, set last_batch to "drop" (leave it out), "pad" (repeat samples, marked '
            'by batch.valid) or "short" (accept empty batches)'
        )
