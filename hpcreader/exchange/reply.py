"""The form in which samples go to another node: one message, and each array of a bulky field by itself.

Such an array goes from where it lies in the store to its row in the window, and only MPI copies it.
"""

from typing import Any

import numpy as np

from hpcreader.comm import messages
from hpcreader.core.buffers import BufferPool
from hpcreader.core.errors import ReaderError
from hpcreader.core.fields import row_sizes
from hpcreader.exchange.base import Supply
from hpcreader.store import wire
from hpcreader.store.bundle import Bundle, bulky

NOTHING = np.empty(0, np.uint8)


class Replies:
    """One role's, for both those who send them and those who receive them."""

    def __init__(self, supply: Supply, pool: BufferPool) -> None:
        self._supply, self._pool, sizes = supply, pool, row_sizes(supply.fields)
        self._apart = {n: f for n, f in supply.fields.items() if bulky(sizes[n]) and sizes[n] < messages.LARGEST_PIECE}
        self._packed = {name: field for name, field in supply.fields.items() if name not in self._apart}

    def most_bytes(self, count: int) -> int | None:
        """A bound on the message, if one is known."""
        return wire.most_bytes(self._packed, count)

    def make(self, epoch: int, ids: np.ndarray) -> tuple[list[tuple[int, np.ndarray]], np.ndarray]:
        """The arrays that go apart, each with its sample's index, and the message. That may carry a fault instead."""
        supply, pool, count = self._supply, self._pool, len(ids)
        order = [(index, name) for name in self._apart for index in range(count)]
        in_place = wire.blank(self._packed, count, pool.empty) if wire.laid_out_in_advance(self._packed) else None
        packed = Bundle.empty(self._packed, count, pool).columns if in_place is None else wire.unpack(in_place)
        apart = Bundle.empty(self._apart, count, pool).columns
        outgoing = _Outgoing(count, packed | apart, pool, apart)
        try:
            supply.fill(epoch, ids, outgoing, None)
        except ReaderError as error:
            return [(index, NOTHING) for index, _ in order], wire.pack_error(error, pool.empty)
        rest = {name: column for name, column in outgoing.columns.items() if name not in apart}
        arrays = [(index, outgoing.lent.get((index, name), apart[name][index, ...])) for index, name in order]
        return arrays, wire.pack(rest, pool.empty) if in_place is None else in_place

    def places(self, window: Bundle, rows: np.ndarray) -> list[np.ndarray]:
        """Where the arrays that come apart belong, in their order."""
        return [window.columns[name][row, ...] for name in self._apart for row in rows.tolist()]


class _Outgoing(Bundle):
    """It is sent and never handed to the user, so it may keep views of the store."""

    def __init__(self, size: int, columns: dict[str, Any], pool: BufferPool, apart: dict[str, Any]) -> None:
        super().__init__(size, columns, pool)
        self._apart = apart
        self.lent: dict[tuple[int, str], np.ndarray] = {}

    def put(self, row: int, name: str, array: np.ndarray) -> None:
        if name in self._apart:
            self.lent[row, name] = array
        elif isinstance(column := self._column(name), list):
            column[row] = array
        else:
            super().put(row, name, array)
