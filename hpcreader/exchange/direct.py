"""The `direct` exchange: a rank asks one rank of each owning node, which answers from its node's store."""

from collections.abc import Sequence

import numpy as np

from hpcreader.comm import Cluster
from hpcreader.comm.messages import Receiving, Sending, until_done
from hpcreader.core.buffers import fresh_bytes
from hpcreader.exchange.base import Request, rows_by_node
from hpcreader.exchange.progress_loop import Transfer
from hpcreader.exchange.remote import RemoteExchange
from hpcreader.exchange.supply import Supply
from hpcreader.kernels.buffer import Part
from hpcreader.watchdog.roll_call import RollCall
from hpcreader.watchdog.watchdog import Watchdog

REQUEST = 0  # a tag


class Direct(RemoteExchange):
    """No call is collective, so ranks may read different roles and stop at different steps."""

    name = "direct"

    def __init__(self, supplies: Sequence[Supply], cluster: Cluster, watchdog: Watchdog) -> None:
        self._comm = cluster.split()
        ranks_by_node = rows_by_node(cluster.node_of).values()
        self._servers = [int(ranks[cluster.local_rank % len(ranks)]) for ranks in ranks_by_node]
        self._awaited: dict[int, list[int]] = {}  # by a fetch's tag, the ranks that it has asked
        self._roll_call = RollCall(cluster, lambda: set().union(*self._awaited.copy().values()), watchdog.timeout)
        watchdog.checks.append(self._roll_call)
        self._incoming = Receiving(self._comm, None, REQUEST, fresh_bytes)
        super().__init__(supplies, cluster, watchdog, threaded=True)

    def finish(self) -> None:
        super().finish()
        self._roll_call.close()

    def _fetch(self, tag: int, request: Request) -> Transfer[list[Part]]:
        supply, replies, comm = self.supplies[request.role], self._replies[request.role], self._comm
        awaited, arrays, messages, requests = [], [], [], []
        for node, rows in request.rows.items():
            server, asked = self._servers[node], np.concatenate([[request.role, request.epoch, tag], request.ids[rows]])
            awaited.append(replies.awaited(rows, request.buffer))
            arrays += [Receiving.into(comm, server, tag + 1, place) for place in awaited[-1].places]
            messages.append(Receiving(comm, server, tag, request.buffer.pool.empty, replies.most_bytes(len(rows))))
            requests.append(Sending(comm, asked, server, REQUEST))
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
        self._incoming = Receiving(self._comm, None, REQUEST, fresh_bytes)
        role, epoch, tag = request[:3].tolist()
        arrays, message = self._replies[role].make(epoch, request[3:])
        sent_apart = [Sending(self._comm, array, rank, tag + 1) for _, array in arrays]
        return until_done([*sent_apart, Sending(self._comm, message, rank, tag)])
