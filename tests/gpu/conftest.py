"""`gpu` is a real GPU where there is one, and also a stand-in that runs the same tests on the CPU."""

import pytest
import torch
from fake_cuda import FakeCuda


@pytest.fixture
def fake_cuda(monkeypatch):
    return FakeCuda(monkeypatch)


@pytest.fixture
def real_gpu():
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture(params=["fake_cuda", "real_gpu"])
def gpu(request):
    """The device type that tensors really have."""
    return "cpu" if request.getfixturevalue(request.param) else "cuda"
