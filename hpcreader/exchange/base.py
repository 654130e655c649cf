"""What the feed asks of an exchange."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hpcreader.kernels.buffer import BatchBuffer, Part

if TYPE_CHECKING:
    from hpcreader.exchange.supply import Supply

FEW_NODES = 4


class Request(NamedTuple):
    """The items that one fetch needs of one supply on other nodes."""

    supply: int
    epoch: int
    start: int  # the fetch's first position
    wanted: Mapping[int, tuple[np.ndarray, np.ndarray]]  # for each other node that owns any: its items, and their rows
    buffer: BatchBuffer  # in which bulky arrays may land
    together: bool = True  # every rank is making the same request


class Exchange:
    """This one serves a job in which every node has all the data, and so has nothing to do."""

    name = "local"
    supplies: Sequence["Supply"] = ()  # a request names one by its number
    other_nodes = 0
    lock_step = False  # all ranks must ask for the same fetches, and so none is ever cancelled
    serves_any = True  # a rank may also ask for samples by itself
    threaded = True  # otherwise a request does the work, so there is no use in asking ahead

    def request(self, request: Request) -> Future[list[Part]]:
        raise NotImplementedError

    def finish(self) -> None:
        """This rank will ask for no more. It still answers others."""

    def close(self) -> None:
        """Every rank has finished."""


def rows_by_node(owners: np.ndarray) -> dict[int, np.ndarray]:
    """For each node that owns any, the ascending indices of its samples."""
    if not len(owners):
        return {}
    last = int(owners.max())
    if last < FEW_NODES:  # a pass for each is quicker than a sort
        return {node: rows for node in range(last + 1) if len(rows := (owners == node).nonzero()[0])}
    order = np.argsort(owners.astype(np.min_scalar_type(last)), kind="stable")  # narrow types sort by radix
    parts = np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)
    return {int(owners[rows[0]]): rows for rows in parts}
