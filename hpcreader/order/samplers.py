"""Epochs that are not one pass over the selection: of a stated length, mixed, balanced or weighted.

A sampler takes an epoch's indices, which the order has shuffled already, to places in the selection and to visits. A
visit says how often the epoch has had that sample at lower indices.
"""

from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np

from hpcreader.core.columns import running_total
from hpcreader.kernels import cpu, tables
from hpcreader.order.keys import derive_key, random_words, uniform

FEWEST_BITS = 4
GUIDE_BITS = 14


def quotas_of(shares: Sequence[Fraction], total: int) -> np.ndarray:
    """Whole numbers that add up to the total, by largest remainders. Of equal remainders the first wins."""
    whole = sum(shares)
    parts = [divmod(share * total, whole) for share in shares]
    quotas = np.array([int(quota) for quota, _ in parts], np.int64)
    quotas[sorted(range(len(parts)), key=lambda k: -parts[k][1])[: total - quotas.sum()]] += 1
    return quotas


class Chains:
    """Each group of samples is an endless chain of its own shuffles, from which every epoch takes its next quota.

    `members` has the places of each group's samples, one group after another; None if those are just 0, 1, 2 and so on.
    """

    def __init__(self, sizes: np.ndarray, quotas: np.ndarray, members: np.ndarray | None, key: int | None) -> None:
        """With no key, a chain goes through its group in order."""
        self.sizes, self.quotas, self.members = sizes, quotas, members
        self._first_members, self._first_indices = running_total(sizes), running_total(quotas)
        bits = np.array([max(FEWEST_BITS, (size - 1).bit_length()) for size in sizes.tolist()], np.uint64)
        keys = random_words(key or 0, np.arange(len(sizes)))
        self._groups = None if key is None else np.column_stack([keys, sizes.astype(np.uint64), bits])
        # Looking an index up is several times quicker than searching for it.
        self._shift = max(0, self._first_indices.item(-1).bit_length() - GUIDE_BITS)
        self._guide = self._first_indices.searchsorted(np.arange(2**GUIDE_BITS) << self._shift, side="right") - 1

    def places(self, epoch: int, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        groups = self._guide[indices >> self._shift]
        beyond = np.flatnonzero(indices >= self._first_indices[1:][groups])
        groups[beyond] = self._first_indices.searchsorted(indices[beyond], side="right") - 1
        first_turns, first_links = self._starts(epoch)
        visits, links = np.divmod(indices + (first_links - self._first_indices[:-1])[groups], self.sizes[groups])
        places = self._shuffled(links, groups, first_turns[groups] + visits, False) + self._first_members[groups]
        return places if self.members is None else self.members[places], visits

    def indices(self, epoch: int, places: np.ndarray) -> np.ndarray:
        """All those at which the epoch has any of these places."""
        numbers = places if self.members is None else self._numbers[places]
        groups = self._first_members.searchsorted(numbers, side="right") - 1
        first_turns, first_links = self._starts(epoch)
        rows, visits = _expanded(((first_links + self.quotas - 1) // self.sizes + 1)[groups])
        groups = groups[rows]
        links = self._shuffled(numbers[rows] - self._first_members[groups], groups, first_turns[groups] + visits, True)
        within = visits * self.sizes[groups] + links - first_links[groups]
        return (within + self._first_indices[groups])[(within >= 0) & (within < self.quotas[groups])]

    def numbers(self) -> list[np.ndarray]:
        """All that decides the order, for a resume state."""
        return [self.sizes, self.quotas, *([] if self.members is None else [self.members])]

    @cached_property
    def _numbers(self) -> np.ndarray:
        return np.argsort(self.members)  # type: ignore[arg-type]

    def _starts(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """For each group, the shuffle in which the epoch begins, and where in it."""
        taken = self.quotas.astype(object if epoch >= 2**20 else np.int64) * epoch  # which 64 bits may not hold
        return (taken // self.sizes & 2**63 - 1).astype(np.int64), (taken % self.sizes).astype(np.int64)

    def _shuffled(self, values: np.ndarray, groups: np.ndarray, turns: np.ndarray, backwards: bool) -> np.ndarray:
        if self._groups is None:
            return values
        values, table = values.copy(), np.array([[len(values)]])
        constants = values, np.stack([groups, turns]), self._groups
        cpu.run([cpu.Chain([tables.Pass(("shuffle", backwards), table, constants, work=values.nbytes)], values.nbytes)])
        return values


class Weighted:
    """Each sample comes as often as its weight asks, rounded up or down anew in each epoch, to favour none."""

    def __init__(self, weights: np.ndarray, total: int, seed: int, role: str) -> None:
        ends = np.cumsum(weights, dtype=np.float64)
        self._ends, self._seed, self._role = np.r_[0, ends / ends[-1] * total], seed, role

    def places(self, epoch: int, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        offset = self._offset(epoch)
        places = self._ends.searchsorted(indices + offset, side="right") - 1
        return places, indices - np.ceil(self._ends[places] - offset).astype(np.int64)

    def indices(self, epoch: int, places: np.ndarray) -> np.ndarray:
        firsts, stops = np.ceil(self._ends[[places, places + 1]] - self._offset(epoch)).astype(np.int64)
        rows, visits = _expanded(stops - firsts)
        return firsts[rows] + visits

    def numbers(self) -> list[np.ndarray]:
        return [self._ends]

    def _offset(self, epoch: int) -> float:
        """A multiple of 2**-16, which adds to an index exactly."""
        draw = uniform(derive_key(self._seed, "weights", self._role, epoch), np.zeros(1, np.int64), 1).item()
        return int(draw * 2**16) / 2**16


def _expanded(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row as often as it counts, and beside that 0, 1, 2 and so on."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) - running_total(counts)[rows]


Sampler = Chains | Weighted
