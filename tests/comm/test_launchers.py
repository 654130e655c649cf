"""What the launchers' variables say."""

from types import SimpleNamespace

import pytest

from hpcreader.comm import launchers
from hpcreader.comm.resources import share_of_node

STEP = "SLURM_STEP_NUM_TASKS=7 SLURM_PROCID=6 SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=2(x3),1"
OPEN_MPI = "OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=4"


def set_all(variables, monkeypatch):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))


@pytest.mark.parametrize(
    ("variables", "rank", "local_rank", "local_size", "sign"),
    [
        ("", None, None, None, None),
        ("SLURM_NTASKS=4 SLURM_PROCID=0", None, None, None, None),  # a batch script
        (f"{STEP} SLURM_NODEID=3", 6, 0, 1, "7 processes"),
        (f"{STEP} SLURM_NODEID=2 PMIX_RANK=6", 6, 0, 2, "7 processes"),
        (f"{STEP} PMI_SIZE=7 PMI_RANK=6", 6, 0, 2, "7 processes"),
        (f"{STEP} {OPEN_MPI} PMIX_RANK=5", 5, 1, 4, "8 processes"),
        (f"{STEP} PMIX_RANK=6 PMI_SIZE=1 PMI_RANK=0 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1", 0, 0, 1, None),
        ("PALS_RANKID=13 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=12", 13, 1, 12, "at least 14 processes"),
        ("PALS_RANKID=0 PALS_LOCAL_RANKID=0 PALS_LOCAL_SIZE=12", 0, 0, 12, "at least 12 processes"),
        ("PALS_RANKID=0 PALS_LOCAL_RANKID=0 PALS_LOCAL_SIZE=1", 0, 0, 1, None),
        ("PMIX_RANK=2", 2, None, None, "at least 3 processes"),
        ("PMIX_RANK=2 SLURM_STEP_NUM_TASKS=1", 2, None, None, "at least 3 processes"),
        ("PMIX_RANK=0", 0, None, None, None),
        ("FLUX_JOB_SIZE=7 FLUX_JOB_NNODES=2 FLUX_TASK_RANK=4 FLUX_TASK_LOCAL_ID=0", 4, 0, 4, "7 processes"),
        ("PMI_SIZE= PALS_RANKID=", None, None, None, None),
    ],
)
def test_each_launcher(variables, rank, local_rank, local_size, sign, monkeypatch):
    monkeypatch.setattr("os.environ", {})
    set_all(variables, monkeypatch)
    assert (launchers.rank(), launchers.local_rank(), launchers.local_size()) == (rank, local_rank, local_size)
    found = launchers.sign_of_peers()
    assert found[0].startswith(sign) if sign else found is None


@pytest.mark.parametrize(
    ("variables", "local_size", "size", "job_size", "share"),
    [
        (OPEN_MPI, 4, 8, 8, 1),
        (OPEN_MPI, 4, 4, 8, 1),  # a trainer for each node
        (OPEN_MPI, 2, 4, 8, 0.5),  # both trainers on both nodes
        (OPEN_MPI, 1, 1, 8, 0.25),
        (f"{STEP} SLURM_NODEID=0", 1, 1, 1, 0.5),  # processes that MPI has not joined
        ("PMIX_RANK=3", 2, 4, 8, 0.5),
        ("", 1, 1, 1, 1),
    ],
)
def test_trainers_share_a_nodes_memory(variables, local_size, size, job_size, share, monkeypatch):
    monkeypatch.setattr("os.environ", {})
    set_all(variables, monkeypatch)
    cluster = SimpleNamespace(local_size=local_size, size=size, job_size=job_size, share_of_machine=1)
    assert share_of_node(cluster) == share
