"""A node's records of varying size, each in memory, in spill, or not held."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from hpcreader.comm import Cluster
from hpcreader.core.buffers import BufferPool, spans
from hpcreader.core.columns import Views, address_of, rounded_up, running_total
from hpcreader.core.fields import Fields
from hpcreader.core.workers import Workers
from hpcreader.kernels.buffer import chain
from hpcreader.kernels.cpu import run
from hpcreader.kernels.plan import ColumnPlan
from hpcreader.store.arena import Arenas
from hpcreader.store.layout import MEMORY, SPILL, read_spill
from hpcreader.store.placement import Placement

ALIGNMENT = 16  # of each array
PLACE_BITS = 2


class Heap:
    """A record is its arrays end to end. The index has its offset and place, then each length that varies.

    Making one is collective.
    """

    def __init__(self, fields: Fields, placement: Placement, cluster: Cluster, arenas: Arenas) -> None:
        self.fields, self.arenas, self._placement = fields, arenas, placement
        self._varying = {name: [k for k, n in enumerate(field.shape) if n is None] for name, field in fields.items()}
        self._index = cluster.node_array((placement.local_count, 1 + sum(map(len, self._varying.values()))), np.int64)
        self.pool = BufferPool()

    def put(self, slots: np.ndarray, plans: Mapping[str, ColumnPlan]) -> int:
        """Hold these records, and say for how many of them, from the first, there was room."""
        shapes, local = {name: plans[name].shapes().T for name in self.fields}, self._placement.local(slots)
        rows = np.column_stack(
            [np.zeros(len(slots), np.int64), *(shapes[n][k] for n in shapes for k in self._varying[n])]
        )
        self._index[local] = rows  # a record that is not held still has its shapes known
        if not len(slots) or not (self.arenas.memory.room or self.arenas.spill.room):
            return 0
        places, sizes = self._laid_out(shapes)
        starts = running_total(sizes)
        block = self.pool.empty((starts.item(-1),))
        first = starts[:-1] + address_of(block)
        run([chain(plans[name], first + place, len(block)) for name, place in places.items()])
        held = 0
        for place, arena in ((MEMORY, self.arenas.memory), (SPILL, self.arenas.spill)):
            try:
                offsets = arena.append(block, starts[held:])
            except OSError as error:
                if place == SPILL:
                    self.arenas.budget.warn_disk_full(error.strerror)
                continue
            rows[held : held + len(offsets), 0] = offsets << PLACE_BITS | place
            held += len(offsets)
        self._index[local, 0] = rows[:, 0]
        return held

    def places(self, slots: np.ndarray) -> np.ndarray | None:
        places = self._index[self._placement.local(slots), 0] % 2**PLACE_BITS
        return None if (places == MEMORY).all() else places

    def shapes(self, slots: np.ndarray) -> dict[str, np.ndarray]:
        """A row a record."""
        shapes = self._find(self._index[self._placement.local(slots)])[1]
        return {name: np.broadcast_to(each.T, (len(slots), len(each))) for name, each in shapes.items()}

    def views(self, slots: np.ndarray) -> dict[str, Views]:
        offsets, shapes = self._find(self._index[self._placement.local(slots)])
        addresses, memory = self.arenas.memory.addresses(offsets)
        return self._views(addresses, shapes, memory)

    def from_spill(self, slots: np.ndarray, workers: Workers) -> dict[str, Views]:
        offsets, shapes = self._find(self._index[self._placement.local(slots)])
        sizes = self._laid_out(shapes)[1] + 0 * offsets
        starts = running_total(sizes)
        block = self.pool.empty((starts.item(-1),))
        read_spill(self.arenas.spill.file, offsets, starts[:-1] + address_of(block), sizes, workers)
        return self._views(starts[:-1] + address_of(block), shapes, block)

    def usage(self) -> Counter[str]:
        usage: Counter[str] = Counter()
        for span in spans(len(self._index), 2**20):
            rows = self._index[span]
            sizes = np.broadcast_to(self._laid_out(self._find(rows)[1])[1], len(rows))
            for place, records, size in ((MEMORY, "in_memory", "memory"), (SPILL, "spilled", "spill")):
                there = rows[:, 0] % 2**PLACE_BITS == place
                usage.update({records: int(there.sum()), size: int(sizes[there].sum())})
        return usage

    def memory(self) -> list[np.ndarray]:
        return self.arenas.memory.blocks

    def replicate(self, cluster: Cluster) -> None:
        for extent, node in self._placement.extents():
            cluster.spread(self._index[extent.start : extent.stop], node)

    def _find(self, rows: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The offsets in rows of the index, and each field's shapes, as `Views` has them."""
        lengths, shapes = iter(rows.T[1:]), {}
        for name, field in self.fields.items():
            shapes[name] = np.empty((len(field.shape), 1 if field.fixed else len(rows)), np.int64)
            for axis, length in enumerate(field.shape):
                shapes[name][axis] = next(lengths) if length is None else length
        return rows[:, 0] >> PLACE_BITS, shapes

    def _laid_out(self, shapes: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Where each field begins in each record, and the records' sizes."""
        places, size = {}, np.zeros(1, np.int64)
        for name, field in self.fields.items():
            places[name], size = size, size + rounded_up(shapes[name].prod(axis=0) * field.dtype.itemsize, ALIGNMENT)
        return places, size

    def _views(self, addresses: np.ndarray, shapes: dict[str, np.ndarray], memory: object) -> dict[str, Views]:
        places = self._laid_out(shapes)[0]
        return {
            n: Views(field.dtype, addresses + places[n], shapes[n], None, memory) for n, field in self.fields.items()
        }
