"""One role's samples, in the order of any epoch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from hpcreader.core.id_sets import IdSet, places_in
from hpcreader.order.keys import derive_key, uniform
from hpcreader.order.permutation import Permutation
from hpcreader.order.samplers import Sampler

_recent_permutation = lru_cache(maxsize=4)(Permutation)


@dataclass(frozen=True)
class Order:
    """Nothing here knows of ranks or batch sizes, which is why the order cannot depend on them."""

    role: str
    seed: int
    shuffle: bool
    size: int  # of an epoch
    selected: IdSet | None = None  # None for the whole list
    sampler: Sampler | None = None  # None if an epoch is one pass over the selection
    listed: int = 0  # how many ids there are, where there is a sampler

    @property
    def count(self) -> int:
        """Of the samples that it selects."""
        return len(self.selected) if self.selected is not None else self.listed if self.sampler else self.size

    @property
    def version(self) -> int:
        return 2 if self.sampler else 1

    def keys_at(self, epoch: int, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ids at these positions, and the keys of their draws, which tell a sample's visits apart."""
        places = self._permutation(epoch)(positions) if self.shuffle else positions
        if self.sampler is None:
            return (ids := self.ids_of(places)), ids
        places, visits = self.sampler.places(epoch, places)
        return (ids := self.ids_of(places)), ids + visits * self.listed

    def ids_at(self, epoch: int, positions: np.ndarray) -> np.ndarray:
        return self.keys_at(epoch, positions)[0]

    def ids_of(self, places: np.ndarray) -> np.ndarray:
        return places if self.selected is None else self.selected[places]

    def ids_in(self, keys: np.ndarray) -> np.ndarray:
        return keys if self.sampler is None else keys % self.listed

    def positions_of(self, epoch: int, ids: np.ndarray) -> np.ndarray:
        """The positions, ascending, at which the epoch has any of these ids."""
        places, selected = places_in(self.selected, ids)
        places = places[selected] if self.sampler is None else self.sampler.indices(epoch, places[selected])
        return np.sort(self._permutation(epoch).inverse(places) if self.shuffle else places)

    def draws(self, epoch: int, keys: np.ndarray, counts: Sequence[int]) -> list[np.ndarray]:
        """For each random transform, in order, a row of uniform numbers a sample."""
        return [uniform(self._key(f"transform {k}", epoch), keys, count) for k, count in enumerate(counts)]

    def clip_draws(self, epoch: int, keys: np.ndarray) -> np.ndarray:
        """Where in its video each sample's clip lies."""
        return uniform(self._key("clip", epoch), keys, 1)[:, 0]

    def _permutation(self, epoch: int) -> Permutation:
        return _recent_permutation(self.size, self._key("shuffle", epoch))

    def _key(self, purpose: str, epoch: int) -> int:
        return derive_key(self.seed, purpose, self.role, epoch)
