"""Ascending ids that cost no memory each. They answer the few questions that are asked of an array of ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from hpcreader.core.columns import running_total


@dataclass(frozen=True)
class IdRuns:
    """Run r has `counts[r]` ids: `firsts[r]` plus each of `pattern`, then the same again every `period`."""

    firsts: np.ndarray
    counts: np.ndarray
    period: int = 1
    pattern: tuple[int, ...] = (0,)

    def __len__(self) -> int:
        return self._before.item(-1)

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        runs = self._before.searchsorted(places, side="right") - 1
        within = places - self._before[runs]
        if len(self.pattern) == 1:
            return self.firsts[runs] + within * self.period
        turns, rest = np.divmod(within, len(self.pattern))
        return self.firsts[runs] + turns * self.period + np.take(self.pattern, rest)

    def searchsorted(self, ids: Any) -> np.ndarray:
        """How many of its ids are below each of these."""
        runs = np.maximum(self.firsts.searchsorted(ids, side="right") - 1, 0)
        within = np.maximum(ids - self.firsts[runs], 0)
        if self.period > 1:
            turns, rest = np.divmod(within, self.period)
            within = turns * len(self.pattern) + np.searchsorted(self.pattern, rest)
        return self._before[runs] + np.minimum(within, self.counts[runs])

    def head(self, count: int) -> "IdRuns":
        counts = np.clip(count - self._before[:-1], 0, self.counts)
        return IdRuns(self.firsts[counts > 0], counts[counts > 0], self.period, self.pattern)

    @cached_property
    def _before(self) -> np.ndarray:
        return running_total(self.counts)


@dataclass(frozen=True)
class JoinedIds:
    """The ids of several lists, each counted on from its own first id."""

    parts: Sequence[np.ndarray | IdRuns]
    firsts: np.ndarray

    def __len__(self) -> int:
        return self._before.item(-1)

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        ids, owners = np.empty_like(places), self._before.searchsorted(places, side="right") - 1
        for k, part in enumerate(self.parts):
            mine = np.flatnonzero(owners == k)
            ids[mine] = part[places[mine] - self._before[k]] + self.firsts[k]
        return ids

    def searchsorted(self, ids: np.ndarray) -> np.ndarray:
        return np.sum([part.searchsorted(ids - first) for part, first in zip(self.parts, self.firsts, strict=True)], 0)

    @cached_property
    def _before(self) -> np.ndarray:
        return running_total(np.array(list(map(len, self.parts))))


IdSet = np.ndarray | IdRuns | JoinedIds


def places_in(chosen: IdSet | None, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each id stands in a set, and whether it is there at all. None stands for every id."""
    if chosen is None:
        return ids, np.ones(len(ids), bool)
    places = np.minimum(chosen.searchsorted(ids), len(chosen) - 1)
    return places, chosen[places] == ids


def digest_of(chosen: IdSet | None) -> str:
    """As docs/order.md specifies it for a resume state."""
    if chosen is None:
        return "all"
    if isinstance(chosen, JoinedIds):
        return xxhash.xxh3_64_hexdigest(" ".join(map(digest_of, chosen.parts)).encode())
    numbers = np.r_[chosen.period, chosen.firsts, chosen.counts] if isinstance(chosen, IdRuns) else chosen
    return xxhash.xxh3_64_hexdigest(numbers.astype("<i8", copy=False).data)
