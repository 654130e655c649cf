"""A script that one rank, or all but one, leave early. Its argument is a `Case` of test_exits.py, as JSON."""

import hashlib
import json
import os
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import hpcreader
from hpcreader.comm.abort import end_job_on_uncaught_exception
from hpcreader.watchdog import attendance, departure, watchdog
from hpcreader.watchdog.pass_watch import PassWatch
from hpcreader.watchdog.shutdown import Shutdown

STEPS = 13
case = SimpleNamespace(**json.loads(sys.argv[1]))
if case.transport == "mpi":
    from mpi4py import MPI

    WORLD = MPI.COMM_WORLD
else:
    import torch

    WORLD = SimpleNamespace(rank=int(os.environ["RANK"]))
    torch.distributed.init_process_group("gloo")
departure.GRACE, watchdog.TICK = case.grace, case.grace / 10
leaves = WORLD.rank in case.leavers


class LightReader:
    """The watchdog's side of a reader, with no data. It starts in a tenth of the time, since it needs no torch."""

    def __init__(self):
        self.cluster = attendance.join_for_opening(None)
        end_job_on_uncaught_exception()
        watching = ExitStack()
        watching.callback(self.cluster.close)
        watching.callback((dog := watchdog.Watchdog(self.cluster, case.timeout)).close)
        self.steps, self.in_pass = 0, False
        passes = PassWatch(self.cluster, 1, tuple)
        self.shutdown = Shutdown(self.cluster, dog, self.progress, self.cluster.barrier, watching.close, passes)
        attendance.close_at_exit(case.timeout)

    def progress(self):
        return departure.Progress((self.steps / STEPS,), self.in_pass)

    def __getitem__(self, role):
        self.in_pass = True
        try:
            for step in range(STEPS):
                self.steps += 1
                yield SimpleNamespace(step=step)
        finally:
            self.in_pass = False

    def init_torch_distributed(self):
        attendance.meet(self.cluster.group, attendance.Call.INIT_TORCH)

    def close(self):
        self.shutdown.close()

    def __enter__(self):
        return self

    def __exit__(self, kind, error, trace):
        self.shutdown.abandon(error) if error else self.close()


def open_reader():
    return hpcreader.open(case.config | {"stall_timeout": case.timeout}) if case.config else LightReader()


class Return(Exception):
    """It is caught inside the `with` block, which so ends normally."""


def throw(error):
    raise error


def exit_beside_a_thread():
    threading.Thread(target=time.sleep, args=(1000,)).start()
    sys.exit(3)


def fail_under_another_hook():
    sys.excepthook = sys.__excepthook__
    raise ValueError("the loss is NaN")


EXITS = {
    "exit 0": sys.exit,
    "exit 3": lambda: sys.exit(3),
    "raise SystemExit": lambda: throw(SystemExit("no validation folder")),
    "exit beside a thread": exit_beside_a_thread,
    "logs and exits 1": lambda: throw(OSError(1, "disk full")),
    "logs and exits 0": lambda: throw(OSError(0, "disk full")),
    "another hook": fail_under_another_hook,
    "finalize": lambda: (MPI.Finalize(), sys.exit()),
    "return": lambda: throw(Return()),
}


def poll():
    request = WORLD.Ibarrier()
    while not request.Test():
        time.sleep(0.01)


def read_on():
    while True:
        for _ in readers[0]["train"]:
            time.sleep(0.01)


def train_over_gloo():
    import torch

    if case.others == "backward":
        model(torch.ones(1)).backward()
    else:
        torch.distributed.all_reduce(torch.ones(1))


def work():
    """Each part lasts well beyond the grace: a sleep, short MPI calls on one line, and one call that burns a core."""
    time.sleep(2 * case.grace)
    until = time.monotonic() + 2 * case.grace
    while case.transport == "mpi" and time.monotonic() < until:
        MPI.COMM_SELF.Allreduce(MPI.IN_PLACE, np.ones(1000))
    began = time.thread_time()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 10**4)
    hashlib.pbkdf2_hmac("sha256", b"", b"", int(10**4 * 2 * case.grace / (time.thread_time() - began)))


def work_for_the_others():
    """The last rank has left, and the second waits in MPI for the first."""
    if WORLD.rank == 0:
        work()
        WORLD.send("done", 1)
    else:
        WORLD.recv(source=0)


OTHERS = {
    "allreduce": lambda: WORLD.Allreduce(MPI.IN_PLACE, np.ones(1)),
    "gather": lambda: WORLD.gather(1.0, root=min(set(range(WORLD.size)) - set(case.leavers))),
    "wait": lambda: MPI.Request.Waitall([WORLD.Ibarrier()]),
    "poll": poll,
    "sleep": lambda: time.sleep(1000),
    "read on": read_on,
    "open": open_reader,
    "init": lambda: readers[0].init_torch_distributed(),
    "work, close the first": lambda: (WORLD.rank == case.leavers[0] - 1 and work(), readers[0].close()),
    "gloo": train_over_gloo,
    "backward": train_over_gloo,
    "work": work,
    "work for the others": work_for_the_others,
}
if case.transport == "torch":
    OTHERS |= dict.fromkeys(["allreduce", "gather", "wait"], train_over_gloo)


def reach(moment):
    if leaves and moment == case.when:
        Path(case.folder, "left").write_text(str(time.time()))
        EXITS[case.exit]()
    if not leaves and moment == (case.others_when or case.when):
        OTHERS[case.others]()
        Path(case.folder, f"finished{WORLD.rank}").touch()


def train():
    global model
    if case.others in ("gloo", "backward"):
        import torch

        readers[0].init_torch_distributed()
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    reach("start")
    for batch in readers[0]["train"]:
        if case.skips and batch.step < 2 and leaves:
            continue
        if case.skips:
            train_over_gloo()
        if batch.step == 2:
            reach("step")
    reach("end")


readers = [open_reader() for _ in range(case.readers)]
try:
    with ExitStack() as stack:
        for reader in readers * case.within:
            stack.enter_context(reader)
        try:
            train()
        except Return:
            stack.close()
            sys.exit()
    reach("after")
except OSError as error:
    print("training failed:", error)
    sys.exit(error.errno)
