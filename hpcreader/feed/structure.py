"""A batch in the structure of a data set's own items."""

from typing import Any

from hpcreader.feed.batch import Batch, as_batch
from hpcreader.feed.geometric import GraphBatches
from hpcreader.formats.dataset.items import Layout


class Structure:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._graphs = layout, {path: GraphBatches(graph) for path, graph in layout.graphs.items()}

    def __call__(self, batch: Batch) -> Any:
        graphs = {path: make(batch) for path, make in self._graphs.items()}
        return graphs[()] if () in graphs else as_batch(self._layout.rebuild(batch, graphs), batch)
