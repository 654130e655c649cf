"""Each rank finds its own GPU, however the launcher binds them."""

import sys

import made
import pytest
import torch
from fake_cuda import FakeCuda
from launching import launch, on_ranks

import hpcreader
from hpcreader.comm import Cluster
from hpcreader.feed.device import View, choose_device, share_out
from hpcreader.feed.distributed import init_process_group

BINDINGS = {
    "none": (["abcd"] * 4, "abcd"),
    "one a task": (["a", "b", "c", "d"], "abcd"),
    "two a task": (["ab", "cd"], "ad"),
    "closest, ranks in blocks": (["ab", "ab", "cd", "cd"], "abcd"),
    "closest, ranks dealt to sockets in turn": (["ab", "cd", "ab", "cd"], "adbc"),
    "more ranks than GPUs": (["abcd"] * 8, "abcdabcd"),
}


@pytest.mark.parametrize(("visible", "taken"), BINDINGS.values(), ids=BINDINGS)
def test_bindings(visible, taken):
    indices = share_out([View(list(gpus), place) for place, gpus in enumerate(visible)])
    assert "".join(gpus[index] for gpus, index in zip(visible, indices, strict=True)) == taken


@pytest.mark.parametrize(
    ("current", "context", "expected"),
    [
        ([3, 2, 1, 0], False, [3, 2, 1, 0]),
        ([0, 0, 0, 0], True, [0, 0, 0, 0]),
        ([0, 0, 0, 0], False, [0, 1, 2, 3]),  # it only asked for the GPU's name
        ([None, None, None, 1], False, [0, 2, 3, 1]),
    ],
)
def test_the_scripts_choices_win(current, context, expected):
    views = [View(list("abcd"), place, index, context or bool(index)) for place, index in enumerate(current)]
    assert share_out(views) == expected


@pytest.mark.parametrize(
    ("setting", "gpus", "current", "context", "expected"),
    [
        ("auto", "abcd", None, False, "cuda:3"),
        ("auto", "d", None, False, "cuda:0"),
        ("auto", "abcd", 0, True, "cuda:0"),
        ("auto", "abcd", 0, False, "cuda:3"),
        ("cuda", "abcd", 2, False, "cuda:2"),
        ("cuda:0", "abcd", 2, False, "cuda:0"),
        ("auto", "", None, False, "cpu"),
        ("cpu", "abcd", None, False, "cpu"),
    ],
)
def test_a_trainer_that_is_the_fourth_rank_on_its_node(
    fake_cuda, monkeypatch, setting, gpus, current, context, expected
):
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_RANK", "3")
    vars(fake_cuda).update(gpus=gpus, current=current, context=context)
    device = choose_device(setting, Cluster(), whole_job=False)
    assert (str(device), fake_cuda.current) == (expected, device.index)


@pytest.mark.parametrize(("setting", "gpus"), [("cuda", ""), ("cuda:1", "a")])
def test_a_gpu_that_is_not_there(fake_cuda, setting, gpus):
    fake_cuda.gpus = gpus
    with pytest.raises(hpcreader.ConfigError, match=f"sees {len(gpus)} GPUs: check CUDA_VISIBLE_DEVICES"):
        choose_device(setting, Cluster())


def test_an_intel_gpu_is_found_and_gets_its_own_backend(fake_cuda, monkeypatch):
    """The stand-in's calls are moved to torch.xpu, which has the same ones."""
    for name in ("is_available", "device_count", "is_initialized", "current_device", "set_device"):
        monkeypatch.setattr(torch.xpu, name, getattr(torch.cuda, name))
    monkeypatch.setattr(torch.xpu, "get_device_properties", torch.cuda.get_device_properties)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(pytest.importorskip("torch.accelerator"), "current_accelerator", lambda: torch.device("xpu"))
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda backend, **_: backends.append(backend))
    monkeypatch.setenv("PALS_LOCAL_RANKID", "5")
    fake_cuda.gpus, backends = "abcdef", []
    device = choose_device("auto", Cluster(), whole_job=False)
    init_process_group(Cluster(), device, None, {})
    assert (str(device), fake_cuda.current, backends) == ("xpu:5", 5, ["xccl"])


def choose_with_fakes(config):
    from mpi4py import MPI

    rank, fake = MPI.COMM_WORLD.rank, FakeCuda(pytest.MonkeyPatch())
    devices = []
    for comm in (None, MPI.COMM_SELF):
        fake.gpus, fake.current = "ab", None
        with hpcreader.open(config, comm=comm) as data:
            devices.append(str(data.device))
    fake.gpus, fake.current = "a" * rank, None
    with pytest.raises(hpcreader.ConfigError, match="1 of the 2 ranks see no GPU"):
        hpcreader.open(config)
    return devices


def test_ranks_and_trainers_share_a_node(tmp_path):
    config = made.config(made.hdf5_rows(tmp_path), device="auto")
    assert on_ranks(choose_with_fakes, config, ranks=2).results == [["cuda:0"] * 2, ["cuda:1"] * 2]


@pytest.mark.parametrize(("first", "index"), [("get_device_name()", 1), ("set_device(0)", 0), ("synchronize(0)", 0)])
def test_choosing_gpu_0_is_told_from_asking_about_it(real_gpu, first, index):
    if torch.cuda.device_count() < 2:
        pytest.skip("it takes two GPUs")
    script = (
        "import torch; from hpcreader.comm import Cluster; from hpcreader.feed.device import choose_device; "
        f"torch.cuda.{first}; print(choose_device('auto', Cluster(), whole_job=False))"
    )
    assert (
        launch([sys.executable, "-c", script], None, env={"OMPI_COMM_WORLD_LOCAL_RANK": "1"}).out.strip()
        == f"cuda:{index}"
    )


def sum_over_nccl(config):
    with hpcreader.open(config) as data:
        data.init_torch_distributed()
        total = sum(batch["label"].sum() for batch in data["train"])
        torch.distributed.all_reduce(total)
        result = str(torch.cuda.get_device_properties(total.device).uuid), int(total)
        torch.distributed.destroy_process_group()
    return result


def test_ranks_train_on_their_own_gpus(real_gpu, tmp_path):
    ranks = min(torch.cuda.device_count(), 4)
    config = made.config(made.hdf5_rows(tmp_path, (100,)), device="auto")
    gpus, totals = zip(*on_ranks(sum_over_nccl, config, ranks=ranks).results, strict=True)
    assert (len(set(gpus)), set(totals)) == (ranks, {450})
