"""A reader's roles: each is a selection, an order and transforms over the reader's samples."""

from collections.abc import Iterable

import numpy as np

from hpcreader.config.model import Config, Reader
from hpcreader.core.errors import ConfigError, unknown
from hpcreader.order import Order, Steps


def role_names(reader: Reader) -> list[str]:
    return [reader.role, *reader.splits]


def check_role(role: str, known: Iterable[str]) -> None:
    if role not in known:
        raise ConfigError(unknown("role", str(role), known))


def reader_of(config: Config, role: str) -> Reader:
    readers = {name: reader for reader in config.reader for name in role_names(reader)}
    check_role(role, readers)
    return readers[role]


def make_order(config: Config, reader: Reader, role: str, samples: int, selected: np.ndarray | None) -> Order:
    size = samples if selected is None else len(selected)
    return Order(role, config.seed, reader.shuffle and role == reader.role, size, selected)


def replicas(config: Config, ranks: int) -> int:
    if ranks % config.ranks_per_replica:
        raise ConfigError(f"ranks_per_replica is {config.ranks_per_replica}, which does not divide the {ranks} ranks")
    return ranks // config.ranks_per_replica


def make_steps(config: Config, reader: Reader, order: Order, ranks: int) -> Steps:
    """A replica's ranks share a batch, so here they count as one."""
    shares = replicas(config, ranks)
    batch_size = reader.mini_batch_size or (reader.batch_size_per_rank or 1) * shares
    own = None if order.role != reader.role and reader.last_batch == "drop" else reader.last_batch
    # Dropping from a role that is not shuffled would lose the same samples every time.
    last_batch = own or (config.last_batch if order.shuffle or config.last_batch == "short" else None)
    joins = (
        last_batch is None and not order.shuffle and order.size > batch_size and 0 < order.size % batch_size < shares
    )
    return Steps(order.size, batch_size, shares, last_batch, joins)


def check_steps(role: str, steps: Steps) -> None:
    if not len(steps):
        raise ConfigError(
            f'role "{role}" has {steps.samples} samples, fewer than one batch of {steps.batch_size}, so '
            '"last_batch: drop" leaves no step: use "short" or "pad", or a smaller batch'
        )
    if steps.batch_size < steps.ranks and steps.last_batch != "short":
        raise ConfigError(
            f'role "{role}" has batches of {steps.batch_size} samples, which leave some of the {steps.ranks} ranks '
            'with nothing. Raise the batch size, or set last_batch to "short" (accept empty batches): "drop" and '
            '"pad" change only the last step'
        )
    if steps.last_batch is None and steps.last_size < steps.ranks:
        raise ConfigError(
            f'role "{role}" ends with a step of {steps.last_size} samples, which leaves some of the {steps.ranks} '
            'ranks with nothing. Set last_batch to "drop" (leave it out), "pad" (repeat samples, marked by '
            'batch.valid) or "short" (accept empty batches)'
        )
