"""mpi4py's first allreduce() on a communicator holds the GIL while it waits, so that rank serves no samples."""

import time

import made
from launching import on_ranks

import hpcreader


def count_samples(config):
    from mpi4py import MPI

    with hpcreader.open(config) as data:
        time.sleep(1 if data.rank == 1 else 0)  # the others are in allreduce before it asks for anything
        return MPI.COMM_WORLD.allreduce(sum(len(batch.ids) for batch in data["train"]))


def test_a_first_allreduce_on_the_readers_communicator_is_safe(tmp_path):
    config = made.config(made.hdf5_rows(tmp_path), stall_timeout=20)
    assert on_ranks(count_samples, config, ranks=2, nodes=2).results == [103, 103]


def late_second_rank(config):
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    second_ranks = world.Split(world.rank // 2)  # they are not their nodes' first, which send heartbeats
    with hpcreader.open(config) as data:
        time.sleep(1 if data.rank == 3 else 0)
        samples = sum(len(batch.ids) for batch in data["train"])
        if data.rank >= 2:
            second_ranks.allreduce(samples)


def test_on_another_communicator_the_job_ends_and_says_why(tmp_path):
    config = made.config(made.hdf5_rows(tmp_path), stall_timeout=3)
    outcome = on_ranks(late_second_rank, config, ranks=4, nodes=2, check=False, timeout=90)
    assert outcome.status != 0
    assert "rank 2 has been silent" in outcome.err, outcome.err
    assert "first allreduce()" in outcome.err
