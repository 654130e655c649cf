"""All that is held for one list: its rows, and any arrays that belong to a trajectory or to every sample."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hpcreader.catalog.mixture import Corpus
from hpcreader.catalog.sample_map import Strand, TrajectoryStrand, as_held, sample_fields, strands_of
from hpcreader.comm import Cluster
from hpcreader.core.errors import ReaderError
from hpcreader.core.fields import Field, Fields
from hpcreader.core.workers import Workers
from hpcreader.formats import ArraySource, MediaSource
from hpcreader.store.foreground import Foreground, StaticForeground
from hpcreader.store.reading import check_count
from hpcreader.store.store import Store
from hpcreader.transforms import BoundPipeline
from hpcreader.transforms.bound import ForegroundDraw
from hpcreader.transforms.call import CallResult
from hpcreader.transforms.geometry.tile import Tile
from hpcreader.transforms.pipeline import pipelines_of


class CorpusStore:
    def __init__(
        self,
        corpus: Corpus,
        source: ArraySource | MediaSource,
        trajectories: Store | None,
        statics: dict[str, tuple[np.ndarray, Field]],
        cluster: Cluster,
        workers: Workers,
    ) -> None:
        self.corpus, self.trajectories, self.statics = corpus, trajectories, statics
        self.pipelines = pipelines_of(corpus.reader, corpus.selection.roles)
        self.main = Store(as_held(corpus.reader), corpus.catalog, corpus.selection, source, cluster, workers)
        self.main.expect(lambda: {role: self.bind(role) for role in self.pipelines})
        self.foregrounds = {mask: self._foreground(mask) for mask in sorted({each.mask for each in self._centring()})}

    @property
    def stores(self) -> list[Store]:
        return [self.main, *filter(None, [self.trajectories])]

    @property
    def fields(self) -> Fields:
        """Of a whole sample, before its transforms."""
        others = {name: field for name, (_, field) in self.statics.items()} | (
            self.trajectories.fields if self.trajectories else {}
        )
        return sample_fields(self.corpus.reader, self.main.record_fields | others)

    def bind(
        self, role: str, results: Sequence[CallResult] = (), tile: int | None = None, fuse: bool = True
    ) -> BoundPipeline:
        shard, where = self.corpus.reader.shard, f"{self.corpus.reader.where}: shard"
        cut = Tile(shard=shard, number=tile, where=where) if shard and tile is not None else None
        return self.pipelines[role].bind(self.fields, results, cut, fuse)

    def exclude(self, ids: np.ndarray) -> None:
        """No fault counts in a record that only these samples need."""
        self.main.files.unneeded = partial(self.corpus.unneeded, ids)
        if self.trajectories:
            self.trajectories.files.unneeded = partial(self.corpus.unneeded_trajectories, ids)

    def damaged(self) -> list[ReaderError]:
        return [error for store in self.stores for error in store.files.damaged()]

    def check_damage(self) -> None:
        """Rows and trajectories share one allowance."""
        check_count(self.damaged(), self.corpus.reader.max_bad_samples)

    def strands(self) -> Iterator[tuple[Strand, Store]]:
        for strand in strands_of(self.corpus.reader, self.corpus.catalog, self.main.record_fields):
            yield strand, self.trajectories if isinstance(strand, TrajectoryStrand) and self.trajectories else self.main

    def close(self) -> None:
        self.foregrounds.clear()
        for store in self.stores:
            store.close()

    def _centring(self) -> list[ForegroundDraw]:
        return [draw for bound in self.main.bound.values() for draw in bound.foreground_draws]

    def _foreground(self, mask: str) -> Foreground | StaticForeground:
        """Of a mask that is a window, the row nearest to the anchor decides."""
        if mask in self.statics:
            return StaticForeground(self.statics[mask][0])
        strand, store = next(each for each in self.strands() if mask in each[0].names)
        cropped = {name for draw in self._centring() if draw.mask == mask for name in draw.cropped}
        row = replace(strand, offsets=(min(sorted(strand.offsets), key=abs),))
        elsewhere = len(strand.offsets) > 1 or not cropped <= strand.names.keys()
        return Foreground(store, strand.names[mask], lambda ids: row.records(ids, ids), elsewhere)
