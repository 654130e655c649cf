"""Reading a data set's items, and refusing one whose items are not the same at every read."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from hpcreader.core import randomness
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.formats.dataset.generators import own_generators
from hpcreader.formats.dataset.items import Parts, digest, take_apart

FROZEN = (
    "The store reads each item once, which would freeze that augmentation for the whole job: take the random "
    "transforms out of the data set, and pass them as transforms= or apply them to each batch"
)


class SteadyItems:
    """Results show augmentation only when it fires, but a generator's state shows it at every read."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self.lock = threading.RLock()  # data sets are written for one thread
        self._watched = randomness.global_generators() | own_generators(dataset)
        self.unwatched: set[str] = set()  # the generators that the data set seeds
        self.seconds = 0.0  # spent in the data set
        self.digests = np.zeros(len(dataset), np.uint64)  # of the items that this rank has read

    def read(self, row: int) -> tuple[Any, Parts]:
        """The item, and copies of its parts."""
        with self.lock:  # the next read may fill the same buffer
            began = time.perf_counter()
            try:
                item = self._dataset[row]
            except Exception as error:
                raise DataError(f"item {row} raised {error!r}") from error
            self.seconds += time.perf_counter() - began
            parts = take_apart(item, row)
        found = digest(parts)
        if int(self.digests[row]) not in (0, found):
            raise ConfigError(
                f"reading item {row} twice gave two results, so the data set augments at random, or changes its own "
                f"data in place and should work on a copy. {FROZEN}"
            )
        self.digests[row] = found
        return item, parts

    def probe(self, row: int) -> tuple[Any, Parts]:
        """Read an item twice. A generator that ends both reads in one state was seeded, as from the index."""
        moved, ends = [], []
        with self.lock:
            for _ in range(2):
                randomness.advance_global_generators()
                start = randomness.snapshot(self._watched)
                read = self.read(row)
                ends.append(randomness.snapshot(self._watched))
                moved.append(randomness.changed(start, ends[-1]))
            for name in moved[0]:
                if ends[0][name] == ends[1][name]:
                    del self._watched[name]
                    self.unwatched = self.unwatched | {name}
                elif name in moved[1]:
                    raise ConfigError(
                        f"reading item {row} draws from {name}, so the data set augments at random. {FROZEN}. "
                        "If the draws are meant to stay fixed, seed that generator from the item's index"
                    )
        return read

    @contextmanager
    def watching(self, rows: Sequence[int]) -> Iterator[None]:
        """Around the reading of these items, since only some of a data set's may draw."""
        with self.lock:
            before = randomness.snapshot(self._watched)
            yield
            moved = randomness.changed(before, randomness.snapshot(self._watched))
            for row in rows:
                if self._watched.keys().isdisjoint(moved):
                    break
                self.probe(row)

    def stop_watching(self) -> None:
        """Training draws from the same generators."""
        with self.lock:
            self._watched, self.unwatched = {}, self.unwatched | self._watched.keys()
