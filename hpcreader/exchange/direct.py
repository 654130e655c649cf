"""The `direct` exchange: a rank asks one rank of each owning node, which answers from its node's store."""

from collections.abc import Sequence

import numpy as np

from hpcreader.comm import Cluster
from hpcreader.comm.messages import Receiving, Sending, until_done
from hpcreader.core.buffers import BufferPool, fresh_bytes
from hpcreader.core.fields import Columns
from hpcreader.exchange.base import Supply
from hpcreader.exchange.progress_loop import Transfer
from hpcreader.exchange.remote import RemoteExchange, rows_by_node
from hpcreader.store import wire
from hpcreader.store.bundle import Bundle
from hpcreader.watchdog.roll_call import RollCall
from hpcreader.watchdog.watchdog import Watchdog

REQUEST = 0  # a tag


class Direct(RemoteExchange):
    """No call is collective, so ranks may read different roles and stop at different steps."""

    name = "direct"

    def __init__(self, supplies: Sequence[Supply], cluster: Cluster, watchdog: Watchdog) -> None:
        self._comm, self._node = cluster.split(), cluster.node
        ranks_by_node = rows_by_node(cluster.node_of).values()
        self._servers = [int(ranks[cluster.local_rank % len(ranks)]) for ranks in ranks_by_node]
        self._awaited: dict[int, list[int]] = {}  # by a window's tag, the ranks that it has asked
        self._roll_call = RollCall(cluster, lambda: set().union(*self._awaited.copy().values()), watchdog.timeout)
        watchdog.checks.append(self._roll_call)
        self._incoming = Receiving(self._comm, None, REQUEST, fresh_bytes)
        super().__init__(supplies, cluster, watchdog, threaded=True)

    def finish(self) -> None:
        super().finish()
        self._roll_call.close()

    def _fetch(
        self, tag: int, role: int, epoch: int, start: int, ids: np.ndarray, pool: BufferPool
    ) -> Transfer[Columns]:
        supply, replies = self.supplies[role], self._replies[role]
        with supply.meter.stage("plan"):
            rows_of = rows_by_node(supply.owners(ids))
        own_rows, window = rows_of.pop(self._node, None), Bundle.empty(supply.fields, len(ids), pool)
        arrays, messages, requests = [], [], []
        for node, rows in rows_of.items():
            server = self._servers[node]
            arrays += [Receiving.into(self._comm, server, tag + 1, place) for place in replies.places(window, rows)]
            messages.append(Receiving(self._comm, server, tag, self._messages.empty, replies.most_bytes(len(rows))))
            requests.append(Sending(self._comm, np.concatenate([[role, epoch, tag], ids[rows]]), server, REQUEST))
        self._awaited[tag] = [message.rank for message in messages]
        yield from self._timed(supply, until_done([*arrays, *messages, *requests]))
        del self._awaited[tag]
        self._count(supply, [*arrays, *messages])

        if own_rows is not None:
            supply.fill(epoch, ids[own_rows], window, own_rows)
        with supply.meter.stage("copy"):
            for rows, message in zip(rows_of.values(), messages, strict=True):
                window.scatter(rows, wire.unpack(message.message()))
        return window.columns

    def _look_out(self) -> Transfer[None] | None:
        if not self._incoming.done():
            return None
        rank, request = self._incoming.rank, self._incoming.message().view(np.int64)
        self._incoming = Receiving(self._comm, None, REQUEST, fresh_bytes)
        role, epoch, tag = request[:3].tolist()
        arrays, message = self._replies[role].make(epoch, request[3:])
        sent_apart = [Sending(self._comm, array, rank, tag + 1) for _, array in arrays]
        return until_done([*sent_apart, Sending(self._comm, message, rank, tag)])
