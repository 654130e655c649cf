"""One role's samples, in the order of any epoch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from hpcreader.order.keys import derive_key, uniform
from hpcreader.order.permutation import Permutation

_recent_permutation = lru_cache(maxsize=4)(Permutation)


@dataclass(frozen=True)
class Order:
    """Nothing here knows of ranks or batch sizes, which is why the order cannot depend on them."""

    role: str
    seed: int
    shuffle: bool
    size: int
    selected: np.ndarray | None = None  # ascending ids; None for the whole list

    def ids_at(self, epoch: int, positions: np.ndarray) -> np.ndarray:
        places = self._permutation(epoch)(positions) if self.shuffle else positions
        return places if self.selected is None else self.selected[places]

    def positions_of(self, epoch: int, ids: np.ndarray) -> np.ndarray:
        """The positions, ascending, of those among the ids that belong to this role."""
        places = ids
        if self.selected is not None:
            places = np.searchsorted(self.selected, ids).clip(max=self.size - 1)
            places = places[self.selected[places] == ids]
        return np.sort(self._permutation(epoch).inverse(places) if self.shuffle else places)

    def draws(self, epoch: int, ids: np.ndarray, counts: Sequence[int]) -> list[np.ndarray]:
        """For each random transform, in order, a row of uniform numbers a sample."""
        return [uniform(self._key(f"transform {k}", epoch), ids, count) for k, count in enumerate(counts)]

    def clip_draws(self, epoch: int, ids: np.ndarray) -> np.ndarray:
        """Where in its video each sample's clip lies."""
        return uniform(self._key("clip", epoch), ids, 1)[:, 0]

    def _permutation(self, epoch: int) -> Permutation:
        return _recent_permutation(self.size, self._key("shuffle", epoch))

    def _key(self, purpose: str, epoch: int) -> int:
        return derive_key(self.seed, purpose, self.role, epoch)
