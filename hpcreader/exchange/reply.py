"""The form in which samples go to another node: one message, and each array of a bulky field by itself.

Such an array goes from where it lies in the store to its row in the batch, and only MPI copies it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hpcreader.comm import messages
from hpcreader.core.buffers import BufferPool
from hpcreader.core.columns import Columns, part_of
from hpcreader.core.errors import ReaderError
from hpcreader.core.fields import row_sizes
from hpcreader.exchange import wire
from hpcreader.exchange.supply import Supply
from hpcreader.kernels.buffer import BatchBuffer, Part, as_plan

BULKY = 2**19  # bytes, from which one sample's array is worth Python calls of its own
NOTHING = np.empty(0, np.uint8)


class Awaited(NamedTuple):
    """One node's samples, before they have come."""

    rows: np.ndarray
    places: list[np.ndarray]  # where the arrays that come apart belong, in their order
    columns: Columns  # those of the places that are not the batch's own rows


class Replies:
    """One supply's, for both those who send them and those who receive them."""

    def __init__(self, supply: Supply, pool: BufferPool) -> None:
        self._supply, self._pool, sizes = supply, pool, row_sizes(supply.fields)
        self._apart = [name for name in supply.fields if BULKY <= sizes[name] < messages.LARGEST_PIECE]
        self._packed = {name: field for name, field in supply.fields.items() if name not in self._apart}
        self._fixed = all(field.fixed for field in self._packed.values())

    def most_bytes(self, count: int) -> int | None:
        """A bound on the message, if one is known."""
        return wire.most_bytes(self._packed, count)

    def make(self, epoch: int, items: np.ndarray) -> tuple[list[tuple[int, np.ndarray]], np.ndarray]:
        """The arrays that go apart, each with its item's index, and the message. That may carry a fault instead."""
        order = [(index, name) for name in self._apart for index in range(len(items))]
        try:
            lent, columns, message = self._make(epoch, items)
        except ReaderError as error:
            return [(index, NOTHING) for index, _ in order], wire.pack_error(error)
        return [
            (index, lent.get((index, name), np.asarray(columns[name])[index, ...])) for index, name in order
        ], message

    def awaited(self, rows: np.ndarray, buffer: BatchBuffer) -> Awaited:
        places: list[np.ndarray] = []
        columns = {}
        for name in self._apart:
            if (column := buffer.landing(name, len(self._supply.fields[name].shape))) is not None:
                places += [column[row, ...] for row in rows.tolist()]
            else:
                field = self._supply.fields[name]
                columns[name] = buffer.pool.empty((len(rows), *field.shape), field.dtype)  # type: ignore[arg-type]
                places += [columns[name][row, ...] for row in range(len(rows))]
        return Awaited(rows, places, columns)  # type: ignore[arg-type]

    def received(self, awaited: Awaited, message: np.ndarray, count: int, first: int = 0) -> Part:
        """The message has `count` samples, of which the awaited ones begin at `first`."""
        columns = wire.unpack(message, self._packed, count)
        mine = {name: part_of(column, first, first + len(awaited.rows)) for name, column in columns.items()}
        return Part(awaited.rows, mine | awaited.columns)

    def _make(self, epoch: int, items: np.ndarray) -> tuple[dict[tuple[int, str], np.ndarray], Columns, np.ndarray]:
        supply, count = self._supply, len(items)
        lent: dict[tuple[int, str], np.ndarray] = {}

        def lending(parts: Iterator[Part | None]) -> Iterator[Part]:
            """A bulky array that needs no transform is not made, but lent from where it lies."""
            for rows, columns in filter(None, parts):
                whole = [name for name in self._apart if as_plan(columns[name]).is_copy]
                for name in whole:
                    indices = range(count) if rows is None else rows.tolist()
                    lent.update(
                        {(index, name): as_plan(columns[name]).source.array(k) for k, index in enumerate(indices)}
                    )
                yield Part(rows, {name: column for name, column in columns.items() if name not in whole})

        if self._fixed:  # the samples are made in the message
            message = wire.blank(self._packed, count, {}, self._pool.empty)
        buffer = BatchBuffer(
            supply.fields, count, self._pool, given=wire.unpack(message, self._packed, count) if self._fixed else None
        )
        if count:
            supply.fill(buffer, lending(supply.parts(epoch, items)))
        with supply.meter.stage(supply.stage):
            if self._fixed:
                return lent, buffer.finish(supply.store.workers), message
            message = wire.blank(self._packed, count, buffer.ragged_shapes(), self._pool.empty)
            room = wire.unpack(message, self._packed, count)
            for name in room.keys() & buffer.columns.keys():
                np.copyto(room.pop(name), buffer.columns[name])  # type: ignore[arg-type]
            return lent, buffer.finish(supply.store.workers, room), message
