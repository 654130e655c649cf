"""Which strings are equal: the one operation behind duplicates and the label join.

Sorting hashes is several times faster than a hash table that has outgrown the cache. A hash only proposes a match,
and the bytes decide.
"""

import numpy as np
import pyarrow.compute as pc

from hpcreader.catalog.lists.packed import blocks, differs, take, to_arrow
from hpcreader.core.strings import Strings

WIDTH = 32  # bytes of each string at a time
KEEP = np.where(np.arange(WIDTH) < np.arange(WIDTH + 1)[:, None], 255, 0).astype(np.uint8).view(np.uint64)
ODD = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD6E8FEB86659FD93], np.uint64)


def first_equal(strings: Strings) -> np.ndarray:
    """For each string, the index of the first one that equals it."""
    first = np.arange(len(strings))
    index_bits = np.uint64((1 << len(strings).bit_length()) - 1)
    keys = _hashes(strings)
    keys &= ~index_bits
    keys |= first.view(np.uint64)
    keys.sort()
    repeats = np.flatnonzero(keys[1:] ^ keys[:-1] <= index_bits) + 1
    if not len(repeats):
        return first
    order = np.bitwise_and(keys, index_bits, out=keys).view(np.int64)
    leaders = np.maximum.accumulate(np.where(np.diff(repeats, prepend=-1) > 1, repeats - 1, 0))
    first[order[repeats]] = order[leaders]
    _part_collisions(strings, first)
    return first


def _part_collisions(strings: Strings, first: np.ndarray) -> None:
    wrong = np.zeros(len(first), bool)
    for block in blocks(len(first)):
        later = np.flatnonzero(first[block] != np.arange(block.start, block.stop)) + block.start
        wrong[later] = differs(take(strings, later), take(strings, first[later]))
    collided = np.flatnonzero(wrong)
    if len(collided):
        array = to_arrow(take(strings, collided))
        first[collided] = collided[pc.index_in(array, array).to_numpy()]


def _hashes(strings: Strings) -> np.ndarray:
    hashes = np.zeros(len(strings), np.uint64)
    for block in blocks(len(strings)):
        _hash_block(strings.text, strings.offsets[block.start : block.stop + 1], hashes[block])
    return hashes


def _hash_block(text: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    padded = np.concatenate([text[offsets[0] : offsets[-1]], np.zeros(WIDTH, np.uint8)])
    windows = np.ndarray(len(padded) - WIDTH + 1, f"V{WIDTH}", padded, strides=(1,))
    rows, places, left = np.arange(len(out)), offsets[:-1] - offsets[0], np.diff(offsets)
    while len(rows):
        words = windows[places].view(np.uint64).reshape(len(rows), -1)
        words &= KEEP.take(left, axis=0, mode="clip")
        words ^= words >> 29
        mixed = out[rows] + words @ ODD
        out[rows] = (mixed ^ mixed >> 32) * ODD[0]
        longer = np.flatnonzero(left > WIDTH)
        rows, places, left = rows[longer], places[longer] + WIDTH, left[longer] - WIDTH
