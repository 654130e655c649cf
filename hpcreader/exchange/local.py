"""The exchange of a job in which every node has all the data."""

from collections.abc import Sequence
from concurrent.futures import Future

import numpy as np

from hpcreader.core.buffers import BufferPool
from hpcreader.core.fields import Columns
from hpcreader.core.workers import Workers
from hpcreader.exchange.base import Exchange, Supply, filled


class Local(Exchange):
    name = "local"

    def __init__(self, supplies: Sequence[Supply]) -> None:
        super().__init__(supplies, other_nodes=0, threaded=True)
        self._worker = Workers(1, "prefetch")

    def request(self, role: int, epoch: int, start: int, ids: np.ndarray, pool: BufferPool) -> Future[Columns]:
        return self._worker.submit(filled, self.supplies[role], epoch, ids, pool)

    def finish(self) -> None:
        self._worker.close()

    def close(self) -> None:
        pass
