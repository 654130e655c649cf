"""A data set's items as the rows of one entry."""

from functools import reduce
from typing import Any

import numpy as np

from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.fields import Columns, Fields, Sample
from hpcreader.core.listing import Listing
from hpcreader.core.strings import Strings
from hpcreader.formats.base import ArraySource, Contents
from hpcreader.formats.dataset.items import Layout, outline
from hpcreader.formats.dataset.steady import SteadyItems
from hpcreader.formats.dataset.widths import Widths

PROBES = 24  # a coin toss that no generator shows goes unseen once in 16 million


class DatasetSource(ArraySource):
    """Making one reads a few items, spread over the data set."""

    def __init__(self, reader: Reader, dataset: Any) -> None:
        self.name = name = type(dataset).__name__
        super().__init__(reader, Listing("hpcreader.cache", "", Strings.of([name]), np.zeros(1, np.uint32)))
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
        examples = (self.layout.fields(self.layout.sample(parts)) for parts in self._examples)
        return Contents(len(self.items.digests), reduce(self.widths.union, examples), exact=False)

    def read(self, catalog: Catalog, entry: int, rows: np.ndarray, out: Columns) -> None:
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
