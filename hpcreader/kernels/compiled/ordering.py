"""Kernels for the parts of an order that NumPy is slow at. docs/order.md specifies them."""

from collections.abc import Callable

import numpy as np

from hpcreader.kernels.compiled.lanes import cell, pointer

GOLDEN, FIRST_MIXER, SECOND_MIXER = (
    np.uint64(0x9E3779B97F4A7C15),
    np.uint64(0xBF58476D1CE4E5B9),
    np.uint64(0x94D049BB133111EB),
)
ROUNDS, FEW_BITS, MORE_ROUNDS = 4, 8, 12  # a network on few bits needs more rounds to be even


def pack() -> Callable:
    """Turn each of so many costs into whether it begins a pack. The second constant has the load and its limit."""

    def kernel(table: int, n: int, i: int, source: int, target: int, work: int, a: int, b: int, c: int) -> int:
        costs, state = pointer(a, np.int64), pointer(b, np.int64)
        load, limit = state[0], state[1]
        for k in range(cell(table, n, i, 0)):
            begins = load + costs[k] > limit
            load, costs[k] = costs[k] + (0 if begins else load), begins
        state[0] = load
        return 0

    return kernel


def shuffle(backwards: bool) -> Callable:
    """A Feistel network with no tables, so that each number can have a key and a width of its own.

    The constants are the numbers, which it replaces; their groups and then their turns; and each group's key, size and
    bits. `pending` has the indices of those that are still outside their size, so that no round waits for a branch.
    """
    one, u = np.uint64(1), np.uint64

    def kernel(table: int, n: int, i: int, source: int, target: int, work: int, a: int, b: int, c: int) -> int:
        count, pending = cell(table, n, i, 0), pointer(work, np.int64)
        numbers, origins, groups = pointer(a, np.uint64), pointer(b, np.int64), pointer(c, np.uint64)
        for k in range(count):
            pending[k] = k
        left = count
        while left:
            todo, left = left, 0
            for at in range(todo):
                k = pending[at]
                row = 3 * origins[k]
                key, size, bits = groups[row] + u(origins[count + k] + 1) * GOLDEN, groups[row + 1], groups[row + 2]
                key = (key ^ key >> u(30)) * FIRST_MIXER
                key = (key ^ key >> u(27)) * SECOND_MIXER
                key ^= key >> u(31)
                low_bits = bits >> one
                changed, other = numbers[k] & ((one << low_bits) - one), numbers[k] >> low_bits
                unused, others_unused = u(64) - low_bits, u(64) - bits + low_bits
                if backwards:
                    changed, other, unused, others_unused = other, changed, others_unused, unused
                rounds = MORE_ROUNDS if bits <= FEW_BITS else ROUNDS
                for step in range(rounds):
                    mixed = (other + key) * (u(2 * (rounds - 1 - step if backwards else step) + 1) * GOLDEN)
                    mixed = (mixed ^ mixed >> u(32)) * FIRST_MIXER
                    changed, other, unused, others_unused = other, changed ^ mixed >> unused, others_unused, unused
                numbers[k] = changed << low_bits | other if backwards else other << low_bits | changed
                pending[left] = k
                left += numbers[k] >= size
        return 0

    return kernel
