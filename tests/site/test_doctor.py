"""hpcreader doctor."""

import re
import sys

import torch
from fake_cuda import FakeCuda
from launching import launch, launcher_kind

from hpcreader.cli import main

DOCTOR = [sys.executable, "-m", "hpcreader", "doctor"]
NO_MPI = {"MPI4PY_LIBMPI": "/nowhere/libmpi.so"}


def value(output, name):
    (found,) = re.findall(rf"^{name}  +(.*)", output, re.MULTILINE)
    return found


def test_alone_with_a_gpu(monkeypatch, capsys):
    FakeCuda(monkeypatch)
    assert main(["doctor"]) == 0
    output = capsys.readouterr().out
    assert (value(output, "ranks"), value(output, "nodes")) == ("1", "1")
    assert f"torch {torch.__version__.partition('+')[0]}" in value(output, "packages")
    assert "devices by rank: cuda:0 (GPU a)" in output
    assert value(output, "GPU path") == "the CPUs make each batch, which crosses in a pinned copy, on 1 rank"
    assert re.search(r"memory: [\d.]+ [MGT]iB free", output)


def test_under_a_launcher_it_reports_once_for_all_ranks():
    outcome = launch(DOCTOR, ranks=3, nodes=2, env={"MPI4PY_RC_THREAD_LEVEL": "funneled"})
    assert outcome.status == 0, outcome.err
    assert [value(outcome.out, name) for name in ("ranks", "nodes", "thread level")] == ["3", "2", "FUNNELED"]
    assert value(outcome.out, "MPI library").startswith({"mpich": "MPICH", "openmpi": "Open MPI"}[launcher_kind()])
    assert "libmpi" in value(outcome.out, "MPI file") and sys.executable in value(outcome.out, "Python")
    assert [len(line.split()) for line in re.findall("CPUs by rank: (.*)", outcome.out)] == [2, 1]
    assert "the exchange is allgather" in outcome.out


def test_with_neither_mpi_nor_torch_it_still_reports(tmp_path):
    (tmp_path / "torch.py").write_text("raise OSError('libcudart.so is missing')")
    outcome = launch(DOCTOR, ranks=None, env=NO_MPI | {"PYTHONPATH": str(tmp_path)})
    assert "/nowhere/libmpi.so" in outcome.out and "only one rank can run: load the site's MPI module" in outcome.out
    assert value(outcome.out, "ranks") == "1" and "memory:" in outcome.out
    assert (outcome.status, outcome.err) == (1, "hpcreader: torch cannot be imported: libcudart.so is missing\n")


def test_under_a_launcher_no_mpi_is_a_failure():
    outcome = launch(DOCTOR, ranks=2, env=NO_MPI)
    assert outcome.status != 0 and "no MPI library could be loaded" in outcome.err
    assert "Traceback" not in outcome.err
