"""The `direct` exchange: a rank asks one rank of each owning node, which answers from its node's store."""

from collections.abc import Sequence

import numpy as np

from hpcreader.cluster import Cluster
from hpcreader.cluster.messages import Receiving, Sending, until_done
from hpcreader.cluster.roll_call import RollCall
from hpcreader.cluster.watchdog import Watchdog
from hpcreader.core.buffers import BufferPool, fresh_bytes
from hpcreader.core.fields import Columns
from hpcreader.store import wire
from hpcreader.store.errands import Errand
from hpcreader.store.exchange import Supply
from hpcreader.store.remote import RemoteExchange, rows_by_node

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
        super().__init__(supplies, threaded=True)

    def finish(self) -> None:
        super().finish()
        self._roll_call.close()

    def _exchange(self, role: int, epoch: int, start: int, ids: np.ndarray, pool: BufferPool) -> Errand[Columns]:
        supply, tag = self.supplies[role], next(self._tags)
        with supply.meter.stage("plan"):
            rows_of = rows_by_node(supply.owners(ids))
        own_rows = rows_of.pop(self._node, None)
        replies, requests = [], []
        for node, rows in rows_of.items():
            server, at_most = self._servers[node], wire.most_bytes(supply.fields, len(rows))
            replies.append(Receiving(self._comm, server, tag, self._messages.empty, at_most))
            requests.append(Sending(self._comm, np.concatenate([[role, epoch, tag], ids[rows]]), server, REQUEST))
        self._awaited[tag] = [reply.rank for reply in replies]
        yield from self._timed(supply, until_done([*replies, *requests]))
        del self._awaited[tag]

        bundle = self._own_part(supply, epoch, ids, own_rows, pool)
        with supply.meter.stage("copy"):
            for rows, reply in zip(rows_of.values(), replies, strict=True):
                bundle.scatter(rows, wire.unpack(self._counted(supply, reply.message())))
        return bundle.columns

    def _look_out(self) -> Errand[None] | None:
        if not self._incoming.done():
            return None
        rank, request = self._incoming.rank, self._incoming.message().view(np.int64)
        self._incoming = Receiving(self._comm, None, REQUEST, fresh_bytes)
        role, epoch, tag = request[:3].tolist()
        return until_done([Sending(self._comm, self._answer(self.supplies[role], epoch, request[3:]), rank, tag)])
