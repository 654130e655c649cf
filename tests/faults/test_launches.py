"""Launches in which each process would read everything are refused, with the remedy."""

import gc

import made
import pytest
from launching import on_ranks

import hpcreader
from hpcreader.comm import join


@pytest.fixture
def config(tmp_path):
    return made.config(made.hdf5_rows(tmp_path))


def opens(config):
    try:
        with hpcreader.open(config) as data:
            return sum(len(batch.ids) for batch in data["train"])
    except hpcreader.ClusterError as error:
        return str(error)


@pytest.fixture
def alone(config):
    """MPI has started in this process, as one rank, so it will not look at the variables that a test sets."""
    assert opens(config) == 103


@pytest.mark.usefixtures("alone")
@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ("SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=2", ["4 processes", "MPI sees 1", "The library is", "--mpi=pmi2"]),
        ("OMPI_COMM_WORLD_SIZE=2 SLURM_STEP_NUM_TASKS=1", ["2 processes", "the mpirun that came with"]),
        ("PMI_SIZE=3", ["3 processes", "MPI4PY_LIBMPI"]),
        ("PALS_RANKID=3 PALS_LOCAL_SIZE=2", ["at least 4 processes", "MPI module"]),
        ("PMIX_RANK=1", ["at least 2 processes", "PMIx"]),
        ("FLUX_JOB_SIZE=2", ["-o pmi="]),
        ("WORLD_SIZE=2 LOCAL_RANK=1", ["not which one this is", "init_process_group"]),
    ],
)
def test_processes_that_did_not_join_are_refused(variables, words, config, monkeypatch):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    message = opens(config)
    assert [word for word in words if word not in message] == []


@pytest.mark.usefixtures("alone")
@pytest.mark.parametrize(
    "variables",
    ["SLURM_NTASKS=4 SLURM_PROCID=0", "OMPI_COMM_WORLD_SIZE=1 SLURM_STEP_NUM_TASKS=4", "WORLD_SIZE=1 RANK=0"],
)
def test_one_process_in_a_larger_allocation_runs(variables, config, monkeypatch):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    assert opens(config) == 103


@pytest.mark.usefixtures("alone")
def test_a_script_may_ask_to_read_everything(config, monkeypatch):
    from mpi4py import MPI

    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    with hpcreader.open(config, comm=MPI.COMM_SELF) as data:
        assert data.world_size == 1


def in_workers(config):
    import multiprocessing

    import torch.utils.data._utils
    from torch.utils.data import ChainDataset, DataLoader, IterableDataset

    torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL = 0.2  # for which a loader that has failed waits for its worker

    class Forked(IterableDataset):
        def __init__(self, batches):
            self.batches = batches

        def __iter__(self):
            return iter(self.batches())

    def refusal(dataset, method):
        try:
            next(iter(DataLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context=method)))
        except hpcreader.ClusterError as error:
            return str(error)
        finally:
            gc.collect()  # the loader's workers

    with hpcreader.open(config) as data:
        train = data["train"]
        begun = iter(train)
        next(begun)
        refusals = [refusal(Forked(batches), "fork") for batches in (lambda: train, lambda: begun)]
        refusals += [refusal(Forked(lambda: hpcreader.open(config)["train"]), "fork"), refusal(train, "fork")]
        refusals += [refusal(train, "spawn"), refusal(ChainDataset([data]), "spawn")]
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            try:
                pool.apply(join)  # the first step of `open`, which needs no second import of torch
            except hpcreader.ClusterError as error:
                refusals.append(str(error))
        return refusals, sum(len(batch.ids) for batch in train)


def test_workers_are_refused_and_the_rank_reads_on(config):
    outcome = on_ranks(in_workers, config, ranks=2, nodes=2)
    for refusals, *_ in outcome.results:
        assert ["forked or spawned DataLoader worker" in str(refusal) for refusal in refusals] == [True] * 7
    assert sum(samples for _, samples in outcome.results) == 103
