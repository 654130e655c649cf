"""Promises 1 to 3: the same bytes on any ranks and nodes, in both exchanges, in and beyond memory."""

import os

import made
import numpy as np
import pytest
from launching import on_ranks
from torch import distributed

import hpcreader

AUGMENT = [{"random_resized_crop": {"height": 12, "width": 10}}, {"horizontal_flip": {"p": 0.5}}]
NORMALIZE = [{"normalize": {"means": [0.4, 0.5, 0.6], "stddevs": [0.2, 0.3, 0.4]}}]


def jitter(sample, rng):
    return sample | {"data": sample["data"] + rng.random(dtype=np.float32), "extra": rng.integers(9, size=2)}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp
    rows, pictures = made.hdf5_rows(folder("rows"), compression="gzip"), made.images(folder("images"))
    return made.config(
        rows | {"role": "train", "fraction_of_data_to_use": 0.9, "validation_fraction": 0.2},
        made.hdf5_rows(folder("ragged"), ragged=True) | {"role": "ragged", "shuffle": True},
        pictures | {"role": "pictures", "shuffle": True},
        pictures | {"role": "crops", "shuffle": True, "transforms": AUGMENT + NORMALIZE},
        rows | {"role": "called", "absolute_sample_count": 30, "transforms": [{"call": {"function": CALLED}}]},
        batch=10,
        seed=7,
    )


CALLED = "job.test_one_order:jitter"


def read_everything(config, comm=None, **store):
    with hpcreader.open(config | {"data_store": store}, comm=comm) as data:
        steps = {role: [made.samples_of(batch) for _ in range(2) for batch in data[role]] for role in data}
        return steps, data.exchange, data["train"].stats()


def first_ranks(count):
    """Their communicator or process group, or False on the others."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        if not distributed.is_initialized():
            distributed.init_process_group("gloo")
        group = distributed.new_group(range(count))
        return distributed.get_rank() < count and group
    from mpi4py import MPI

    comm = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank < count)
    return MPI.COMM_WORLD.rank < count and comm


def read_in_each_way(config, ways):
    from hpcreader.comm import messages
    from hpcreader.exchange import reply
    from hpcreader.feed import prefetch

    prefetch.FETCH_BYTES = 150  # several windows an epoch
    results = []
    for ranks, store in ways:
        messages.LARGEST_PIECE = store.pop("piece", 2**30)
        reply.BULKY = store.pop("bulky", 2**19)
        comm = first_ranks(ranks)
        results.append(comm and read_everything(config, comm, **store))
    return results


@pytest.fixture(scope="module")
def alone(config):
    return read_everything(config)[0]


def test_each_sample_comes_once_an_epoch_beside_its_own_label(alone):
    for role, size in {"ragged": 103, "pictures": 23}.items():
        samples = [sample for step in alone[role] for sample in step]
        first, second = [[sample for sample, _ in epoch] for epoch in (samples[:size], samples[size:])]
        assert sorted(first) == sorted(second) == list(range(size))
        assert first != second
    for sample, fields in (sample for role in ("train", "validate", "ragged") for s in alone[role] for sample in s):
        assert fields["data"] == ("float32", (6,), made.row(sample).tobytes())
        assert fields["label"] == ("int64", (), np.int64(sample % 10).tobytes())
        assert "ragged" not in fields or fields["ragged"][2] == made.ragged_row(sample).tobytes()
    for sample, fields in (sample for step in alone["pictures"] for sample in step):
        expected = made.picture(sample).transpose(2, 0, 1)
        assert fields["data"] == ("uint8", expected.shape, expected.tobytes())
        assert fields["label"][2] == np.int64(sample % 5).tobytes()


@pytest.mark.parametrize(("nodes", "transport"), [(1, "mpi"), (2, "mpi"), (3, "mpi"), (3, "torch")])
def test_batches_are_the_same_on_any_ranks_and_nodes(config, alone, nodes, transport, tmp_path):
    exchanges = ["direct", "allgather"] if nodes > 1 else ["auto"]
    ways = [(ranks, {"exchange": exchange}) for ranks in (2, 3, 4) for exchange in exchanges]
    for exchange in exchanges:
        ways += [
            (4, {"exchange": exchange, "max_mem": 600}),
            (3, {"exchange": exchange, "max_mem": 600, "spill_dir": str(tmp_path)}),
            (4, {"exchange": exchange, "bulky": 16}),  # the data, but not its label
            (3, {"exchange": exchange, "bulky": 1, "max_mem": 600, "spill_dir": str(tmp_path)}),
        ]
    if nodes == 2:
        ways += [(4, {"exchange": exchange, "piece": 256, "hold": "encoded"}) for exchange in exchanges]
    ways += [(4, {"copies": "node"})]
    ways = ways[::-3] if transport == "torch" and not os.environ.get("HPCREADER_ALL_ON_TORCH") else ways
    results = on_ranks(read_in_each_way, config, ways, ranks=4, nodes=nodes, timeout=280, transport=transport).results

    for (ranks, store), per_rank in zip(ways, zip(*results, strict=True), strict=True):
        for role, expected in alone.items():
            assert made.joined([steps[role] for steps, *_ in per_rank[:ranks]]) == expected, (ranks, store, role)
        _, exchange, stats = per_rank[0]
        if ranks == 4:
            crosses = nodes > 1 and "copies" not in store
            assert exchange == (store["exchange"] if crosses else "local")
            assert (stats["bytes_received"] > 0) == crosses
        assert (stats["store"]["not_held"] > 0) == ("max_mem" in store and "spill_dir" not in store)
        assert (stats["store"]["spilled"] > 0) == ("spill_dir" in store)
    assert not list(tmp_path.iterdir())


WIDE = 2**18  # float32 values, a mebibyte


def spoil_each_batch(config):
    with hpcreader.open(config) as data:
        for batch in (batch for _ in range(3) for batch in data["train"]):
            assert np.array_equal(batch["data"], [made.row(sample, WIDE) for sample in batch.ids.tolist()])
            assert batch["label"].tolist() == (batch.ids % 10).tolist()
            batch["data"].zero_()
        return data["train"].stats()["bytes_received"]


@pytest.mark.parametrize("exchange", ["direct", "allgather"])
def test_large_samples_cross_nodes_and_are_the_users_to_change(tmp_path, exchange):
    config = made.config(made.hdf5_rows(tmp_path, (7, 11), WIDE), batch=6, data_store={"exchange": exchange})
    assert min(on_ranks(spoil_each_batch, config, ranks=3, nodes=3).results) > 4 * WIDE


def replica_batches(config):
    with hpcreader.open(config | {"ranks_per_replica": 2}) as data:
        return data.replica, [made.samples_of(batch) for _ in range(2) for batch in data["crops"]]


def test_ranks_of_a_replica_get_the_same_batch(config, alone):
    replicas, steps = zip(*on_ranks(replica_batches, config, ranks=4, nodes=2).results, strict=True)
    assert replicas == (0, 0, 1, 1)
    assert steps[0] == steps[1] != steps[2] == steps[3]
    assert made.joined(steps[::2]) == alone["crops"]
