"""The transport that needs no MPI, with threads for its ranks."""

import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from torch import distributed

from hpcreader.comm import launch
from hpcreader.comm.messages import receive_into
from hpcreader.comm.tcp import rendezvous
from hpcreader.comm.tcp.endpoint import HEADER, HELLO, Endpoint
from hpcreader.comm.tcp.transport import POSTED, TcpTransport
from hpcreader.comm.waiting import Stepping, wait_until
from hpcreader.core.buffers import fresh_bytes


def world_of(size):
    endpoints = [Endpoint(rank, "127.0.0.1", False) for rank in range(size)]
    for endpoint in endpoints:
        endpoint.addresses = {each.rank: each.address for each in endpoints}
    return [TcpTransport(endpoint, range(size), 1, endpoint.rank % 3) for endpoint in endpoints]


def on_all(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items, timeout=60))


def test_collective_calls_on_a_tree_of_three_levels():
    large = np.random.default_rng(0).integers(0, 2**62, 10**6)  # more than a socket holds

    def calls(world):
        rows, memory = np.zeros((11, 2), np.int64), large * (world.rank == 7)
        gathering = world.start_gathering(np.array([world.rank, 5]), rows)  # left to move by itself
        world.spread(memory, 7)
        node = world.split_by_node()
        results = world.total(np.array([world.rank, 0.5])).tolist(), world.broadcast(f"from {world.rank}")
        wait_until(gathering.done)
        assert np.array_equal(memory, large) and rows.tolist() == [[rank, 5] for rank in range(11)]
        return *results, node.gather(world.rank), world.collect(-world.rank)

    for rank, results in enumerate(on_all(calls, world_of(11))):
        collected = [] if rank else [-each for each in range(11)]
        assert results == ([55, 5.5], "from 0", list(range(rank % 3, 11, 3)), collected)


@pytest.mark.parametrize("asked_first", [True, False])
def test_messages_keep_their_order_whenever_they_are_asked_for(asked_first):
    (sender, receiver), rng = world_of(2), np.random.default_rng(1)
    messages = [rng.integers(0, 256, size, np.uint8) for size in (0, 9_000_000, 1, 70_000, 0, 24)]
    places = [np.empty_like(message) for message in messages]
    sends = [sender.send(message, 1, number % 2) for number, message in enumerate(messages)]
    for _ in range(0 if asked_first else 3):  # the large one is then on its way
        sender.endpoint.poll(), receiver.endpoint.poll()
    receives = [receive_into(receiver, 0, number % 2, places[number]) for number in (1, 3, 0, 2, 4)]
    last = receiver.receive(None, 1, fresh_bytes)
    wait_until(lambda: sum(not each.done() for each in (*sends, *receives, last)) == 0)
    assert all(map(np.array_equal, [*places[:5], last.message()], messages)) and (last.rank, last.size) == (0, 24)


def test_only_the_jobs_own_ranks_are_heard():
    sender, receiver = world_of(2)
    with socket.create_connection(receiver.endpoint.address[:2]) as stranger:
        stranger.sendall(HELLO.pack(b"a guess", 0) + HEADER.pack(1, POSTED, 1) + b"x")
    socket.create_connection(receiver.endpoint.address[:2]).close()
    sending, heard = sender.post(np.frombuffer(b"ours", np.uint8), 1), []
    wait_until(lambda: sending.done() and (heard.extend(receiver.arrivals()) or heard))
    assert [message.data.tobytes() for message in heard + receiver.arrivals()] == [b"ours"]


def test_ranks_that_torchrun_has_restarted_do_not_take_their_old_addresses():
    store = distributed.HashStore()
    for attempt, order in enumerate([(0, 1, 2), (2, 1, 0), (0, 2, 1)]):
        ranks = {rank: Stepping(rendezvous.exchange(store, 7, rank, 3, [attempt, rank])) for rank in order}
        wait_until(lambda ranks=ranks: sum(each.done() for each in ranks.values()) == 3)
        assert [each.result for each in ranks.values()] == [[[attempt, rank] for rank in range(3)]] * 3


@pytest.mark.parametrize(
    ("variables", "by_torch"),
    [
        ("", False),
        ("TORCHELASTIC_RUN_ID=none RANK=0 WORLD_SIZE=1", True),
        ("RANK=1 WORLD_SIZE=2", True),
        ("SLURM_STEP_NUM_TASKS=2 PMI_SIZE=2 TORCHELASTIC_RUN_ID=7 RANK=0 WORLD_SIZE=2", True),  # srun torchrun
        ("SLURM_STEP_NUM_TASKS=2 PMIX_RANK=1 RANK=5 WORLD_SIZE=8", True),  # another launcher under srun
        ("SLURM_STEP_NUM_TASKS=8 RANK=5 WORLD_SIZE=8", False),  # a job script has set torch's variables
        ("OMPI_COMM_WORLD_SIZE=8 SLURM_STEP_NUM_TASKS=2 RANK=1 WORLD_SIZE=4", False),
        ("PALS_RANKID=0 RANK=0 WORLD_SIZE=8", False),
    ],
)
def test_the_innermost_launcher_chooses_the_transport(variables, by_torch, monkeypatch):
    monkeypatch.setattr("os.environ", dict(variable.split("=") for variable in variables.split()))
    assert launch.started_by_torch() == by_torch
