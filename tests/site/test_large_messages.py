"""More than 2 GiB at once, on a library whose counts are 32 bits wide."""

from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from launching import launcher_kind, on_ranks

from hpcreader.comm import join
from hpcreader.comm.abort import end_job_on_uncaught_exception
from hpcreader.core.buffers import BufferPool
from hpcreader.core.fields import Field
from hpcreader.core.meter import Meter
from hpcreader.exchange.allgather import Allgather
from hpcreader.exchange.base import Request
from hpcreader.exchange.direct import Direct
from hpcreader.kernels.buffer import BatchBuffer
from hpcreader.watchdog.watchdog import Watchdog

SIZE = 2**31 + 12_345
MARKS = np.r_[0:SIZE:9_999_991, SIZE - 1]
VALUES = np.arange(len(MARKS)) % 255 + 1


def mark(array):
    array[MARKS] = VALUES
    return array


def intact(array):
    return array.shape == (SIZE,) and np.array_equal(array[MARKS], VALUES) and np.count_nonzero(array) == len(MARKS)


class OneSample:
    """Held by node 0. Through `open`, each fetch would hold several more copies."""

    role, meter, stage = "train", Meter(), "copy"
    store, owners = SimpleNamespace(workers=None), staticmethod(np.zeros_like)

    def __init__(self):
        self.fields = {"data": Field(dtype=np.dtype(np.uint8), shape=(SIZE,))}

    def parts(self, epoch, ids):
        return None

    def fill(self, buffer, parts):
        for sample in buffer.columns["data"]:
            sample[:] = 0  # the pool's memory may have been used
            mark(sample)


def cross():
    from mpi4py import MPI

    cluster = join()
    end_job_on_uncaught_exception()
    with pytest.raises((MPI.Exception, OverflowError)):
        MPI.COMM_SELF.Bcast(np.empty(SIZE, np.uint8))
    arrived = {"list": intact(cluster.from_first(lambda: {"names": mark(np.zeros(SIZE, np.uint8))})["names"])}
    watchdog = Watchdog(cluster, 200)
    for exchange in (Direct([OneSample()], cluster, watchdog), Allgather([OneSample()], cluster, watchdog)):
        ids = np.zeros(cluster.rank, np.int64)
        request = Request(0, 0, 0, {0: (ids, ids)} if len(ids) else {}, BatchBuffer({}, 0, BufferPool()))
        arrived[exchange.name] = [intact(part.columns["data"][0]) for part in exchange.request(request).result()]
        exchange.finish()
        cluster.barrier()
        exchange.close()
    watchdog.close()
    return arrived


def test_a_list_and_a_sample_above_2_gib_cross_between_nodes():
    if launcher_kind() != "openmpi":
        pytest.skip("it takes Open MPI, which has no large counts")
    if psutil.virtual_memory().available < 12 * 2**30:
        pytest.skip("it takes 12 GiB of free memory")
    owner, other = on_ranks(cross, ranks=2, nodes=2, timeout=280).results
    assert owner == {"list": True, "direct": [], "allgather": []}
    assert other == {"list": True, "direct": [True], "allgather": [True]}
