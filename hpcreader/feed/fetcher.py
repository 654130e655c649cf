"""One fetch, from its ids to its columns: this node's part, other nodes' parts, the user's steps and the delivery."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from hpcreader.core.errors import ReaderError
from hpcreader.core.workers import Workers
from hpcreader.exchange.base import Exchange, Request, rows_by_node
from hpcreader.exchange.role_supply import RoleSupply, SupplyRoute
from hpcreader.exchange.supply import EncodedSupply, Supply
from hpcreader.feed.delivery import Delivered, Delivery
from hpcreader.feed.gpu_jpegs import GpuJpegs
from hpcreader.feed.graphs import joined, shift_indices
from hpcreader.feed.user_steps import UserSteps
from hpcreader.kernels.buffer import BatchBuffer, Part
from hpcreader.order import Fetch


class PendingBuffer(NamedTuple):
    """A buffer, and what it has yet to get from this node and from elsewhere."""

    buffer: BatchBuffer
    local: list[tuple[Supply, Iterator[Part | None]]]
    remote: list[Future[list[Part]]]

    def complete(self) -> BatchBuffer:
        for supply, parts in self.local:
            supply.fill(self.buffer, parts)
        for future in self.remote:
            for part in future.result():
                self.buffer.add(part)
        return self.buffer


class Underway(NamedTuple):
    """A fetch that has been started. `made` gives what its delivery's `finish` does."""

    fetch: Fetch
    delivery: Delivery
    made: Future
    requests: list[Future]  # that may be cancelled

    def cancel(self) -> None:
        for request in self.requests if self.made.cancel() else ():
            request.cancel()


class Fetcher:
    """The loop's own thread plans: beside a loop that is busy in Python, each NumPy call of another costs 5 ms."""

    def __init__(
        self, supply: RoleSupply, exchange: Exchange, user_steps: UserSteps, delivery: Delivery, jpegs: GpuJpegs | None
    ) -> None:
        self.supply, self.exchange, self.user_steps, self.delivery = supply, exchange, user_steps, delivery
        self._meter, self._has_user_steps = supply.meter, user_steps.pipeline.has_user_steps
        #: The supplies that other nodes have records of, and the number by which the exchange knows each.
        self._remote = {each: exchange.supplies.index(each) for each in supply.supplies if not each.is_local}
        self._has_graphs = any(field.concat for field in delivery.fields.values())
        self._remote_decoded = [each for each in self._remote if each not in supply.encoded.values()]
        self._worker, self._jpegs = Workers(1, "prefetch"), jpegs

    def start(self, fetch: Fetch, together: bool) -> Underway:
        """`together` says that every rank is starting the same fetch."""
        if self.delivery.successor and (better := self.delivery.successor()):
            self._worker.submit(self.delivery.close)
            self.delivery = better
        with self._meter.stage("plan"):
            buffer = (self.user_steps if self._has_user_steps else self.delivery).buffer(len(fetch.keys))
        rows, decoding = self._start_decoding(self._jpegs, fetch, together) if self._jpegs else (None, [])
        routes = self.supply.routes(fetch.keys if rows is None else fetch.keys[rows], rows)
        pending = self._collect(fetch, routes, buffer, self._remote_decoded, together)
        requests = [] if together and self.exchange.lock_step else [*pending.remote, *decoding]
        pending.remote.extend(decoding)
        made = self._worker.submit(self._make, fetch, self.delivery, pending)
        return Underway(fetch, self.delivery, made, requests)

    def hand_over(self, underway: Underway) -> Delivered:
        columns = underway.delivery.hand_over(underway.made.result())
        return joined(columns, self.delivery.fields) if self._has_graphs else columns

    def close(self) -> None:
        self._worker.close()
        self.user_steps.close()
        self.delivery.close()
        if self._jpegs:
            self._jpegs.close()

    def _collect(
        self, fetch: Fetch, routes: Iterable[SupplyRoute], buffer: BatchBuffer, possible: list[Supply], together: bool
    ) -> PendingBuffer:
        """Ask other nodes for their items, and begin this node's.

        In lock step every rank asks each `possible` supply, even for nothing. A rank that may not ask, because it is
        alone and nobody would answer, reads all from the files.
        """
        may_ask, mine = together or self.exchange.serves_any, []
        wanted: dict[Supply, dict] = {supply: {} for supply in possible if together and self.exchange.lock_step}
        with self._meter.stage("plan"):
            for supply, items, rows in routes:
                if may_ask and supply in self._remote and len(items):
                    by_node = rows_by_node(supply.owners(items))
                    shares = {node: (items[k], k if rows is None else rows[k]) for node, k in by_node.items()}
                    items, rows = shares.pop(supply.store.cluster.node, (items[:0], None))
                    wanted |= {supply: shares} if shares else {}
                if len(items):
                    mine.append((supply, (items, rows)))
        remote = [
            self.exchange.request(Request(self._remote[supply], fetch.epoch, fetch.start, shares, buffer, together))
            for supply, shares in wanted.items()
        ]
        with self._meter.stage("plan"):
            local = [(each, _add_ready_part(buffer, each, fetch.epoch, *route, may_ask)) for each, route in mine]
        return PendingBuffer(buffer, local, remote)

    def _start_decoding(self, jpegs: GpuJpegs, fetch: Fetch, together: bool) -> tuple[np.ndarray, list[Future]]:
        """The rows that are left for the supplies of decoded samples, and the parts that the others will be."""

        def decode(supply: EncodedSupply, rows: np.ndarray, files: PendingBuffer) -> list[Part]:
            return jpegs.parts(supply, fetch.epoch, fetch.keys[rows], rows, files.complete().finish(None))

        left, futures = np.ones(len(fetch.ids), bool), []
        for supply in self.supply.encoded.values():
            rows = np.flatnonzero(supply.takes(fetch.ids))
            left[rows], buffer = False, BatchBuffer(supply.fields, len(rows), jpegs.pool)
            possible: list[Supply] = [] if supply.is_local else [supply]
            files = self._collect(fetch, [(supply, fetch.keys[rows], None)], buffer, possible, together)
            futures.append(jpegs.thread.submit(decode, supply, rows, files))
        return np.flatnonzero(left), futures

    def _make(self, fetch: Fetch, delivery: Delivery, pending: PendingBuffer) -> Any:
        """The prefetching thread's part."""
        buffer = pending.complete()
        if self._has_user_steps:
            sent, buffer = buffer, delivery.buffer(len(fetch.keys))
            if len(fetch.keys):
                buffer.add(self.user_steps.run(fetch.epoch, fetch.keys, sent))
        with self._meter.stage(delivery.stage or self.supply.supplies[0].stage):
            if self._has_graphs:
                firsts = np.array([step[0] for step in fetch.steps])
                with self.supply.explaining(fetch.keys):
                    shift_indices(buffer.finish(self.supply.workers), delivery.fields, firsts)
            return delivery.finish(buffer)


def _add_ready_part(
    buffer: BatchBuffer, supply: Supply, epoch: int, items: np.ndarray, rows: np.ndarray | None, use_store: bool
) -> Iterator[Part | None]:
    """Add the part that is ready in memory, and return the rest."""
    parts = supply.parts(epoch, items, rows, use_store)
    try:
        if in_memory := next(parts, None):
            buffer.add(in_memory)
    except ReaderError:  # the other thread meets it again, so that it is raised at its own step
        return supply.parts(epoch, items, rows, use_store)
    return parts
