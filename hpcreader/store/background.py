"""A preload that goes on behind the first epoch."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from hpcreader.comm.abort import end_job_for
from hpcreader.comm.waiting import wait_until
from hpcreader.core.buffers import BufferPool, spans
from hpcreader.core.errors import ClusterError
from hpcreader.core.meter import Meter
from hpcreader.core.workers import Workers
from hpcreader.store.filling import Filler
from hpcreader.store.heap import Heap
from hpcreader.store.table import Table

ASKED_AT_ONCE = 2**12
RING = 2**16  # asks that a rank may have outstanding, over all its threads

Task = Callable[[], object]


class FileQueue:
    """Files that hold one record are read once, by their own rank: first those that any of the node's ranks asks for.

    Each rank asks through a ring in the node's memory that only it writes, so no lock is shared. Collective.
    """

    def __init__(self, filler: Filler) -> None:
        self._filler, self._placement, cluster = filler, filler.store.placement, filler.cluster
        self._rank, self._local_rank = cluster.rank, cluster.local_rank
        self._rings = cluster.node_array((cluster.local_size, RING + 1), np.int64)  # the last word counts the asks
        self._done = cluster.node_array((self._placement.local_count,), np.bool_)
        self._taken, self._heard = np.zeros_like(self._done), np.zeros(cluster.local_size, np.int64)
        self._asked: deque[np.ndarray] = deque()
        self._asking, at_once = threading.Lock(), filler.files_at_once()
        mine = np.flatnonzero(self._placement.readers(np.arange(self._placement.count)) == self._rank)
        self._rest = (mine[span] for span in spans(len(mine), at_once))

    def ask(self, slots: np.ndarray) -> Callable[[], bool]:
        """The result says whether they have all been read."""
        local = self._placement.local(slots)
        missing, ring = slots[~self._done[local]], self._rings[self._local_rank]
        with self._asking:
            ring[(ring[-1] + np.arange(len(missing))) % RING] = missing
            ring[-1] += len(missing)
        return lambda: bool(self._done[local].all())

    def asked_task(self) -> Task | None:
        """One thread at a time calls this and `other_task`."""
        for rank, ring in enumerate(self._rings):
            if (count := ring.item(-1)) > self._heard[rank]:
                slots, self._heard[rank] = np.unique(ring[np.arange(self._heard[rank], count) % RING]), count
                slots = slots[self._placement.readers(slots) == self._rank]
                each = min(self._filler.files_at_once(), -(-len(slots) // (self._filler.store.workers.count + 1)))
                self._asked.extend(slots[span] for span in spans(len(slots), max(1, each)))
        return self._first_of(self._asked.popleft() for _ in range(len(self._asked)))

    def other_task(self) -> Task | None:
        return self._first_of(self._rest)

    def _first_of(self, runs: Iterator[np.ndarray]) -> Task | None:
        for slots in runs:
            if len(slots := slots[~self._taken[self._placement.local(slots)]]):
                self._taken[self._placement.local(slots)] = True
                return partial(self._load, slots)
        return None

    def _load(self, slots: np.ndarray) -> None:
        self._filler.load(slots)
        self._done[self._placement.local(slots)] = True


class BackgroundPreload:
    """Making one is collective. Rows of larger files are not waited for: until they are held, they are read again."""

    def __init__(self, fillers: Sequence[Filler], on_full: Callable[[], None]) -> None:
        self._fillers, self._cluster, self._on_full = fillers, fillers[0].cluster, on_full
        self._queues = {filler.store: FileQueue(filler) for filler in fillers if by_the_file(filler)}
        self._tasks = (task for filler in fillers if filler.store not in self._queues for task in filler.tasks())
        self._finished = self._cluster.node_array((self._cluster.local_size,), np.bool_)
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._error: BaseException | None = None
        for filler in fillers:
            filler.store.filling, filler.files.preloaded = _Filling(self, self._queues.get(filler.store)), True
            if isinstance(layout := filler.store.layout, Table):
                layout.filling = True
            elif isinstance(layout, Heap):
                layout.arenas.memory.growing = True
        self._threads = Workers(fillers[0].store.workers.count + 1, "preload")
        self._running = self._threads.count
        for _ in range(self._threads.count):
            self._threads.submit(self._work)

    def check(self) -> None:
        if self._error:
            raise self._error
        if self._stopped.is_set():
            raise ClusterError("this reader has been closed")

    def close(self) -> None:
        if not self._stopped.is_set():
            self._stopped.set()
            self._threads.close()

    def _work(self) -> None:
        try:
            while task := self._next_task():
                task()
            with self._lock:
                self._running -= 1
                if self._running or self._stopped.is_set() or self._error:
                    return
            self._finished[self._cluster.local_rank] = True
            wait_until(lambda: self._finished.all() or self._stopped.is_set())
            if not self._stopped.is_set():
                self._settle()
        except BaseException as error:
            if self._cluster.size > 1:  # this rank's loop may be waiting for one that waits for the record
                end_job_for(error)
            self._error = self._error or error

    def _next_task(self) -> Task | None:
        queues = self._queues.values()
        with self._lock:
            if self._stopped.is_set() or self._error:
                return None
            asked = next(filter(None, (queue.asked_task() for queue in queues)), None)
            return asked or next(self._tasks, None) or next(filter(None, (q.other_task() for q in queues)), None)

    def _settle(self) -> None:
        for store in (filler.store for filler in self._fillers):
            if isinstance(store.layout, Table):
                store.layout.filling = False
            elif isinstance(store.layout, Heap):
                store.layout.arenas.memory.stop_growing()
            store.filling, store.scratch = None, BufferPool()
        self._on_full()


class _Filling:
    def __init__(self, preload: BackgroundPreload, queue: FileQueue | None) -> None:
        self._preload, self._queue = preload, queue

    def wait_for(self, slots: np.ndarray, meter: Meter) -> None:
        self._preload.check()
        for span in spans(len(slots), ASKED_AT_ONCE) if self._queue else ():
            with meter.stage("preload"):
                arrived = self._queue.ask(slots[span])  # type: ignore[union-attr]
                wait_until(lambda: self._preload.check() or arrived())  # type: ignore[func-returns-value]  # noqa: B023


def by_the_file(filler: Filler) -> bool:
    catalog = filler.store.catalog
    return filler.store.decoder is not None or (catalog.starts is None and catalog.groups is None)
