"""A reader's samples: those of one list, or of the several that it mixes. Ids count through the lists in order."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import xxhash

from hpcreader.catalog.finding import SampleFinder
from hpcreader.catalog.lists import fingerprint
from hpcreader.catalog.lists.packed import ranges
from hpcreader.catalog.selection import Selection
from hpcreader.catalog.windows import anchors_needing, joined_rows, reaches, trajectory_edges
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.columns import running_total
from hpcreader.core.id_sets import IdRuns, IdSet, JoinedIds, places_in


@dataclass(frozen=True)
class Corpus:
    """One list."""

    reader: Reader
    catalog: Catalog
    selection: Selection

    def needing(self, records: Iterable[int], trajectories: Iterable[int] = ()) -> np.ndarray:
        """The ids of the samples that cannot do without any of these."""
        rows, whole = np.fromiter(records, np.int64), np.fromiter(trajectories, np.int64)
        if not self.selection.windows:
            return rows
        ids = anchors_needing(rows, self.reader, self.catalog)
        if len(whole):
            edges = trajectory_edges(self.catalog)
            ids = np.r_[ids, ranges(edges[whole], np.diff(edges)[whole])]
        return ids[places_in(self.anchors, ids)[1]]

    @cached_property
    def anchors(self) -> IdRuns | None:
        """Those of all its roles, if its samples are windows."""
        return joined_rows(list(self.selection.windows.anchors.values())) if self.selection.windows else None

    def unneeded(self, excluded: np.ndarray, records: np.ndarray) -> np.ndarray:
        """Which of these records serve no sample but the excluded."""
        if not self.selection.windows:
            return np.isin(records, excluded)
        spans = ((records - last, records - first + 1) for first, last in reaches(self.reader, self.catalog))
        return reduce(np.add, (self._kept_between(excluded, *span) for span in spans)) == 0

    def unneeded_trajectories(self, excluded: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        edges = trajectory_edges(self.catalog)
        return self._kept_between(excluded, edges[numbers], edges[numbers + 1]) == 0

    def _kept_between(self, excluded: np.ndarray, firsts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """How many anchors that are not excluded lie in each span."""
        assert self.anchors
        gone = excluded[places_in(self.anchors, excluded)[1]]
        below = [self.anchors.searchsorted(ids) - gone.searchsorted(ids) for ids in (firsts, stops)]
        return below[1] - below[0]


@dataclass(frozen=True)
class Mixture:
    reader: Reader
    corpora: list[Corpus]

    @cached_property
    def firsts(self) -> np.ndarray:
        """Each list's first id, and then the number of ids."""
        return running_total(np.array([len(corpus.catalog) for corpus in self.corpora]))

    def __len__(self) -> int:
        return self.firsts.item(-1)

    def selected(self, role: str) -> IdSet | None:
        """None if it is every sample."""
        parts = [corpus.selection.roles.get(role, np.empty(0, np.int64)) for corpus in self.corpora]
        if len(parts) == 1 or all(part is None for part in parts):
            return parts[0]
        wholes = (IdRuns(np.zeros(1, np.int64), np.array([len(corpus.catalog)])) for corpus in self.corpora)
        return JoinedIds([whole if p is None else p for p, whole in zip(parts, wholes, strict=True)], self.firsts[:-1])

    def parts_of(self, ids: np.ndarray) -> np.ndarray:
        return self.firsts.searchsorted(ids, side="right") - 1

    def split(self, ids: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each list that has any of them: its number, their indices, and their ids within it."""
        parts = self.parts_of(ids)
        for part in np.unique(parts).tolist():
            rows = np.flatnonzero(parts == part)
            yield part, rows, ids[rows] - self.firsts[part]

    def within(self, part: int, ids: np.ndarray) -> np.ndarray:
        """Those of these ascending ids that are of that list, counted from its first."""
        return ids[slice(*ids.searchsorted(self.firsts[part : part + 2]))] - self.firsts[part]

    def names(self, ids: np.ndarray) -> list[str]:
        if len(self.corpora) == 1:
            return self.corpora[0].catalog.names(ids)
        names = np.empty(len(ids), object)
        for part, rows, own in self.split(ids):
            names[rows] = self.corpora[part].catalog.names(own)
        return names.tolist()

    def labels(self, ids: np.ndarray) -> np.ndarray | None:
        """None unless every list has them."""
        if any(corpus.catalog.labels is None for corpus in self.corpora):
            return None
        labels = np.empty(len(ids), np.int64)
        for part, rows, own in self.split(ids):
            labels[rows] = self.corpora[part].catalog.labels[own]  # type: ignore[index]
        return labels

    def find(self, names: Collection[str]) -> list[np.ndarray]:
        """For each name the ids, ascending, of the samples that have it, or of all those of the file that has it."""
        spellings = {*names, *(name.removeprefix("./") for name in names)}
        finders = [SampleFinder(corpus.catalog, spellings, corpus.anchors) for corpus in self.corpora]

        def ids_of(name: str) -> np.ndarray:
            return np.concatenate([finder.find(name) + self.firsts[k] for k, finder in enumerate(finders)])

        return [ids if len(ids := ids_of(name)) else ids_of(name.removeprefix("./")) for name in names]

    def holes(self, excluded: np.ndarray, skipped: Iterable[Sequence[Iterable[int]]]) -> np.ndarray:
        """The ids, ascending, that are never delivered, given each list's damaged records and trajectories."""
        lost = (corpus.needing(*each) for corpus, each in zip(self.corpora, skipped, strict=True))
        return np.unique(np.concatenate([excluded, *map(np.add, lost, self.firsts)]))

    @property
    def origin(self) -> str:
        return " or ".join(dict.fromkeys(corpus.catalog.listing.origin for corpus in self.corpora))

    def fingerprints(self) -> list[str]:
        return [fingerprint(corpus.catalog) for corpus in self.corpora]


def joined_fingerprint(fingerprints: list[str]) -> str:
    return fingerprints[0] if len(fingerprints) == 1 else xxhash.xxh3_128_hexdigest(" ".join(fingerprints).encode())
