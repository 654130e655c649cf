"""Carrying out plans on the CPU: one compiled call a thread, with the GIL released, however many passes there are."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hpcreader.core.buffers import BufferPool
from hpcreader.core.columns import address_of, rounded_up
from hpcreader.core.workers import Workers
from hpcreader.kernels.machine_code import kernel_address
from hpcreader.kernels.tables import SIZE, Pass

#: Bytes that repay waking a thread, where they are only copied. Each pass that computes counts for more.
THREAD_WORTH, COMPUTING = 4 * 2**20, 4
#: Less work than this keeps the GIL, since getting it back from a busy thread takes 5 ms.
GIL_WORTH = 2**18

_PREAD = ctypes.cast(ctypes.CDLL(None).pread, ctypes.c_void_p).value
_scratch = BufferPool()


class Chain(NamedTuple):
    """The passes that each sample of one column goes through."""

    passes: Sequence[Pass]
    size: int  # the bytes that it writes in the end
    scratch: int = 0  # the most that one sample needs


def run(chains: Sequence[Chain], workers: Workers | None = None, waits: bool = False) -> None:
    """The caller keeps alive all the memory that the tables name. `waits` says that a pass may wait for a disk."""
    words, units, effort, scratch, work = [0, 0], 0, 0, 0, 0  # a counter and its end, then ten words a pass
    for passes, size, needed in chains:
        count = passes[0].table.shape[1]
        for each in passes:
            constants = (*map(address_of, each.constants), 0, 0, 0)[:3]
            function, table = kernel_address(each.kernel), address_of(each.table)
            words += (units, units + count, function, table, count, each.from_scratch, each.to_scratch, *constants)
            effort, work = effort + size * (COMPUTING if len(each.kernel) > 1 else 1), max(work, each.work)
        units, scratch = units + count, max(scratch, needed)
    words[1] = units
    program = np.array([*words, units], np.int64)
    function = _runner(waits or effort >= GIL_WORTH)

    def take_turns(_: int = 0) -> None:
        memory = _scratch.empty((scratch + work + 64,)) if scratch + work else program
        start = rounded_up(address_of(memory), 64)
        function(address_of(program), start, start + scratch)

    if workers is None or not workers.count or effort < 2 * THREAD_WORTH:
        take_turns()
    else:
        workers.each(take_turns, min(workers.count + 1, units, effort // THREAD_WORTH))


def read_many(
    descriptor: int, offsets: np.ndarray, targets: np.ndarray, sizes: np.ndarray | int, workers: Workers | None = None
) -> bool:
    """From a file to these addresses. Return whether all of it could be read."""
    table = np.stack(np.broadcast_arrays(offsets, targets, sizes))
    reading = Pass(("read",), table, (np.array([_PREAD, descriptor]),))
    run([Chain([reading], int(table[SIZE].sum()))], workers, waits=True)
    return not table[SIZE].any()


@cache
def _runner(releases_gil: bool) -> Any:
    prototype = ctypes.CFUNCTYPE if releases_gil else ctypes.PYFUNCTYPE
    return prototype(*[ctypes.c_int64] * 4)(kernel_address(("run",)))
