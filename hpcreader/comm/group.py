"""A set of ranks that opens readers together. It outlives each reader, so that it can tell who has exited since."""

import itertools
from collections.abc import Callable

from hpcreader.comm.channel import Gathering
from hpcreader.comm.transport import Peers, Transport
from hpcreader.comm.waiting import Stepping

_groups: dict[tuple[int, ...], "RankGroup"] = {}


class RankGroup:
    """There is one for all the communicators that have the same ranks in the same order."""

    def __init__(self, members: tuple[int, ...], rank: int, job_size: int) -> None:
        self.members, self.rank, self.job_size = members, rank, job_size  # the members by their ranks in the whole job
        self.reader_numbers = itertools.count()
        self._peers: Peers | None = None
        self._connecting: Stepping[Transport] | None = None

    @staticmethod
    def of(peers: Peers | None) -> "RankGroup":
        """It is not collective. With no peers, the group is this process alone."""
        if peers is None:
            return _groups.setdefault((), RankGroup((0,), 0, 1))
        group = _groups.setdefault(peers.members, RankGroup(peers.members, peers.rank, peers.job_size))
        group._peers = peers
        return group

    def connected(self) -> bool:
        """Every rank must poll this until it is true, before the first gathering."""
        assert self._peers
        self._connecting = self._connecting or Stepping(self._peers.connect())
        return self._connecting.done()

    def start_gathering(self, *numbers: int) -> Gathering:
        assert self._connecting
        return Gathering(self._connecting.result, numbers)

    def call_at_finalize(self, function: Callable[[], None]) -> None:
        assert self._peers
        self._peers.call_at_finalize(function)
