"""A rank serves no samples while a call holds its GIL, as mpi4py's first allreduce() on a communicator would."""

import ctypes
import time

import made
from launching import on_ranks

import hpcreader


def count_samples(config):
    from mpi4py import MPI

    world, counts = MPI.COMM_WORLD, []
    before = world.Dup()
    with hpcreader.open(config) as data:
        for comm in (world, before, world.Dup()):
            data["train"].set_epoch(10 * len(counts))  # which nobody has fetched ahead
            time.sleep(0.3 * data.rank)  # rank 0 is in allreduce before rank 1 asks for anything
            counts.append(comm.allreduce(sum(len(batch.ids) for batch in data["train"])))
    return counts


def test_a_first_allreduce_is_safe_on_any_communicator(tmp_path):
    config = made.config(made.hdf5_rows(tmp_path), stall_timeout=20)
    assert on_ranks(count_samples, config, ranks=2, nodes=2).results == [[103] * 3] * 2


def second_rank_holds_the_gil():
    """It is not its node's first, which sends heartbeats."""
    from hpcreader.comm import join
    from hpcreader.watchdog.roll_call import RollCall
    from hpcreader.watchdog.watchdog import Watchdog

    cluster = join()
    watchdog = Watchdog(cluster, 600)
    watchdog.checks.append(RollCall(cluster, lambda: {2} if cluster.rank == 1 else set(), 1))
    (ctypes.PyDLL(None) if cluster.rank == 2 else time).sleep(1000)


def test_a_silent_rank_that_is_awaited_ends_the_job():
    outcome = on_ranks(second_rank_holds_the_gil, ranks=3, nodes=2, check=False, timeout=90)
    assert outcome.status != 0
    assert "rank 2 has been silent" in outcome.err, outcome.err
    assert "held its GIL" in outcome.err
