"""The `direct` exchange: a rank asks one rank of each owning node, whose server thread answers."""

import itertools
import threading
import time
from collections.abc import Sequence

import numpy as np

from hpcreader.cluster import Cluster
from hpcreader.cluster.failing import end_job_on_error
from hpcreader.cluster.messages import Receiving, Sending
from hpcreader.cluster.waiting import pause
from hpcreader.core.buffers import BufferPool
from hpcreader.core.fields import Columns
from hpcreader.store import wire
from hpcreader.store.exchange import Exchange, Supply, rows_by_node

REQUEST = 0
REPLY_TAGS = range(1, 2**15)  # all that MPI promises
WINDOWS_IN_FLIGHT = 2


class Direct(Exchange):
    """No call is collective, so ranks may read different roles and stop at different steps."""

    name = "direct"

    def __init__(self, supplies: Sequence[Supply], cluster: Cluster) -> None:
        super().__init__(supplies, WINDOWS_IN_FLIGHT)
        self._comm, self._node = cluster.split(), cluster.node
        self._servers = [
            int(ranks[cluster.local_rank % len(ranks)]) for ranks in rows_by_node(cluster.node_of).values()
        ]
        self._windows = itertools.count()
        self._serving = True
        self._server = threading.Thread(target=self._serve, name="hpcreader-server", daemon=True)
        self._server.start()

    def fetch(self, role: int, epoch: int, start: int, ids: np.ndarray, pool: BufferPool) -> Columns:
        supply, tag = self.supplies[role], REPLY_TAGS[next(self._windows) % len(REPLY_TAGS)]
        with supply.meter.stage("plan"):
            rows_of = rows_by_node(supply.owners(ids))
        own_rows = rows_of.pop(self._node, None)
        requests = [
            Sending(self._comm, np.concatenate([[role, epoch, tag], ids[rows]]), self._servers[node], REQUEST)
            for node, rows in rows_of.items()
        ]
        replies = {node: Receiving(self._comm, self._servers[node], tag, self._messages.empty) for node in rows_of}
        try:
            bundle = self._own_part(supply, epoch, ids, own_rows, pool)
        finally:  # a reply that nobody received would keep its server from closing
            with supply.meter.stage("exchange"):
                _wait_for([*replies.values(), *requests])
        with supply.meter.stage("copy"):
            for node, reply in replies.items():
                message = reply.message()
                supply.meter.counts.update(messages=1, bytes_received=len(message))
                bundle.scatter(rows_of[node], wire.unpack(message))
        return bundle.columns

    def close(self) -> None:
        self._serving = False
        self._server.join()
        super().close()

    def _serve(self) -> None:
        with end_job_on_error():
            replies: list[Sending] = []
            request = Receiving(self._comm, None, REQUEST, self._messages.empty)
            idle_since = time.monotonic()
            while self._serving or replies:
                if request.done():
                    words = request.message().view(np.int64)
                    role, epoch, tag = words[:3].tolist()
                    answer = self._answer(self.supplies[role], epoch, words[3:])
                    replies.append(Sending(self._comm, answer, request.rank, tag))
                    del answer
                    request = Receiving(self._comm, None, REQUEST, self._messages.empty)
                    idle_since = time.monotonic()
                else:
                    replies = [reply for reply in replies if not reply.done()]
                    pause(idle_since)


def _wait_for(transfers: list[Receiving | Sending]) -> None:
    start = time.monotonic()
    while transfers := [transfer for transfer in transfers if not transfer.done()]:
        pause(start)
