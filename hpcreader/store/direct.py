"""The `direct` exchange: a rank asks one rank of each owning node, which answers from its node's store."""

import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from queue import Empty, SimpleQueue

import numpy as np

from hpcreader.cluster import Cluster
from hpcreader.cluster.failing import end_job_on_error
from hpcreader.cluster.messages import Receiving, Sending, until_done
from hpcreader.cluster.roll_call import RollCall
from hpcreader.cluster.waiting import Pace
from hpcreader.cluster.watchdog import Watchdog
from hpcreader.core.buffers import BufferPool
from hpcreader.core.fields import Columns
from hpcreader.store import wire
from hpcreader.store.exchange import WINDOWS_AHEAD, Exchange, Supply, rows_by_node

REQUEST = 0
REPLY_TAGS = range(1, 2**15)  # all that MPI promises

#: Yields whenever it has to wait for the network.
Errand = Iterator[bool]


class Direct(Exchange):
    """No call is collective, so ranks may read different roles and stop at different steps.

    One thread takes turns at this rank's windows and its peers' requests. Several would poll against each other.
    """

    name = "direct"

    def __init__(self, supplies: Sequence[Supply], cluster: Cluster, watchdog: Watchdog) -> None:
        super().__init__(supplies, threaded=False)
        self.windows_ahead = WINDOWS_AHEAD
        self._comm, self._node = cluster.split(), cluster.node
        ranks_by_node = rows_by_node(cluster.node_of).values()
        self._servers = [int(ranks[cluster.local_rank % len(ranks)]) for ranks in ranks_by_node]
        self._tags = itertools.cycle(REPLY_TAGS)
        self._unfinished: dict[Future[Columns], list[Receiving]] = {}  # each with the replies that it needs
        self._roll_call = RollCall(cluster, self._awaited, watchdog.timeout)
        watchdog.checks.append(self._roll_call)
        self._inbox: SimpleQueue[Errand] = SimpleQueue()
        self._errands: list[Errand] = []
        self._serving = True
        self._thread = threading.Thread(target=self._run, name="hpcreader-exchange", daemon=True)
        self._thread.start()

    def request(self, role: int, epoch: int, start: int, ids: np.ndarray, pool: BufferPool) -> Future[Columns]:
        future: Future[Columns] = Future()
        self._unfinished[future] = []
        self._inbox.put(self._ask(role, epoch, ids, pool, future))
        return future

    def finish(self) -> None:
        wait(self._unfinished.copy())
        self._roll_call.close()

    def close(self) -> None:
        self._serving = False
        self._thread.join()
        super().close()

    def _run(self) -> None:
        with end_job_on_error():
            pace, request = Pace(self._sleep), Receiving(self._comm, None, REQUEST, self._messages.empty)
            while self._serving or self._errands:
                while not self._inbox.empty():
                    self._errands.append(self._inbox.get())
                if request.done():
                    self._errands.append(self._reply(request.rank, request.message().view(np.int64)))
                    request = Receiving(self._comm, None, REQUEST, self._messages.empty)
                busy = bool(self._errands)
                self._errands = [errand for errand in self._errands if next(errand, False)]
                pace.pause(transferring=busy)

    def _awaited(self) -> set[int]:
        return {reply.rank for replies in self._unfinished.copy().values() for reply in replies}

    def _accounted(self) -> float:
        meters = (supply.meter.seconds.copy() for supply in self.supplies)
        return sum(sum(seconds.values()) - seconds["wait"] for seconds in meters)

    def _sleep(self, seconds: float) -> None:
        with suppress(Empty):
            self._errands.append(self._inbox.get(timeout=seconds))

    def _ask(self, role: int, epoch: int, ids: np.ndarray, pool: BufferPool, future: Future[Columns]) -> Errand:
        supply, tag = self.supplies[role], next(self._tags)
        if future.set_running_or_notify_cancel():
            with supply.meter.stage("plan"):
                rows_of = rows_by_node(supply.owners(ids))
            own_rows = rows_of.pop(self._node, None)
            replies, requests = [], []
            for node, rows in rows_of.items():
                server, at_most = self._servers[node], wire.most_bytes(supply.fields, len(rows))
                replies.append(Receiving(self._comm, server, tag, self._messages.empty, at_most))
                requests.append(Sending(self._comm, np.concatenate([[role, epoch, tag], ids[rows]]), server, REQUEST))
            self._unfinished[future] = replies
            # The thread does other errands meanwhile, whose time is their own.
            began = time.perf_counter() - self._accounted()
            yield from until_done([*replies, *requests])
            supply.meter.seconds["exchange"] += max(0, time.perf_counter() - self._accounted() - began)
            self._unfinished[future] = []
            try:
                bundle = self._own_part(supply, epoch, ids, own_rows, pool)
                with supply.meter.stage("copy"):
                    for rows, reply in zip(rows_of.values(), replies, strict=True):
                        bundle.scatter(rows, wire.unpack(self._counted(supply, reply.message())))
                future.set_result(bundle.columns)
            except Exception as error:
                future.set_exception(error)
        del self._unfinished[future]

    def _reply(self, rank: int, request: np.ndarray) -> Errand:
        role, epoch, tag = request[:3].tolist()
        return until_done([Sending(self._comm, self._answer(self.supplies[role], epoch, request[3:]), rank, tag)])
