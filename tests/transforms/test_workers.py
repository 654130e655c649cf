"""The user's code in worker processes gives what it gives on threads, whatever it refers to."""

import dataclasses
import enum
import functools
import importlib
import logging
import os
import signal
import sys
import threading
from types import SimpleNamespace

import h5py
import launching
import made
import numpy as np
import psutil
import pytest
from worker_tools import eager, until

import hpcreader
from hpcreader.feed import spreading
from hpcreader.processes.own_code import OwnCode
from hpcreader.processes.pool import Pool

COUNT = 96
ROWS = np.arange(COUNT * 400, dtype=np.float32).reshape(COUNT, 1, 20, 20)


@pytest.fixture(scope="module")
def warm():
    """The workers last from one test to the next, as they do from one reader to the next."""
    pool = Pool.join()
    yield
    pool.leave()


@pytest.fixture
def by_workers(monkeypatch, warm):
    return eager(monkeypatch)


@pytest.fixture
def config(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"], file["label"] = ROWS, np.arange(COUNT)
    reader = {"name": "hdf5", "data_filename": str(tmp_path / "a.h5"), "sample": "row"}
    return lambda *steps, **top: made.config(reader | {"transforms": list(steps)}, **{"batch": 32, "threads": 2} | top)


def call(function, **arguments):
    return {"call": {"function": function, **arguments}}


def epochs(config, count=2):
    with hpcreader.open(config) as data:
        return [made.samples_of(batch) for _ in range(count) for batch in data["train"]]


def values(role, name):
    return {value for batch in role for value in batch[name].tolist()}


class Way(enum.Enum):
    UP = 1


@dataclasses.dataclass
class Noise:
    amount: float
    way: Way = Way.UP

    @functools.cached_property
    def twice(self):
        return 2 * self.amount

    def __call__(self, sample, rng):
        sample["data"] += rng.random() * self.twice * self.way.value * power(3)
        return sample


@functools.cache
def power(exponent):
    return 2 * power(exponent - 1) if exponent else 1


def of_varying_shape(sample, rng, most):
    return {"data": sample["data"][:, : rng.integers(most)], "name": np.frombuffer(sample.name.encode(), np.uint8)}


TABLE = np.linspace(0, 1, 50_000)


@pytest.mark.parametrize(
    "steps",
    [
        [call(Noise(0.5), p=0.7), "horizontal_flip", call(lambda sample, rng: sample | {"t": TABLE[sample.id]})],
        [call(functools.partial(of_varying_shape, most=20)), call(lambda sample, rng: sample)],
    ],
    ids=["objects and lambdas", "ragged"],
)
def test_the_bytes_are_those_of_threads(config, by_workers, steps):
    assert epochs(config(*steps)) == epochs(config(*steps, threads=1))
    assert sum(by_workers) >= 3 * COUNT


MODULE = """
import hpcreader.extend
from . import settings

with open(__file__ + ".imports", "a") as log:
    log.write("once")
STRENGTH = 1

def scaled(sample, rng):
    return sample | {"value": STRENGTH * getattr(settings, "FACTOR")}

class Added(hpcreader.extend.Transform):
    amount: int

    def apply(self, sample, on, draws):
        return on.map(sample, lambda array: array * 0 + self.amount * STRENGTH)
"""


def test_what_the_script_changes_reaches_them_and_its_modules_are_not_run_again(
    config, by_workers, tmp_path, monkeypatch
):
    (package := tmp_path / "curriculum").mkdir()
    for name, text in (
        ("__init__", ""),
        ("settings", "import threading\nLOCK, FACTOR = threading.Lock(), 1"),
        ("a", MODULE),
    ):
        (package / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    module, stage, offset = importlib.import_module("curriculum.a"), SimpleNamespace(level=0), 0

    def levelled(sample, rng):
        more = stage.level + offset + int(os.environ.get("CURRICULUM", 0))
        return sample | {"value": sample["value"] + more + sample["data"].max().astype(int)}

    steps = call("curriculum.a:scaled"), {"curriculum.a:Added": {"amount": 10_000}}, call(levelled)
    with hpcreader.open(config(*steps)) as data:
        assert values(data["train"], "value") == {10_001}
        module.STRENGTH, module.settings.FACTOR, stage.level, offset = 2, 3, 10, 100
        monkeypatch.setenv("CURRICULUM", "1000")
        for _ in range(3):  # which were fetched ahead, as on threads
            list(data["train"])
        by_workers.clear()
        assert values(data["train"], "value") == values(data["train"], "value") == {21_116}
    assert sum(by_workers) >= 3 * COUNT and (package / "a.py.imports").read_text() == "once"


@pytest.mark.parametrize("every", [1, 50])
@pytest.mark.parametrize("how", ["list", "print", "log"])
def test_nothing_that_it_records_is_lost(config, by_workers, how, every, capsys, caplog):
    seen = []

    def record(sample, rng):
        if sample.id % every == 0:
            {"list": seen.append, "print": print, "log": logging.getLogger("mine").info}[how](sample.id)
        return sample

    caplog.set_level(logging.INFO, "mine")
    with hpcreader.open(config(call(record))) as data:
        seen.clear(), capsys.readouterr(), caplog.clear()
        list(data["train"])
    logs = [each.getMessage() for each in caplog.records if each.name == "mine"]
    recorded = {"list": seen, "print": capsys.readouterr().out.replace("\n", " ").split(), "log": logs}[how]
    if how == "print" and every == 1:  # threads mix their lines
        assert len("".join(recorded)) >= len("".join(map(str, range(COUNT))))
    else:
        counts = np.bincount(list(map(int, recorded)), minlength=COUNT)[::every]
        assert counts.min() >= 1 and counts.max() - counts.min() <= 1  # an epoch ahead may have been cut short
    assert by_workers


def test_what_workers_would_get_wrong_stays_on_threads(config, by_workers, logged, monkeypatch):
    lock = threading.Lock()
    monkeypatch.setattr(np, "set_by_the_script", 5, raising=False)

    def with_mpi(sample, rng):
        from mpi4py import MPI

        return {"value": MPI.COMM_WORLD.size * 5}

    for function, why in [
        (lambda sample, rng: {"value": 5 + lock.locked()}, "cannot be sent"),
        (lambda sample, rng: {"value": getattr(np, "set_by_the_script", 0)}, "differs from the rank's"),
        (with_mpi, "may not start MPI"),
    ]:
        with hpcreader.open(config(call(function))) as data:
            assert [values(data["train"], "value") for _ in range(4)] == [{5}] * 4
        assert why in logged[-1]


def test_an_exception_has_the_message_that_it_has_on_threads(config, by_workers):
    messages = []
    for threads in 1, 2:
        with pytest.raises(hpcreader.DataError, match=r'a.h5:41": .*ZeroDivisionError.*test_workers.py:\d+') as caught:
            epochs(config(call(lambda sample, rng: {"data": 1 / (sample.id - 41)}), threads=threads))
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    ("end", "words"),
    [(lambda: os._exit(3), "exited with status 3"), (lambda: signal.raise_signal(9), "died of SIGKILL")],
)
def test_a_worker_that_dies_names_its_sample(config, by_workers, end, words):
    rank = os.getpid()

    def fatal(sample, rng):
        return end() if sample.id == 41 and os.getpid() != rank else sample

    with pytest.raises(hpcreader.DataError, match=f'a.h5:41": .*call: its worker process {words}'):
        epochs(config(call(fatal)))


@pytest.mark.parametrize(
    ("cpu", "seconds", "starts"),
    [(1, 1, True), (1, 2, True), (1, 0.26, False), (1, 100, False), (0.02, 0.02, False)],
    ids=["holds the GIL", "beside a busy loop", "releases it", "sleeps", "cheap"],
)
def test_only_costly_code_that_holds_the_gil_gets_workers(cpu, seconds, starts, monkeypatch):
    started = []
    monkeypatch.setattr(Pool, "join", lambda: SimpleNamespace(in_background=started.append, leave=None))
    step = SimpleNamespace(transform=None, where="call")
    spread = spreading.SpreadStep(step, SimpleNamespace(workers=SimpleNamespace(count=3)), None, True)
    for _ in range(50):
        spread._note(1000, cpu, seconds)
    assert len(started) == starts


SCRIPT = """
import os, sys, time
import hpcreader, psutil, torch
from hpcreader.processes import shared
from worker_tools import until, workers

print("started", flush=True)
RANK, stuck = os.getpid(), False

def slow(sample, rng):
    if stuck and sample.id == 41 and os.getpid() != RANK:
        time.sleep(1000)
    return {"data": sum(range(50_000))}

def until_there_are_workers(data):
    next(iter(data["train"]))
    until(lambda: list(data["train"]) and data["train"]._fetcher.user_steps._spread[0]._offload.ready)
    return workers()

config = eval(sys.argv[1])
config["reader"][0]["transforms"] = [{"call": {"function": slow}}]
with hpcreader.open(config) as data:
    assert not workers()
    for each in until_there_are_workers(data):
        assert each.environ()["CUDA_VISIBLE_DEVICES"] == ""
        assert not [name for name in each.environ() if name.startswith(("PMI", "OMPI", "MPI_", "HYD"))]
        assert not [part.path for part in each.memory_maps() if "libmpi" in part.path or "libtorch" in part.path]
        assert each.memory_full_info().uss < 64 * 2**20
assert not workers() and not shared.live_blocks()

with hpcreader.open(config | {"stall_timeout": 1}) as data:
    print(*(each.pid for each in until_there_are_workers(data)), flush=True)
    stuck = True
    until(lambda: not list(data["train"]))
"""


def test_a_script_with_no_guard_gets_light_workers_that_end_with_it(config, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    outcome = launching.launch([sys.executable, tmp_path / "train.py", repr(config())])
    assert outcome.status and outcome.out.count("started") == 1
    assert 'stalled: rank 0 has been in stage "transform"' in outcome.err and 'a.h5:41"' in outcome.err, outcome.err
    pids = list(map(int, outcome.out.splitlines()[1].split()))
    assert len(pids) == 2
    until(lambda: not any(psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie" for pid in pids), 5)


def test_a_package_that_pip_put_in_any_folder_is_not_the_users_own(tmp_path, monkeypatch):
    for folder, name in ("target", "a_library"), ("work", "my_helpers"):
        (tmp_path / folder / name).mkdir(parents=True)
        monkeypatch.syspath_prepend(tmp_path / folder)
        monkeypatch.setitem(sys.modules, name, importlib.import_module(name))
    (tmp_path / "target" / "a_library-1.0.dist-info").mkdir()
    assert [OwnCode("", 0).owns(name) for name in ("a_library", "my_helpers", "numpy", "json")] == [0, 1, 0, 0]
    assert OwnCode("a_library.augment", 0).owns("a_library")
