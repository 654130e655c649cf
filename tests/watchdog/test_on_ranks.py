"""The watchdog's parts on real ranks, with no reader."""

import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from launching import PRIVATE_NETWORK, launch, need_private_network, on_ranks

from hpcreader.comm import join
from hpcreader.comm.waiting import wait_until
from hpcreader.watchdog.heartbeat import NEWS, Heartbeat
from hpcreader.watchdog.script import Script
from hpcreader.watchdog.verdict import Doing


def spread_news():
    """Return the ranks that have been heard of after four beats, in which a ring brings three."""
    cluster = join()
    heartbeat = Heartbeat(cluster, 600)
    heartbeat.tell((1,) * NEWS, urgent=True)
    for _ in range(4):
        cluster.barrier()
        heartbeat(0)
        time.sleep(0.1)
    heard = {rank for rank, told in heartbeat.news().items() if told[0]}
    heartbeat.close()
    cluster.close()
    return heard


def test_urgent_news_reaches_every_node_in_fewer_beats_than_a_ring_takes():
    assert on_ranks(spread_news, ranks=5, nodes=5).results == [set(range(5)) - {rank} for rank in range(5)]


def call_through_mpi4py():
    from mpi4py import MPI

    world, total = MPI.COMM_WORLD, np.zeros(1)
    join()
    world.Allreduce(np.ones(1), recvbuf=total)
    requests = [world.isend(world.rank, 1 - world.rank), world.irecv()]
    reductions = world.Split(world.rank).allreduce(5), world.Dup().scan(1), world.reduce(1, root=1)
    with pytest.raises(TypeError):
        world.Bcast()
    return total.item(), MPI.Request.waitall(requests)[1], *reductions, world.Allreduce.__name__


def test_mpi4pys_calls_work_as_before():
    results = on_ranks(call_through_mpi4py, ranks=2).results
    assert results == [(2, 1, 5, 1, None, "Allreduce"), (2, 0, 5, 2, 2, "Allreduce")]


def look_at_waits():
    """Return what a reader of the whole job, and one of a trainer, make of rank 0's wait on each communicator."""
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    trainer = world.Split(world.rank // 2)
    scripts, seen = [Script(join()), Script(join(trainer))], []

    def look():
        wait_until(lambda: scripts[0].look(0, False)[0] == Doing.WAIT)
        seen.append([script.look(0, False)[0] for script in scripts])
        world.send(None, 1)

    for comm in (world, trainer):
        if world.rank == 0:
            threading.Thread(target=look).start()
        elif world.rank == 1:
            world.recv(source=0)
        comm.Barrier()
    return seen


def test_a_wait_for_another_trainer_does_not_count():
    assert on_ranks(look_at_waits, ranks=3).results[0] == [[Doing.WAIT, Doing.WORK], [Doing.WAIT, Doing.WAIT]]


HIDDEN_FROM_EACH_OTHER = """
import os, time
from hpcreader.comm import join
from hpcreader.watchdog import neighbour, watchdog
neighbour.GONE_FOR, watchdog.TICK = 0.1, 0.05
cluster = join()
assert not os.path.exists(f"/proc/{cluster.gather(os.getpid())[1 - cluster.rank]}/stat")
dog = watchdog.Watchdog(cluster, 600)
time.sleep(0.5)
cluster.barrier()
dog.close()
"""


def test_ranks_that_cannot_see_each_others_processes_are_not_taken_for_dead():
    hide = 'mount -t sysfs sysfs /sys && mount -t proc -o hidepid=2,gid=12345 proc /proc && exec "$@"'
    hidden = [*PRIVATE_NETWORK, "unshare", "--mount", "--pid", "--kill-child", "sh", "-c", hide, "sh"]
    apart = ["unshare", "--user", "--map-root-user"]
    need_private_network()
    if os.getuid() or subprocess.run([*hidden, *apart, "true"], capture_output=True).returncode:
        pytest.skip("hiding processes needs root and the right to make namespaces")
    # UCX's shared memory does not cross user namespaces either.
    tcp = ["env", "UCX_TLS=tcp,self", "UCX_NET_DEVICES=inside", "OMPI_MCA_btl_vader_single_copy_mechanism=none"]
    outcome = launch([*apart, *tcp, sys.executable, "-c", HIDDEN_FROM_EACH_OTHER], ranks=2, launcher=hidden)
    assert outcome.status == 0, outcome.err + outcome.out
