"""A data set's items as the rows of one entry."""

from collections.abc import Collection
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np

from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.fields import Fields, Outputs, Sample
from hpcreader.core.listing import Listing
from hpcreader.core.strings import Strings
from hpcreader.formats.base import ArraySource, Contents
from hpcreader.formats.dataset.items import Layout, outline
from hpcreader.formats.dataset.steady import SteadyItems
from hpcreader.formats.dataset.widths import StartAgain, Widths

PROBES = 24  # a coin toss that no generator shows goes unseen once in 16 million


def listing_of(name: str) -> Listing:
    return Listing("hpcreader.cache", "", Strings.of([name]), np.zeros(1, np.uint32))


class DatasetSource(ArraySource):
    """Making one reads a few items, spread over the data set."""

    def __init__(self, reader: Reader, dataset: Any) -> None:
        self.name = name = type(dataset).__name__
        super().__init__(reader, listing_of(name))
        if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")) or not len(dataset):
            raise ConfigError(f"hpcreader.cache needs a map-style data set with some items, and {name} is not one")
        self.items = SteadyItems(dataset)
        self.widths = Widths()
        rows = np.linspace(0, len(dataset) - 1, PROBES).astype(int).tolist()
        first, parts = self.items.probe(0)
        self._examples = [outline(parts), *(outline(self.items.probe(row)[1]) for row in rows[1:])]
        self.layout = Layout(first, self._examples)
        self.probed = {row: int(self.items.digests[row]) for row in rows}  # these tell data sets apart
        for parts in self._examples:  # whose faults are the data set's, and not a file's
            self.layout.sample(parts)

    @property
    def learnt(self) -> tuple[set[str], set[str]]:
        """From the items that this rank has met. The others must `learn` it before all start again."""
        return self.widths.floats, self.layout.irregular

    def learn(self, floats: set[str], irregular: set[str]) -> None:
        self.widths.floats = self.widths.floats | floats
        self.layout.allow_for(irregular)

    def index(self, entry: int) -> Contents:
        return Contents(len(self.items.digests), self.fields_with(()), exact=False)

    def fields_with(self, rows: Collection[int]) -> Fields:
        """Those that hold the items that were tried, and these."""
        while True:
            examples = chain(self._examples, (self.items.read(row)[1] for row in rows))
            try:
                return reduce(self.widths.union, (self.layout.fields(self.layout.sample(each)) for each in examples))
            except StartAgain:
                self.learn(*self.learnt)

    def read(self, catalog: Catalog, entry: int, rows: np.ndarray, out: Outputs) -> None:
        with self.items.watching(rows.tolist()):
            for place, row in enumerate(rows.tolist()):
                sample = self.sample(catalog.fields, row)
                for name, column in out.items():
                    if isinstance(column, list):
                        column.append(sample[name])
                    else:
                        column[place] = sample[name]

    def sample(self, fields: Fields, row: int) -> Sample:
        parts = self.items.read(row)[1]
        try:
            sample = self.layout.sample(parts)
        except DataError as error:
            raise type(error)(f"item {row}: {error}") from None
        return self.widths.fitted(fields, sample, row)
