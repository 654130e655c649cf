"""The job, as a source sees it during its preload."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from hpcreader.comm.shared_work import Progress, work_together
from hpcreader.core.meter import Meter
from hpcreader.store.reading import describe_entry, explained
from hpcreader.store.store import Store

T = TypeVar("T")


class PreloadRanks:
    def __init__(self, store: Store, meter: Meter) -> None:
        self._store, self._meter = store, meter

    def needs(self, entry: int) -> bool:
        starts = self._store.catalog.starts
        return starts is None or len(set(self._store.selection.slots(starts[entry : entry + 2]))) > 1

    def gather(self, value: T) -> list[T]:
        return self._store.cluster.gather(value)

    def share_out(self, reads: Sequence[tuple[int, Callable[[], T]]]) -> list[T]:
        store, cluster = self._store, self._store.cluster
        mine: dict[int, T] = {}

        def run(number: int) -> int:
            entry, read = reads[number]
            describe = partial(describe_entry, store.catalog.listing, entry)
            with explained(describe, store.files.rank), self._meter.stage("read", describe):
                mine[number] = read()
            return 1

        tasks = (partial(run, number) for number in range(cluster.rank, len(reads), cluster.size))
        work_together(
            cluster, tasks, store.workers.count + 1, Progress(f"checking {store.reader.role}", len(reads), "pieces")
        )
        shares = self.gather(mine)
        return [shares[number % cluster.size][number] for number in range(len(reads))]
