"""Epochs that are not one pass over the selection: of a stated length, mixed, balanced or weighted.

A sampler takes an epoch's indices, which the order has shuffled already, to places in the selection and to visits. A
visit says how often the epoch has had that sample at lower indices.
"""

from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np

from hpcreader.core.columns import running_total
from hpcreader.order.keys import GOLDEN, derive_key, random_words, uniform

FEWEST_BITS = 4
ROUNDS, FEW_BITS, MORE_ROUNDS = 4, 8, 12  # a network on few bits needs more rounds to be even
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
        self._keys = None if key is None else random_words(key, np.arange(len(sizes)))
        self._bits = np.array([max(FEWEST_BITS, (size - 1).bit_length()) for size in sizes.tolist()], np.uint64)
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
        taken = self.quotas.astype(object) * epoch  # which 64 bits may not hold
        return (taken // self.sizes % 2**63).astype(np.int64), (taken % self.sizes).astype(np.int64)

    def _shuffled(self, values: np.ndarray, groups: np.ndarray, turns: np.ndarray, backwards: bool) -> np.ndarray:
        if self._keys is None:
            return values
        keys, bits, sizes = random_words(self._keys[groups], turns), self._bits[groups], self.sizes[groups]
        result = _network(values, keys, bits, backwards)
        outside = np.flatnonzero(result >= sizes)
        while len(outside):
            result[outside] = again = _network(result[outside], keys[outside], bits[outside], backwards)
            outside = outside[again >= sizes[outside]]
        return result


def _network(values: np.ndarray, keys: np.ndarray, bits: np.ndarray, backwards: bool) -> np.ndarray:
    """A Feistel network that needs no tables, so that each value can have a key and a width of its own."""
    few = bits <= FEW_BITS
    if few.all() or not few.any():
        return _rounds(values, keys, bits, MORE_ROUNDS if few.any() else ROUNDS, backwards)
    result = _rounds(values, keys, bits, ROUNDS, backwards)
    result[few] = _rounds(values[few], keys[few], bits[few], MORE_ROUNDS, backwards)
    return result


def _rounds(values: np.ndarray, keys: np.ndarray, bits: np.ndarray, count: int, backwards: bool) -> np.ndarray:
    low_bits = bits >> np.uint64(1)
    halves = [values.view(np.uint64) & ((np.uint64(1) << low_bits) - np.uint64(1)), values.view(np.uint64) >> low_bits]
    unused = np.uint64(64) - low_bits, np.uint64(64) - bits + low_bits
    for turn in range(count)[:: -1 if backwards else 1]:
        mixed = halves[1 - turn % 2] + keys
        mixed *= np.uint64((2 * turn + 1) * int(GOLDEN) % 2**64)
        mixed ^= mixed >> np.uint64(32)
        mixed *= np.uint64(0xBF58476D1CE4E5B9)
        mixed >>= unused[turn % 2]
        halves[turn % 2] ^= mixed
    return (halves[1] << low_bits | halves[0]).view(np.int64)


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
