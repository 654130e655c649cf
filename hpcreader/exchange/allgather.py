"""The `allgather` exchange: nodes all-gather each fetch, in lock step. It works at any MPI thread level."""

import itertools
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future

import numpy as np

from hpcreader.comm import Cluster
from hpcreader.comm.messages import AllGathering, receive_into, until_done
from hpcreader.core.errors import ClusterError
from hpcreader.core.log import log
from hpcreader.exchange.base import Request, rows_by_node
from hpcreader.exchange.direct import FETCH_TAGS, Direct
from hpcreader.exchange.progress_loop import Transfer
from hpcreader.exchange.supply import Supply
from hpcreader.kernels.buffer import Part
from hpcreader.watchdog.departure import all_others_wait, longest_wait
from hpcreader.watchdog.watchdog import Watchdog

CLOSING = -1
LOCK_STEP = (
    'with "exchange: allgather" every rank must read the same roles and leave each at the same step. To validate on '
    'one rank use role.whole(). To break at different steps use "exchange: direct", which needs MPI_THREAD_MULTIPLE'
)


class Allgather(Direct):
    """Ranks form lanes that each have a rank of every node, so a node receives a fetch once, spread over its ranks.

    Fetches are numbered in the order that the consumer asked for them. Each begins with the ranks
    comparing what they think it is, so ranks that fall out of step get an error and never each other's data.
    A bulky array is a message by itself, and so goes only to the rank that wants it.
    What a rank asks for by itself, such as a look at a first batch, goes the direct way, if MPI allows threads.
    """

    name = "allgather"
    lock_step = True

    def __init__(self, supplies: Sequence[Supply], cluster: Cluster, watchdog: Watchdog) -> None:
        super().__init__(supplies, cluster, watchdog)
        self._lane_tags = itertools.cycle(FETCH_TAGS)  # taken on the loop's thread, and so in its order
        lanes = int(np.bincount(cluster.node_of).min())
        self._lane = cluster.split(cluster.local_rank % lanes)
        self._ranks = np.flatnonzero(cluster.local_rank_of % lanes == cluster.local_rank % lanes)
        self._node, self._rank = cluster.node, cluster.rank
        self._heartbeat, self._timeout = watchdog.heartbeat, watchdog.timeout
        # A node with more ranks than there are lanes has several in some, and the first of them answers.
        self._answerers = {
            node: int(members[0]) for node, members in rows_by_node(cluster.node_of[self._ranks]).items()
        }
        self._asked: set[int] = set()
        self._broken: ClusterError | None = None
        self._warned = False

    def request(self, request: Request) -> Future[list[Part]]:
        if not request.together:
            return super().request(request)
        # A role's first fetch is never one that is asked for ahead, so the script stands still until it has come.
        blocks = request.supply not in self._asked and threading.current_thread() is threading.main_thread()
        self._asked.add(request.supply)
        return self._loop.submit(self._all_gather(next(self._lane_tags), request, blocks))

    def finish(self) -> None:
        self._loop.submit(self._meet(next(self._lane_tags), CLOSING, 0, 0, np.empty(0, np.int64))).result()
        super().finish()

    def _all_gather(self, tag: int, request: Request, blocks: bool) -> Transfer[list[Part]]:
        number, epoch, start, wanted_of, buffer, _ = request
        supply, replies, comm = self.supplies[number], self._replies[number], self._lane
        wanted = np.concatenate([np.empty(0, np.int64), *(items for items, _ in wanted_of.values())])
        wants = yield from self._timed(supply, self._meet(tag, number, epoch, start, wanted, blocks))
        asked, asked_by = np.concatenate(wants), np.repeat(np.arange(comm.size), list(map(len, wants)))
        asked_of = supply.owners(asked)
        awaited = {node: replies.awaited(rows, buffer) for node, (_, rows) in wanted_of.items()}
        arrays = [
            receive_into(comm, self._answerers[node], tag + 2, place)
            for node, each in awaited.items()
            for place in each.places
        ]
        counts = np.bincount(asked_of, minlength=len(self._answerers)).tolist()
        at_most = {member: replies.most_bytes(counts[node]) for node, member in self._answerers.items()}
        gathering = AllGathering(comm, tag + 1, buffer.pool.empty, at_most)
        answered = np.flatnonzero((asked_of == self._node) & (self._answerers[self._node] == comm.rank))
        apart, message = replies.make(epoch, asked[answered])
        sent_apart = [comm.send(array, asked_by.item(answered[index]), tag + 2) for index, array in apart]
        gathering.send(message)
        yield from self._timed(supply, until_done([*arrays, *sent_apart, gathering]))
        self._count(supply, [*arrays, *gathering.receives.values()])
        before_mine = np.bincount(asked_of[: asked_by.searchsorted(comm.rank)], minlength=len(counts)).tolist()
        return [
            replies.received(each, gathering.receives[self._answerers[node]].message(), counts[node], before_mine[node])
            for node, each in awaited.items()
        ]

    def _meet(
        self, tag: int, supply: int, epoch: int, start: int, wanted: np.ndarray, blocks: bool = False
    ) -> Transfer[list[np.ndarray]]:
        """The items that each member of the lane wants, once all are known to be at the same fetch."""
        if self._broken:
            raise self._broken
        first_use = blocks and supply > 0 and self._rank == 0
        mine, began = np.concatenate([[supply, epoch, start], wanted]), time.monotonic()
        gathering = AllGathering(self._lane, tag, self._messages.empty, {})
        gathering.send(mine)

        while not gathering.done():
            if self._broken:  # by an earlier fetch, so this one may never be met
                raise self._broken
            if blocks and all_others_wait(self._heartbeat, time.monotonic() - began):
                waiting = f"rank {self._rank} {self._doing(mine)} without the others, which wait in a collective call"
                self._broken = ClusterError(f"{waiting}: {LOCK_STEP}")
                raise self._broken
            if time.monotonic() - began > self._timeout:
                self._overdue(mine, alone=first_use and not gathering.heard_any())
            yield False
        received = {member: receiving.message() for member, receiving in gathering.receives.items()}
        everyones = [received.get(member, mine).view(np.int64) for member in range(self._lane.size)]
        for member, theirs in enumerate(everyones):
            if theirs[:3].tolist() != everyones[0][:3].tolist():
                doings = (f"rank {self._ranks[k]} {self._doing(everyones[k])}" for k in (0, member))
                self._broken = self._broken or ClusterError(f"{', but '.join(doings)}: {LOCK_STEP}")
                raise self._broken
        return [theirs[3:] for theirs in everyones]

    def _overdue(self, mine: np.ndarray, alone: bool) -> None:
        """A late rank may just be busy in the user's code. With none in sight, go by who has begun the role."""
        waiting = f"rank {self._rank} {self._doing(mine)}, and has waited {self._timeout:g} s for the others"
        waited = longest_wait(self._heartbeat)
        if alone if waited is None else waited > self._timeout:
            why = "none of which has begun that role" if waited is None else "which wait in a collective call"
            self._broken = ClusterError(f"{waiting}, {why}: {LOCK_STEP}")
            raise self._broken
        if not self._warned and mine[0] != CLOSING and self._lane.rank <= 1:
            self._warned = True
            log.warning(f"warning: {waiting}. If they are not just busy: {LOCK_STEP}")

    def _doing(self, fetch: np.ndarray) -> str:
        supply, epoch, start = fetch[:3].tolist()
        if supply == CLOSING:
            return "is closing"
        return f'is fetching "{self.supplies[supply].role}" from position {start} of epoch {epoch}'
