"""Ranks on different epochs, and a role that one rank reads alone, are errors. Looks and `whole()` are not."""

import time

import made
import pytest
import torch
from launching import on_ranks

import hpcreader
from hpcreader.watchdog import watchdog

ALL = list(range(103))


def two_roles(folder):
    reader = made.hdf5_rows(folder)
    return made.config(reader, reader | {"role": "validate", "shares_samples": True}, threads=1)


def ids_of(batches):
    ids = []
    for batch in batches:
        assert batch["data"][:, 0].tolist() == [1000 * sample for sample in batch.ids.tolist()]
        ids += batch.ids.tolist()
    return ids


def look_and_validate_alone(data):
    for looker in (1, 0):
        if data.rank == looker:
            ids_of([next(iter(data["train"]))])
        shares = data.cluster.gather(ids_of(data["train"]))
        assert sorted(sample for share in shares for sample in share) == ALL
        if data.rank == looker:  # the last time, the other is closing meanwhile
            assert ids_of(data["validate"].whole()) == ALL


def two_batches_more(data):
    if data.rank == 0:
        list(zip(range(2), data["train"], strict=False))
    ids_of(data["train"])


def another_state(data):
    data["train"].load_state_dict(data["train"].state_dict() | {"position": 8 * data.rank})
    ids_of(data["train"])


def validate_alone(data):
    ids_of(data["train"])
    ids_of(data["validate"] if data.rank == 1 else ())


def closing_errors(config):
    watchdog.TICK, errors = 600, []  # so that only closing judges
    uses = [(look_and_validate_alone, "allgather")]
    uses += [(use, "direct") for use in (look_and_validate_alone, two_batches_more, another_state, validate_alone)]
    for use, exchange in uses:
        try:
            with hpcreader.open(config | {"data_store": {"exchange": exchange}}) as data:
                use(data)
            errors.append(None)
        except hpcreader.ClusterError as error:
            errors.append(str(error))
    return errors


def then_train_for_ever(config, folder, fault):
    errors = closing_errors(config)
    watchdog.TICK = 0.05
    with hpcreader.open(config) as data:
        (folder / f"errors{data.rank}").write_text(repr(errors))
        if fault == "epochs":
            data.init_torch_distributed()
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(6, 1))
            ids_of(data["train"] if data.rank == 0 else ())
        else:
            from mpi4py import MPI
        while True:
            for batch in data["train"]:
                model(batch["data"]).sum().backward() if fault == "epochs" else time.sleep(0.001)
            if fault == "alone":
                ids_of(data["validate"] if data.rank == 0 else ())
                MPI.COMM_WORLD.Barrier()


@pytest.mark.parametrize(
    ("fault", "transport", "says"),
    [("epochs", "torch", 'different epochs of "train": rank'), ("alone", "mpi", 'data["validate"].whole()')],
)
def test_they_are_told_in_close_or_while_training(fault, transport, says, tmp_path):
    config = two_roles(tmp_path)
    outcome = on_ranks(then_train_for_ever, config, tmp_path, fault, ranks=2, nodes=2, check=False, transport=transport)
    assert outcome.status != 0 and says in outcome.err, outcome.err
    first, second = ((tmp_path / f"errors{rank}").read_text() for rank in range(2))
    assert first == second and first.startswith("[None, None, 'the ranks read different epochs")
    for words in ("rank 0 read epoch 1 where rank 1 read epoch 0,", "rank 1 read epoch 0 from sample 8", "whole()"):
        assert words in first
