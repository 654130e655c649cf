"""Keys and counter-based random numbers, from integer arithmetic alone."""

import hashlib

import numpy as np

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def derive_key(seed: int, purpose: str, role: str = "", epoch: int = 0) -> int:
    """64 bits that share nothing with those of any other arguments, which `seed + epoch` would."""
    text = f"hpcreader\n{purpose}\n{seed}\n{epoch}\n{role}"
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little")


def random_words(key: int | np.ndarray, counters: np.ndarray) -> np.ndarray:
    """Those outputs, counted from 0, of the SplitMix64 generator seeded with `key`."""
    words = (counters.astype(np.uint64) + np.uint64(1)) * GOLDEN + np.asarray(key, np.uint64)
    words ^= words >> np.uint64(30)
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words


def uniform(key: int, ids: np.ndarray, count: int) -> np.ndarray:
    """`count` numbers in [0, 1) for each sample, whichever others are drawn with it."""
    words = random_words(random_words(key, ids)[:, None], np.arange(count))
    return (words >> np.uint64(11)) * 2.0**-53
