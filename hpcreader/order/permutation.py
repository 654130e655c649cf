"""A keyed permutation that is computed from the position, so any part of it costs only its own length."""

from collections.abc import Callable

import numpy as np

from hpcreader.order.keys import random_words

# A Feistel network on a few bits is measurably uneven, while sorting this many random words is exact and quick.
SORT_UP_TO = 2**14
ROUND_PAIRS = 4


class Permutation:
    """`Permutation(size, key)(positions)` gives the values at those positions of one shuffle of `range(size)`."""

    def __init__(self, size: int, key: int) -> None:
        self.size = size
        if size <= SORT_UP_TO:
            self._values = np.argsort(random_words(key, np.arange(size)))
            return
        # A number is (high, low), on a grid of `highs` by 2**bits that exceeds the size by less than one row.
        self._bits = size.bit_length() // 2
        lows = 1 << self._bits
        self._highs = highs = -(-size // lows)
        words = random_words(key, np.arange(ROUND_PAIRS * (lows + highs))).reshape(ROUND_PAIRS, -1)
        self._add = (words[:, :lows] % np.uint64(highs)).astype(np.int64)
        # Tiled, so that `high` can grow through the rounds and be reduced once, by a look-up.
        self._xor = np.tile((words[:, lows:] % np.uint64(lows)).astype(np.int64), ROUND_PAIRS + 1)
        self._row_start = np.tile(np.arange(highs) << self._bits, ROUND_PAIRS + 1)

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        return self._values[positions] if self.size <= SORT_UP_TO else self._walk(self._forward, positions)

    def inverse(self, values: np.ndarray) -> np.ndarray:
        """The positions at which these values stand."""
        return np.argsort(self._values)[values] if self.size <= SORT_UP_TO else self._walk(self._backward, values)

    def _walk(self, step: Callable[[np.ndarray], np.ndarray], numbers: np.ndarray) -> np.ndarray:
        """Step again from any result that is on the grid but beyond the size."""
        result = step(np.asarray(numbers, np.int64))
        outside = np.flatnonzero(result >= self.size)
        if len(outside):
            result[outside] = self._walk(step, result[outside])
        return result

    def _forward(self, numbers: np.ndarray) -> np.ndarray:
        high, low = numbers >> self._bits, numbers & ((1 << self._bits) - 1)
        looked_up = np.empty_like(low)  # every index is in range, and "wrap" is the mode that checks most cheaply
        for add, xor in zip(self._add, self._xor, strict=True):
            high += add.take(low, out=looked_up, mode="wrap")
            low ^= xor.take(high, out=looked_up, mode="wrap")
        low |= self._row_start.take(high, out=looked_up, mode="wrap")
        return low

    def _backward(self, numbers: np.ndarray) -> np.ndarray:
        high, low = numbers >> self._bits, numbers & ((1 << self._bits) - 1)
        for add, xor in zip(self._add[::-1], self._xor[::-1], strict=True):
            low ^= xor[high]
            high = (high - add[low]) % self._highs
        return high << self._bits | low
