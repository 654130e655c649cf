"""A node's records of fixed size: its first ones in memory, the next in spill, and the rest not held."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from hpcreader.comm import Cluster
from hpcreader.comm.node_file import aligned_offsets
from hpcreader.core.buffers import BufferPool, scratch_rows, spans
from hpcreader.core.columns import Views
from hpcreader.core.errors import ClusterError
from hpcreader.core.fields import Fields, row_sizes
from hpcreader.core.log import size_text
from hpcreader.core.workers import Workers
from hpcreader.store.budget import MemoryBudget
from hpcreader.store.layout import MEMORY, NOT_HELD, SPILL, read_spill
from hpcreader.store.placement import Placement


class Table:
    """Making one is collective, and takes what it needs from `budget`."""

    def __init__(self, fields: Fields, placement: Placement, cluster: Cluster, budget: MemoryBudget) -> None:
        self._placement, self._budget = placement, budget
        self._sizes = row_sizes(fields)
        self.row_size = max(1, sum(self._sizes.values()))
        self.in_memory = min(placement.local_count, budget.memory // self.row_size)
        self.spill_end = min(placement.local_count, self.in_memory + budget.disk // self.row_size)
        budget.memory -= self.in_memory * self.row_size
        budget.disk -= (self.spill_end - self.in_memory) * self.row_size

        self._memory_starts, size = self._column_starts(self.in_memory)
        self._memory = cluster.node_file(size)
        memory = self._memory.map()
        self._columns: dict[str, np.ndarray] = {
            name: np.ndarray((self.in_memory, *field.shape), field.dtype, memory, self._memory_starts[name])  # type: ignore[arg-type]
            for name, field in fields.items()
        }
        self._mapped, self._pool = [memory], BufferPool()
        self._first_rows = {name: Views.of(column, np.zeros(1, np.int64)) for name, column in self._columns.items()}
        self._spill_starts, size = self._column_starts(self.spill_end - self.in_memory)
        self._spill = cluster.node_file(size, budget.spill_dir)
        # A flag an extent, since the disk can fill at any time.
        self._spilled = cluster.node_array((placement.local_count // placement.extent + 1,), np.bool_)
        self._loaded, self.filling = cluster.node_array(self._spilled.shape, np.bool_), False

    def places(self, slots: np.ndarray) -> np.ndarray | None:
        if self.in_memory == self._placement.local_count and not self.filling:
            return None
        local = self._placement.local(slots)
        extents = local // self._placement.extent
        in_memory = (local < self.in_memory) & self._loaded[extents]
        spilled = (local < self.spill_end) & self._spilled[extents]
        return np.where(in_memory, MEMORY, np.where(spilled, SPILL, NOT_HELD))

    def views(self, slots: np.ndarray) -> dict[str, Views]:
        local = self._placement.local(slots)
        return {
            name: Views(first.dtype, local * self._sizes[name] + first.addresses, first.shapes, None, self._mapped)
            for name, first in self._first_rows.items()
        }

    def from_spill(self, slots: np.ndarray, workers: Workers, length: int = 1) -> dict[str, Views]:
        """Each copy is followed by those of the next records, up to that `length`."""
        rows, copies = self._placement.local(slots) - self.in_memory, {}
        for name, size in self._sizes.items():
            column = self._columns[name]
            room = self._pool.empty((len(rows) * length, *column.shape[1:]), column.dtype)
            copies[name] = Views.of(room, np.arange(len(rows)) * length)
            offsets = rows * size + self._spill_starts[name]
            read_spill(self._spill, offsets, copies[name].addresses, size * length, workers)
        return copies

    def usage(self) -> Counter[str]:
        def count(flags: np.ndarray, first: int, stop: int) -> int:
            firsts = np.flatnonzero(flags) * self._placement.extent
            return int((np.minimum(firsts + self._placement.extent, stop) - np.maximum(firsts, first)).sum())

        held = count(self._loaded, 0, self.in_memory) if self.filling else self.in_memory
        spilled = count(self._spilled, self.in_memory, self.spill_end)
        return Counter(in_memory=held, spilled=spilled, memory=held * self.row_size, spill=spilled * self.row_size)

    def memory(self) -> list[np.ndarray]:
        return self._mapped

    def load(self, extent: range, read: Callable[[range, dict[str, np.ndarray]], None]) -> range:
        """Fill the table's part of an extent through `read`, and return the slots that it does not hold."""
        first = int(self._placement.local(np.array(extent.start)))
        in_memory = extent[: max(0, self.in_memory - first)]
        if in_memory:
            try:
                for name, size in self._sizes.items():
                    self._memory.reserve(self._memory_starts[name] + first * size, len(in_memory) * size)
            except OSError as error:
                raise ClusterError(
                    f"shared memory ran out ({error.strerror}) before the store had its "
                    f"{size_text(self._memory.size)}: lower max_mem"
                ) from None
            read(in_memory, {name: column[first : first + len(in_memory)] for name, column in self._columns.items()})
            self._loaded[first // self._placement.extent] = True

        to_spill = extent[len(in_memory) : max(0, self.spill_end - first)]
        for span in spans(len(to_spill), scratch_rows(self.row_size)):
            if not self._spill_records(to_spill[span], read):
                return extent[len(in_memory) :]
        if to_spill:
            self._spilled[first // self._placement.extent] = True
        return extent[len(in_memory) + len(to_spill) :]

    def replicate(self, cluster: Cluster) -> None:
        """Send every extent from the node that read it to all the others."""
        for extent, node in self._placement.extents():
            for column in self._columns.values():
                cluster.spread(column[extent.start : extent.stop], node)

    def _spill_records(self, slots: range, read: Callable[[range, dict[str, np.ndarray]], None]) -> bool:
        """Whether the disk had room."""
        columns: dict[str, Any] = {
            name: np.empty((len(slots), *column.shape[1:]), column.dtype) for name, column in self._columns.items()
        }
        read(slots, columns)
        row = int(self._placement.local(np.array(slots.start))) - self.in_memory
        try:
            for name, size in self._sizes.items():
                self._spill.write(self._spill_starts[name] + row * size, columns[name])
        except OSError as error:
            self._budget.warn_disk_full(error.strerror)
            return False
        return True

    def _column_starts(self, rows: int) -> tuple[dict[str, int], int]:
        *starts, end = aligned_offsets(rows * size for size in self._sizes.values())
        return dict(zip(self._sizes, starts, strict=True)), end
