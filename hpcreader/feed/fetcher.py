"""One fetch, from its ids to its columns: this node's part, other nodes' parts, the user's steps and the delivery."""

from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

from hpcreader.core.errors import ReaderError
from hpcreader.core.workers import Workers
from hpcreader.exchange.base import Exchange, Request, rows_by_node
from hpcreader.exchange.supply import Supply
from hpcreader.feed.delivery import Delivery
from hpcreader.feed.user_steps import UserSteps
from hpcreader.kernels.buffer import BatchBuffer, Part
from hpcreader.order import Fetch


class Underway(NamedTuple):
    fetch: Fetch
    made: Future
    remote: Future | None  # if it may be cancelled

    def cancel(self) -> None:
        if self.made.cancel() and self.remote:
            self.remote.cancel()


class Fetcher:
    """The loop's own thread plans: beside a loop that is busy in Python, each NumPy call of another costs 5 ms."""

    def __init__(
        self, role: int, supply: Supply, exchange: Exchange, user_steps: UserSteps, delivery: Delivery
    ) -> None:
        self.supply, self.exchange, self.user_steps, self.delivery = supply, exchange, user_steps, delivery
        self._role, self._meter, self._has_user_steps = role, supply.meter, user_steps.any
        self._worker = Workers(1, "prefetch")

    def start(self, fetch: Fetch, together: bool) -> Underway:
        """`together` says that every rank is starting the same fetch."""
        exchange, store = self.exchange, self.supply.store
        ids, rows, remote, asks = fetch.ids, None, None, together or exchange.serves_any
        with self._meter.stage("plan"):
            buffer = (self.user_steps if self._has_user_steps else self.delivery).buffer(len(ids))
            rows_of = rows_by_node(store.owners(ids)) if asks and not store.placement.everything_is_local else {}
            if rows_of:
                rows = rows_of.pop(store.cluster.node, ids[:0])
                ids = ids[rows]
        lock_step = together and exchange.lock_step
        if rows_of or lock_step:
            remote = exchange.request(
                Request(self._role, fetch.epoch, fetch.start, fetch.ids, rows_of, buffer, together)
            )
        with self._meter.stage("plan"):
            parts = self.supply.parts(fetch.epoch, ids, rows, own=asks) if len(ids) else iter(())
            try:
                if in_memory := next(parts, None):
                    buffer.add(in_memory)
            except ReaderError:  # the other thread meets it again, so that it is raised at its own step
                parts = self.supply.parts(fetch.epoch, ids, rows, own=asks)
        return Underway(
            fetch, self._worker.submit(self._make, fetch, buffer, parts, remote), None if lock_step else remote
        )

    def close(self) -> None:
        self._worker.close()
        self.delivery.close()

    def _make(self, fetch: Fetch, buffer: BatchBuffer, parts: Iterator[Part | None], remote: Future | None) -> Any:
        self.supply.fill(buffer, parts)
        for part in remote.result() if remote else ():
            buffer.add(part)
        if self._has_user_steps:
            sent, buffer = buffer, self.delivery.buffer(len(fetch.ids))
            if len(fetch.ids):
                buffer.add(self.user_steps.run(fetch.epoch, fetch.ids, sent))
        with self._meter.stage(self.delivery.stage or self.supply.stage):
            return self.delivery.finish(buffer)
