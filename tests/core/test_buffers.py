"""The pool that batches and messages live in."""

from collections import deque

import numpy as np

from hpcreader.core.buffers import BufferPool, fresh_bytes


def test_loans_never_overlap_and_varying_sizes_do_not_pile_up():
    made = []
    pool = BufferPool(lambda size: made.append(size) or fresh_bytes(size))
    kept = deque(maxlen=6)
    for mark, size in enumerate(np.random.default_rng(0).integers(2**16, 2**20, 2000).tolist()):
        loan = pool.empty((size,))[::4096]
        loan[:] = mark % 256
        kept.append((mark % 256, loan))
        assert all((loan == mark).all() for mark, loan in kept)
    assert len(made) < 60


def test_a_small_loan_does_not_hold_a_large_block():
    pool = BufferPool()
    large = pool.empty((2**24,)).ctypes.data
    assert pool.empty((2**20,)).ctypes.data != large
    assert pool.empty((2**23,)).ctypes.data == large
