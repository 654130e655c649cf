"""`gpu` is a real GPU where there is one, and also a stand-in that runs the same tests on the CPU."""

import os

import pytest
import torch
from fake_cuda import FakeCuda

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before the kernels are imported


@pytest.fixture
def fake_cuda(monkeypatch):
    return FakeCuda(monkeypatch)


@pytest.fixture
def real_gpu():
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture
def interpreted(fake_cuda, monkeypatch):
    """A stand-in that reads the store in place, with Triton's interpreter for its kernels."""
    pytest.importorskip("triton", "3.2")  # before that, its interpreter stores nothing under NumPy 2
    if not os.environ.get("TRITON_INTERPRET"):
        pytest.skip("Triton compiles for the real GPU here")
    fake_cuda.read_in_place(monkeypatch)
    return fake_cuda


@pytest.fixture(params=["fake_cuda", "interpreted", "real_gpu"])
def gpu(request):
    """The device type that tensors really have, and the path that batches take."""
    request.getfixturevalue(request.param)
    return "cuda" if request.param == "real_gpu" else "cpu", "pinned copy" if request.param == "fake_cuda" else "gpu"


@pytest.fixture(params=["interpreted", "real_gpu"])
def kernels(request):
    request.getfixturevalue(request.param)
