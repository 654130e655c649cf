"""A training script that meets one fault. Its argument is a `Case`, with the config, as JSON."""

import ctypes
import errno
import json
import os
import signal
import sys
import threading
import time
from contextlib import nullcontext
from pathlib import Path

import made
import numpy as np
import torch

import hpcreader
from hpcreader.comm.waiting import Pace
from hpcreader.formats.hdf5.source import Hdf5Source
from hpcreader.watchdog import departure, neighbour

departure.GRACE = neighbour.GONE_FOR = 1
case = json.loads(sys.argv[1])
folder, config = Path(case["folder"]), case["config"]
if case["transport"] == "mpi":
    from mpi4py import MPI

    rank, barrier = MPI.COMM_WORLD.rank, lambda: MPI.COMM_WORLD.Barrier()  # as the reader will have wrapped it
else:
    torch.distributed.init_process_group("gloo")
    rank, barrier = torch.distributed.get_rank(), torch.distributed.barrier
is_victim = rank == (0 if case["fault"].startswith("validates") else case["ranks"] - 1)
part, image = folder / "part1.h5", folder / "17.png"


def fifo(path):
    os.mkfifo(folder / "fifo")
    os.replace(folder / "fifo", path)


def fifo_inside_hdf5():
    """The reader's own open succeeds, so that the one that hangs is HDF5's."""
    fifo(part)
    usual_open = os.open
    os.open = lambda path, flags, *more, **named: usual_open(path, flags | os.O_NONBLOCK, *more, **named)


def overwrite():
    with open(part, "r+b") as file:
        file.seek(-64, os.SEEK_END)
        file.write(bytes(64))


def fail(*_):
    raise ValueError("the loss is NaN")


def fail_beside_a_thread():
    threading.Thread(target=time.sleep, args=(1000,)).start()
    fail()


def fail_under_another_hook():
    sys.excepthook = sys.__excepthook__
    fail()


def break_the_disk():
    def preadv(*_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    os.preadv = preadv


def wedge_the_exchange():
    Pace.pause = lambda *_, **__: threading.Event().wait()


def spin():
    while True:
        pass


def in_transform(action):
    return lambda: transform_actions.append(action)


def signalled(number):
    return lambda: os.kill(os.getpid(), number)


def exit_from_handler():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
    time.sleep(1000)


def transform(sample, rng):
    for action in transform_actions:
        action()
    return sample


transform_actions = []
FAULTS = {
    "missing": part.unlink,
    "truncated": lambda: os.truncate(part, 1000),
    "changed": overwrite,
    "unreadable": break_the_disk,
    "image hangs": lambda: fifo(image),
    "open hangs": lambda: fifo(part),
    "HDF5 hangs": fifo_inside_hdf5,
    "transform raises": in_transform(fail),
    "transform loops": in_transform(spin),
    "transform holds the GIL": in_transform(lambda: ctypes.PyDLL(None).sleep(1000)),
    "exchange wedged": wedge_the_exchange,
    "exception": fail,
    "exception beside a thread": fail_beside_a_thread,
    "exception, then tidying": fail,
    "exception under another hook": fail_under_another_hook,
    "exit from a handler": exit_from_handler,
    "SIGTERM": signalled(signal.SIGTERM),
    "SIGSTOP": signalled(signal.SIGSTOP),
    "SIGKILL": signalled(signal.SIGKILL),
    "validates alone": lambda: list(data["validate"]),
    "validates first": lambda: list(data["validate"]),  # while the others wait in the loop's collective
    "breaks alone": lambda: True,
}


def strike():
    (folder / "struck").write_text(str(time.time()))
    return FAULTS[case["fault"]]()


def train():
    if case["collective"] == "gloo":
        data.init_torch_distributed()
    for epoch in range(10**6):
        for batch in data["train"]:
            if "part0.h5" in os.listdir(folder):
                assert np.array_equal(batch["data"], [made.row(sample) for sample in batch.ids.tolist()]), "WRONG DATA"
            if (epoch, batch.step, case["when"]) == (1, 2, "epoch") and is_victim and strike() is True:
                return
            if case["collective"] == "gloo":
                torch.distributed.all_reduce(torch.ones(1))
            elif case["collective"]:
                barrier()
            time.sleep(0.005)


signal.signal(signal.SIGUSR1, lambda *_: sys.exit(0))
if case["fault"].startswith("transform"):
    config["reader"][0]["transforms"] = [{"call": {"function": transform}}]
barrier()
if is_victim and case["when"] == "start":
    strike()
if is_victim and case["when"] == "preload":
    usual_read = Hdf5Source.read_runs
    Hdf5Source.read_runs = lambda *arguments: (strike(), usual_read(*arguments))[1]
data = hpcreader.open(config)
try:
    with data if case["within"] else nullcontext():
        train()
finally:
    time.sleep(1000 if case["fault"].endswith("tidying") and is_victim else 0)
