"""The `direct` exchange: a rank asks one rank of each owning node, which answers from its node's store."""

import itertools
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import TypeVar

import numpy as np

from hpcreader.comm import Cluster
from hpcreader.comm.messages import receive_into, until_done
from hpcreader.comm.transport import Receiving
from hpcreader.core.buffers import BufferPool, fresh_bytes
from hpcreader.exchange.base import Exchange, Request, rows_by_node
from hpcreader.exchange.progress_loop import ProgressLoop, Transfer
from hpcreader.exchange.reply import Replies
from hpcreader.exchange.supply import Supply
from hpcreader.kernels.buffer import Part
from hpcreader.watchdog.roll_call import RollCall
from hpcreader.watchdog.watchdog import Watchdog

T = TypeVar("T")
REQUEST = 0  # a tag
FETCH_TAGS = range(1, 2**15 - 2, 3)  # each with the two after it; MPI promises no more


class Direct(Exchange):
    """No call is collective, so ranks may read different roles and stop at different steps."""

    name = "direct"

    def __init__(self, supplies: Sequence[Supply], cluster: Cluster, watchdog: Watchdog) -> None:
        self.supplies, self.other_nodes = supplies, cluster.nodes - 1
        self.threaded = self.serves_any = cluster.allows_threads
        self._comm, self._messages, self._tags = cluster.split(), BufferPool(), itertools.cycle(FETCH_TAGS)
        self._meters = {supply.meter for supply in supplies}
        self._replies = [Replies(supply, self._messages) for supply in supplies]
        ranks_by_node = rows_by_node(cluster.node_of).values()
        self._servers = [int(ranks[cluster.local_rank % len(ranks)]) for ranks in ranks_by_node]
        self._awaited: dict[int, list[int]] = {}  # by a fetch's tag, the ranks that it has asked
        self._roll_call = RollCall(cluster, lambda: set().union(*self._awaited.copy().values()), watchdog.timeout)
        if self.threaded:
            watchdog.checks.append(self._roll_call)
        self._incoming = self._comm.receive(None, REQUEST, fresh_bytes)
        self._loop = ProgressLoop(watchdog if self.threaded else None, self._look_out)  # last: its thread starts now

    def request(self, request: Request) -> Future[list[Part]]:
        return self._loop.submit(self._fetch(next(self._tags), request))

    def finish(self) -> None:
        self._loop.finish()
        self._roll_call.close()

    def close(self) -> None:
        self._loop.close()
        self._messages.clear()

    def _fetch(self, tag: int, request: Request) -> Transfer[list[Part]]:
        supply, replies, comm = self.supplies[request.supply], self._replies[request.supply], self._comm
        awaited, arrays, messages, requests = [], [], [], []
        for node, (items, rows) in request.wanted.items():
            server, asked = self._servers[node], np.concatenate([[request.supply, request.epoch, tag], items])
            awaited.append(replies.awaited(rows, request.buffer))
            arrays += [receive_into(comm, server, tag + 1, place) for place in awaited[-1].places]
            messages.append(comm.receive(server, tag, request.buffer.pool.empty, replies.most_bytes(len(rows))))
            requests.append(comm.send(asked, server, REQUEST))
        self._awaited[tag] = [message.rank for message in messages]
        yield from self._timed(supply, until_done([*arrays, *messages, *requests]))
        del self._awaited[tag]
        self._count(supply, [*arrays, *messages])
        pairs = zip(awaited, messages, strict=True)
        return [replies.received(each, message.message(), len(each.rows)) for each, message in pairs]

    def _look_out(self) -> Transfer[None] | None:
        if not self._incoming.done():
            return None
        rank, request = self._incoming.rank, self._incoming.message().view(np.int64)
        self._incoming = self._comm.receive(None, REQUEST, fresh_bytes)
        supply, epoch, tag = request[:3].tolist()
        arrays, message = self._replies[supply].make(epoch, request[3:])
        sent_apart = [self._comm.send(array, rank, tag + 1) for _, array in arrays]
        return until_done([*sent_apart, self._comm.send(message, rank, tag)])

    def _timed(self, supply: Supply, waiting: Transfer[T]) -> Transfer[T]:
        """The thread runs other transfers meanwhile, whose time is their own."""

        def unaccounted() -> float:
            meters = (meter.seconds.copy() for meter in self._meters)
            return time.perf_counter() - sum(sum(seconds.values()) - seconds["wait"] for seconds in meters)

        began = unaccounted()
        result = yield from waiting
        supply.meter.seconds["exchange"] += max(0, unaccounted() - began)
        return result

    @staticmethod
    def _count(supply: Supply, received: Iterable[Receiving]) -> None:
        for receiving in received:
            supply.meter.counts["messages"] += 1
            supply.meter.counts["bytes_received"] += receiving.size
