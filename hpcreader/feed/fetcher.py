"""One fetch, from its ids to its columns: this node's part, other nodes' parts, the user's steps and the delivery."""

from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from hpcreader.core.errors import ReaderError
from hpcreader.core.workers import Workers
from hpcreader.exchange.base import Exchange, Request, rows_by_node
from hpcreader.exchange.role_supply import RoleSupply
from hpcreader.exchange.supply import Supply
from hpcreader.feed.delivery import Delivered, Delivery
from hpcreader.feed.graphs import joined, shift_indices
from hpcreader.feed.user_steps import UserSteps
from hpcreader.kernels.buffer import BatchBuffer, Part
from hpcreader.order import Fetch

LocalParts = list[tuple[Supply, Iterator[Part | None]]]


class Underway(NamedTuple):
    fetch: Fetch
    made: Future
    requests: list[Future]  # that may be cancelled

    def cancel(self) -> None:
        for request in self.requests if self.made.cancel() else ():
            request.cancel()


class Fetcher:
    """The loop's own thread plans: beside a loop that is busy in Python, each NumPy call of another costs 5 ms."""

    def __init__(self, supply: RoleSupply, exchange: Exchange, user_steps: UserSteps, delivery: Delivery) -> None:
        self.supply, self.exchange, self.user_steps, self.delivery = supply, exchange, user_steps, delivery
        self._meter, self._has_user_steps = supply.meter, user_steps.pipeline.has_user_steps
        self._remote = {each: exchange.supplies.index(each) for each in supply.supplies if not each.is_local}
        self._has_graphs = any(field.concat for field in delivery.fields.values())
        self._worker = Workers(1, "prefetch")

    def start(self, fetch: Fetch, together: bool) -> Underway:
        """`together` says that every rank is starting the same fetch."""
        asks, lock_step = together or self.exchange.serves_any, together and self.exchange.lock_step
        wanted: dict[Supply, dict] = {supply: {} for supply in self._remote if lock_step}
        mine = []
        with self._meter.stage("plan"):
            buffer = (self.user_steps if self._has_user_steps else self.delivery).buffer(len(fetch.keys))
            for supply, items, rows in self.supply.routes(fetch.keys):
                if asks and supply in self._remote and len(items):
                    by_node = rows_by_node(supply.owners(items))
                    shares = {node: (items[k], k if rows is None else rows[k]) for node, k in by_node.items()}
                    items, rows = shares.pop(supply.store.cluster.node, (items[:0], None))
                    wanted |= {supply: shares} if shares else {}
                if len(items):
                    mine.append((supply, items, rows))
        requests = [
            self.exchange.request(Request(self._remote[supply], fetch.epoch, fetch.start, shares, buffer, together))
            for supply, shares in wanted.items()
        ]
        with self._meter.stage("plan"):
            local = [(supply, _begun(buffer, supply, fetch.epoch, items, rows, asks)) for supply, items, rows in mine]
        return Underway(
            fetch, self._worker.submit(self._make, fetch, buffer, local, requests), [] if lock_step else requests
        )

    def hand_over(self, made: Any) -> Delivered:
        columns = self.delivery.hand_over(made)
        return joined(columns, self.delivery.fields) if self._has_graphs else columns

    def close(self) -> None:
        self._worker.close()
        self.user_steps.close()
        self.delivery.close()

    def _make(self, fetch: Fetch, buffer: BatchBuffer, local: LocalParts, requests: list[Future]) -> Any:
        for supply, parts in local:
            supply.fill(buffer, parts)
        for request in requests:
            for part in request.result():
                buffer.add(part)
        if self._has_user_steps:
            sent, buffer = buffer, self.delivery.buffer(len(fetch.keys))
            if len(fetch.keys):
                buffer.add(self.user_steps.run(fetch.epoch, fetch.keys, sent))
        with self._meter.stage(self.delivery.stage or self.supply.supplies[0].stage):
            if self._has_graphs:
                firsts = np.array([step[0] for step in fetch.steps])
                with self.supply.explaining(fetch.keys):
                    shift_indices(buffer.finish(self.supply.workers), self.delivery.fields, firsts)
            return self.delivery.finish(buffer)


def _begun(
    buffer: BatchBuffer, supply: Supply, epoch: int, items: np.ndarray, rows: np.ndarray | None, own: bool
) -> Iterator[Part | None]:
    """Add the part that is ready in memory, and return the rest."""
    parts = supply.parts(epoch, items, rows, own)
    try:
        if in_memory := next(parts, None):
            buffer.add(in_memory)
    except ReaderError:  # the other thread meets it again, so that it is raised at its own step
        return supply.parts(epoch, items, rows, own)
    return parts
