"""A node's records of fixed size: its first ones in memory, the next in spill, and the rest not held."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hpcreader.comm import Cluster
from hpcreader.comm.node_file import aligned_offsets
from hpcreader.core.buffers import scratch_rows, spans
from hpcreader.core.errors import ClusterError
from hpcreader.core.fields import Columns, Fields, row_sizes
from hpcreader.core.log import size_text
from hpcreader.core.meter import Meter
from hpcreader.core.workers import Workers
from hpcreader.store.budget import MemoryBudget
from hpcreader.store.bundle import Bundle, bulky
from hpcreader.store.placement import Placement

THREAD_WORTH = 4 * 2**20  # bytes of copying that repay waking a thread
NOTHING = np.empty(0, np.int64)


class Table:
    """Making one is collective, and takes what it needs from `space`."""

    def __init__(self, fields: Fields, placement: Placement, cluster: Cluster, space: MemoryBudget) -> None:
        self._placement, self._space = placement, space
        self._sizes = row_sizes(fields)
        self.row_size = max(1, sum(self._sizes.values()))
        self.in_memory = min(placement.local_count, space.memory // self.row_size)
        self.spill_end = min(placement.local_count, self.in_memory + space.disk // self.row_size)
        space.memory -= self.in_memory * self.row_size
        space.disk -= (self.spill_end - self.in_memory) * self.row_size

        self._memory_starts, size = self._column_starts(self.in_memory)
        self._memory = cluster.node_file(size)
        memory = self._memory.map()
        self._columns: dict[str, np.ndarray] = {
            name: np.ndarray((self.in_memory, *field.shape), field.dtype, memory, self._memory_starts[name])  # type: ignore[arg-type]
            for name, field in fields.items()
        }
        self._spill_starts, size = self._column_starts(self.spill_end - self.in_memory)
        self._spill = cluster.node_file(size, space.spill_dir)
        # A flag an extent, since the disk can fill at any time.
        self._spilled = cluster.node_array((placement.local_count // placement.extent + 1,), np.bool_)

    def spilled(self) -> int:
        """How many records are in spill."""
        firsts = np.flatnonzero(self._spilled) * self._placement.extent
        stops = np.minimum(firsts + self._placement.extent, self.spill_end)
        return int((stops - np.maximum(firsts, self.in_memory)).sum())

    def load(self, extent: range, read: Callable[[range, Columns], None]) -> range:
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

    def gather(
        self, slots: np.ndarray, bundle: Bundle, rows: np.ndarray | None, meter: Meter, workers: Workers
    ) -> np.ndarray:
        """Copy records to these rows (None: all) of the bundle. Returns the indices, in `slots`, of those not held."""
        local = self._placement.local(slots)
        if self.in_memory == self._placement.local_count:
            with meter.stage("copy"):
                self._take(local, bundle, rows, workers)
            return NOTHING
        rows = np.arange(len(slots)) if rows is None else rows
        in_memory = local < self.in_memory
        spilled = ~in_memory & (local < self.spill_end) & self._spilled[local // self._placement.extent]
        with meter.stage("copy"):
            self._take(local[in_memory], bundle, rows[in_memory], workers)
        with meter.stage("spill", lambda: f"reading the spill file under {self._space.spill_dir}"):
            self._read_spill(local[spilled] - self.in_memory, bundle, rows[spilled])
        return np.flatnonzero(~(in_memory | spilled))

    def _spill_records(self, slots: range, read: Callable[[range, Columns], None]) -> bool:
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
            self._space.warn_disk_full(error.strerror)
            return False
        return True

    def _take(self, local: np.ndarray, bundle: Bundle, rows: np.ndarray | None, workers: Workers) -> None:
        if not len(local):
            return
        if bulky(max(self._sizes.values())):
            return self._put_each(local.tolist(), bundle, range(len(local)) if rows is None else rows.tolist(), workers)
        if rows is not None:
            if len(rows) * 4 < bundle.size:
                return bundle.scatter(rows, {name: column[local] for name, column in self._columns.items()})
            # One pass beats a gather and a scatter. The other rows get a record that stays in the CPU's cache.
            spread = np.zeros(bundle.size, np.int64)
            spread[rows] = local
            local = spread
        parts = max(1, min(workers.count + 1, len(local) * self.row_size // THREAD_WORTH))

        def take(part: int) -> None:
            span = slice(len(local) * part // parts, len(local) * (part + 1) // parts)
            for name, column in self._columns.items():
                column.take(local[span], 0, bundle.columns[name][span], "wrap")  # the quickest: "raise" copies twice

        workers.each(take, parts)

    def _put_each(self, local: list[int], bundle: Bundle, rows: Sequence[int], workers: Workers) -> None:
        def put(index: int) -> None:
            for name, column in self._columns.items():
                bundle.put(rows[index], name, column[local[index], ...])

        workers.each(put, len(local))

    def _read_spill(self, records: np.ndarray, bundle: Bundle, rows: np.ndarray) -> None:
        try:
            for name, size in self._sizes.items():
                out, start = bundle.columns[name].reshape(-1).view(np.uint8).data, self._spill_starts[name]
                for record, row in zip(records.tolist(), rows.tolist(), strict=True):
                    self._spill.read(start + record * size, out[row * size : (row + 1) * size])
        except OSError as error:
            raise ClusterError(f"cannot read the spill file under {self._space.spill_dir}: {error}") from None

    def _column_starts(self, rows: int) -> tuple[dict[str, int], int]:
        *starts, end = aligned_offsets(rows * size for size in self._sizes.values())
        return dict(zip(self._sizes, starts, strict=True)), end
