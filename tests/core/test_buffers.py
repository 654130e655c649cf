"""The pool that batches and messages live in."""

from collections import deque

import numpy as np

from hpcreader.core.buffers import BufferPool, Slabs, fresh_bytes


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


def test_pieces_of_slabs_never_overlap_and_their_memory_comes_round_again():
    slabs, kept, addresses = Slabs(), deque(maxlen=9), set()
    for mark, side in enumerate(np.random.default_rng(0).integers(1, 900, 400).tolist()):
        piece = slabs.empty((side, side, 3))
        piece[:] = mark % 256
        kept.append((mark % 256, piece))
        addresses.add(piece.ctypes.data >> 21)
        assert all(each.min() == each.max() == mark for mark, each in kept)
    assert len(addresses) < 60  # huge pages, of the 160 that were asked for in all
