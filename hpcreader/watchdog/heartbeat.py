"""The beats by which nodes show that they are alive, and which carry every rank's news to every other."""

import numpy as np

from hpcreader.comm.cluster import Cluster
from hpcreader.comm.waiting import wait_until

NEWS = 8  # numbers that a rank may tell
BEAT, URGENT, TOLD = 0, 1, slice(2, None)  # the columns of the table


class Heartbeat:
    """Each node shares a table with a row for every rank of the job. Making one is collective.

    A node's first rank sends the table to the next node, which keeps the newer of each row. While any news is urgent,
    the table also goes 2, 4, 8, ... nodes ahead, and so reaches all of them in a few beats.
    """

    def __init__(self, cluster: Cluster, timeout: float, tick: float = 0) -> None:
        self._timeout, self._rank, self._silent_for = timeout, cluster.rank, 0.0
        self._table = cluster.node_array((cluster.size, TOLD.start + NEWS), np.float64)
        self._far = cluster.node_of != cluster.node
        between_nodes = cluster.nodes > 1 and cluster.allows_threads
        channel = cluster.channel(min(cluster.local_rank, 1)) if between_nodes else None
        self._channel = channel if cluster.local_rank == 0 else None
        #: Whether another node would notice this rank's silence.
        self.beats = self._channel is not None
        #: Whether any ranks are beyond the reach of news, which takes THREAD_MULTIPLE to cross between nodes.
        self.some_out_of_sight = cluster.nodes > 1 and not between_nodes
        #: The most seconds that news takes to go round, with a beat each `tick`.
        self.delay = 2 * tick * cluster.nodes
        self._in_sight = (~self._far | between_nodes) & (np.arange(cluster.size) != cluster.rank)

        strides = [2**power for power in range((cluster.nodes - 1).bit_length())]
        self._ahead = [(cluster.node + stride) % cluster.nodes for stride in strides]
        self._still_beating = {(cluster.node - stride) % cluster.nodes for stride in strides}
        self._node_before = (cluster.node - 1) % cluster.nodes
        self._rank_before = int(np.flatnonzero(cluster.node_of == self._node_before)[0])

    def tell(self, news: tuple[float, ...], urgent: bool) -> None:
        self._table[self._rank, URGENT:] = urgent, *news
        self._table[self._rank, BEAT] += 1

    def news(self) -> dict[int, list[float]]:
        """Return the latest that each other rank in sight has told, which is zeros if it has told nothing yet."""
        ranks = np.flatnonzero(self._in_sight)
        return dict(zip(ranks.tolist(), self._table[ranks, TOLD].tolist(), strict=True))

    def __call__(self, elapsed: float) -> str | None:
        """Beat and listen. As a check, it notices that the node before this one has fallen silent."""
        if self._channel is None:
            return None
        table, busy = self._table.copy(), self._channel.sending_to()
        for node in self._ahead if table[:, URGENT].any() else self._ahead[:1]:
            if node not in busy:
                self._channel.send(node, table)
        heard = self._node_before in self._listen() or self._node_before not in self._still_beating
        self._silent_for = 0 if heard else self._silent_for + elapsed
        if self._silent_for > self._timeout:
            return (
                f"rank {self._rank_before} has been silent for {self._silent_for:.0f} s (stall_timeout): it is "
                "stopped or dead, its node is cut off, or one call has held its GIL for all that time"
            )
        return None

    def close(self) -> None:
        """Leave no heartbeat in flight. The last is empty."""
        if (channel := self._channel) is None:
            return

        def silent() -> bool:
            self._listen()
            return not self._still_beating and not channel.sending_to()

        for node in self._ahead:
            channel.send(node)
        wait_until(silent)

    def _listen(self) -> set[int]:
        """Take in what has come, and return the nodes that it came from."""
        assert self._channel
        messages = self._channel.receive()
        for message in messages:
            if len(message.data):
                table = message.data.view(np.float64).reshape(self._table.shape)
                newer = self._far & (table[:, BEAT] > self._table[:, BEAT])
                self._table[newer] = table[newer]
            else:
                self._still_beating.remove(message.sender)
        return {message.sender for message in messages}
