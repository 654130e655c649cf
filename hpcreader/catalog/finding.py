"""From names to samples."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow.compute as pc

from hpcreader.catalog.lists.packed import ranges, to_arrow
from hpcreader.core.catalog import Catalog
from hpcreader.core.id_sets import IdRuns
from hpcreader.core.strings import Strings


class SampleFinder:
    """It passes over the list once, however many `names` it will be asked for."""

    def __init__(self, catalog: Catalog, names: Collection[str], anchors: IdRuns | None = None) -> None:
        readings = [reading for name in names for reading in _readings(name)]
        self._catalog, self._anchors = catalog, anchors
        self._entries = _places(catalog.listing.entries, {*names, *(file for file, _ in readings)})
        self._groups = None if catalog.groups is None else _places(catalog.groups, {part for _, part in readings})

    def find(self, name: str) -> np.ndarray:
        """The ids, ascending, of the sample with this name, or of all the samples of the entry with this name."""
        catalog, (firsts, counts) = self._catalog, self._spans(name)
        found = [self._all_of(firsts, counts)]
        for file, part in _readings(name):
            firsts, counts = self._spans(file)
            number = int(part) if re.fullmatch("0|[1-9][0-9]{0,17}", part) else None
            if self._groups is not None:
                ids = np.array(self._groups[part], np.int64)
                found.append(ids[np.isin(catalog.locate(ids)[0], self._entries[file])])
            elif number is not None and catalog.starts is not None:
                found.append(firsts[number < counts] + number)
            elif number is not None and catalog.listing.first_frames is not None:
                found.append(firsts[catalog.listing.first_frames[firsts] == number])
        return np.sort(np.concatenate(found))

    def _all_of(self, firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Of windows only the anchors, since a file of tokens has too many rows. Its first row stands in for none."""
        if self._anchors is None:
            return ranges(firsts, counts)
        before, stops = self._anchors.searchsorted(firsts), self._anchors.searchsorted(firsts + counts)
        return np.r_[self._anchors[ranges(before, stops - before)], firsts[(stops == before) & (counts > 0)]]

    def _spans(self, file: str) -> tuple[np.ndarray, np.ndarray]:
        entries, starts = np.array(self._entries[file], np.int64), self._catalog.starts
        return (
            (entries, np.ones_like(entries))
            if starts is None
            else (starts[entries], starts[entries + 1] - starts[entries])
        )


def _readings(name: str) -> Iterator[tuple[str, str]]:
    """Each way to take it for a file and a part of that file."""
    return ((name[: colon.start()], name[colon.end() :]) for colon in re.finditer(":", name))


def _places(strings: Strings, wanted: set[str]) -> defaultdict[str, list[int]]:
    places = defaultdict(list)
    for place in np.flatnonzero(pc.is_in(to_arrow(strings), to_arrow(Strings.of(wanted)))).tolist():
        places[strings[place]].append(place)
    return places
