"""Reading a data set on all of a rank's cores. Data sets are written for one thread, so that takes processes."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from hpcreader.config.model import Reader
from hpcreader.core import randomness
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import DataError
from hpcreader.core.fields import Field, Fields, Outputs, Sample
from hpcreader.core.meter import Meter
from hpcreader.formats.dataset import DatasetSource
from hpcreader.formats.dataset.generators import own_generators
from hpcreader.formats.dataset.items import Layout, digest, take_apart
from hpcreader.formats.dataset.widths import Widths
from hpcreader.processes.offload import Offload
from hpcreader.processes.results import Results
from hpcreader.processes.shared import shared_pool

DIGEST = "\0digest"  # a field that no item has
ITEMS_A_WORKER = 4


class Wanted(NamedTuple):
    rows: np.ndarray
    digests: np.ndarray  # of those that have been read before
    fields: Fields
    widths: Widths
    unwatched: set[str]  # generators


class ReadItems:
    """As a DataLoader's workers do, each has a copy of the data set, and may change it."""

    shares_variables = False

    def __init__(self, dataset: Any, layout: Layout) -> None:
        self._dataset, self._layout = dataset, layout

    def sample(self, wanted: Wanted, place: int) -> Sample:
        row = wanted.rows.item(place)
        found = digest(parts := take_apart(self._dataset[row], row))
        if wanted.digests.item(place) not in (0, found):
            raise DataError(f"item {row} is not what it was")
        return wanted.widths.fitted(wanted.fields, self._layout.sample(parts), row) | {DIGEST: np.array(found, "u8")}

    def state(self, wanted: Wanted) -> dict[str, bytes]:
        generators = randomness.global_generators() | self._own_generators
        return randomness.snapshot({name: each for name, each in generators.items() if name not in wanted.unwatched})

    @cached_property
    def _own_generators(self) -> dict[str, Any]:
        return own_generators(self._dataset)


class SpreadDatasetSource(DatasetSource):
    """The rank reads whatever item the workers leave, and so raises every fault itself."""

    def __init__(self, reader: Reader, dataset: Any, threads: int, meter: Meter) -> None:
        super().__init__(reader, dataset)
        program, self._memory, self._threads = ReadItems(dataset, self.layout), shared_pool(), threads
        self._offload = Offload(f"the data set {self.name}", program, threads, still=self.items.lock)
        self._meter = Meter(meter.running)  # its stages are watched, but the time is the caller's

    @property
    def rows_at_once(self) -> int:
        return ITEMS_A_WORKER * self._threads if self._offload.ready else 1

    def read(self, catalog: Catalog, entry: int, rows: np.ndarray, out: Outputs) -> None:
        with self.items.lock:
            if not self._offload.ready:
                before = self.items.seconds
                super().read(catalog, entry, rows, out)
                return self._offload.note(len(rows), self.items.seconds - before)
        results = self._by_workers(catalog.fields, rows)
        self.items.digests[rows] = results.dense[DIGEST]
        for name, column in out.items():
            if isinstance(column, list):
                column += results.listed(name)
            else:
                column[:] = results.dense[name]

    def close(self) -> None:
        self._offload.close()
        self._memory.clear()
        self._memory = shared_pool()

    def _by_workers(self, fields: Fields, rows: np.ndarray) -> Results:
        results = Results(fields | {DIGEST: Field(np.dtype("u8"), ())}, len(rows), self._memory)

        def attempt(place: int, work: Callable[[], Any]) -> Any:
            with self._meter.stage("read", lambda: f"item {rows[place]} of {self.name}"):
                return work()

        def in_a_worker(place: int, work: Callable[[], Any]) -> Any:
            try:
                return attempt(place, work)
            except DataError as error:
                raise DataError(f"item {rows[place]} of {error}") from None

        def read(row: int) -> Sample:
            with self.items.watching([row]):
                return self.sample(fields, row) | {DIGEST: self.items.digests[row, ...].copy()}

        def here(place: int) -> Sample:
            return attempt(place, partial(read, rows.item(place)))

        wanted = Wanted(rows, self.items.digests[rows], fields, self.widths, self.items.unwatched)
        for place in self._offload.run(wanted, range(len(rows)), results, self._memory, here, in_a_worker):
            results.put(place, here(place))
        return results
