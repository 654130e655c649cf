"""Every fault ends the whole job soon, says why, and leaves nothing. The settings are covered in pairs."""

import json
import os
import re
import sys
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import made
import psutil
import pytest
from launching import launch

TIMEOUT = 3
HIDING = ["sh", "-c", '"$@"; exec sleep 60', "sh"]
SAMPLE = r'rows.txt:2: \S+part1.h5, samples? "part1.h5:\d+"'
ANY_SAMPLE = r'\S+part\d.h5, samples? "part\d.h5:\d+"'
KILLED = r"(?i)signal (9|15)|killed|terminated"  # in the launcher's words
USE_DIRECT = 'every rank must read the same roles .* use "exchange: direct"'


@dataclass
class Case:
    fault: str
    when: str  # "start", "preload" or "epoch"
    exchange: str | None  # between two nodes; None for one node
    says: str
    within: bool = True  # a `with` block
    runner: bool = False  # python -m mpi4py
    collective: str | None = "mpi"  # what the training loop calls
    level: str = "multiple"
    ranks: int = 2
    stalls: bool = False
    reads_again: bool = False
    spills: bool = False
    hidden: bool = False  # from the launcher, as under srun without --kill-on-bad-exit
    transport: str = "mpi"


def stall(stage, where, stack):
    stuck = rf'rank \d has been in stage "{stage}" for \d+ s'
    return rf"(?s)warning: {stuck}.*the job ends at 3 s.*stalled: {stuck}[^\n]*{where}.*The stuck thread.*{stack}"


CASES = [
    Case("missing", "epoch", "direct", f"{SAMPLE}.* was removed .*rank", reads_again=True, runner=True),
    Case("truncated", "epoch", "allgather", f"{SAMPLE}.*truncated.*rank", reads_again=True, within=False),
    Case("changed", "epoch", None, f"{SAMPLE}.* was changed .*rank", reads_again=True, collective=None),
    Case("unreadable", "epoch", "direct", f"{ANY_SAMPLE}.*Input/output error .rank 1", reads_again=True, within=False),
    Case("truncated", "preload", "allgather", f"{SAMPLE}.*truncated.*rank 1", runner=True),
    Case(
        "image hangs",
        "epoch",
        "allgather",
        stall("read", r'images.txt:21: \S+17.png, sample "17.png"', "in read_file"),
        stalls=True,
        reads_again=True,
    ),
    Case("open hangs", "start", "direct", stall("index", r"rows.txt:2: \S+part1.h5", r"os\.open"), stalls=True),
    Case("HDF5 hangs", "start", None, stall("index", r"GIL held: \S+:2: \S+part1.h5", "hdf5/handles.py"), stalls=True),
    Case("transform raises", "epoch", "allgather", f"{ANY_SAMPLE}.*the loss is NaN.*rank 1", level="single"),
    Case("transform loops", "epoch", "direct", stall("transform", ANY_SAMPLE, "in spin"), stalls=True, runner=True),
    Case("transform holds the GIL", "epoch", None, stall("transform", r"id \d+", "trouble.py"), stalls=True, ranks=1),
    Case("exchange wedged", "epoch", "direct", "(?s)rank 1's thread .* stood still.*trouble.py", stalls=True),
    Case("exception", "epoch", "direct", "(?s)ValueError: the loss is NaN.*rank 1 failed", collective="gloo"),
    Case("exception", "preload", "direct", "(?s)ValueError: the loss is NaN.*Rank 1 is ending", runner=True),
    Case("exception beside a thread", "epoch", "allgather", "rank 2 failed", within=False, runner=True, ranks=3),
    Case("exception, then tidying", "epoch", "allgather", "rank 1 left .*the loss is NaN", collective=None),
    Case("exception under another hook", "epoch", None, r"rank 1 exited .*status 1.*did not follow", within=False),
    Case("exit from a handler", "preload", None, "(?s)SystemExit: 0.*Rank 1 is ending the job", level="serialized"),
    Case("SIGTERM", "epoch", "allgather", KILLED, runner=True, spills=True),
    Case("SIGKILL", "preload", "direct", KILLED, within=False, spills=True),
    Case("SIGKILL", "epoch", None, "rank 1 has been dead", collective=None, hidden=True),
    Case("SIGSTOP", "epoch", None, "rank 1 has been stopped by a signal", stalls=True, within=False, spills=True),
    Case("SIGSTOP", "preload", "direct", "rank 1 has been silent", stalls=True, runner=True),
    Case("SIGSTOP", "epoch", "allgather", "rank 1 has been stopped by a signal", stalls=True, level="serialized"),
    Case("validates alone", "epoch", "allgather", f'is fetching "validate".*{USE_DIRECT}', collective=None),
    Case("validates first", "epoch", "allgather", f"which wait in a collective call: .*{USE_DIRECT}"),
    Case("validates first", "epoch", "allgather", f"has begun that role: .*{USE_DIRECT}", stalls=True, level="single"),
    Case("breaks alone", "epoch", "allgather", f"rank 1 is closing.*{USE_DIRECT}", collective=None, runner=True),
]
ON_TORCH = [
    replace(case, transport="torch", runner=False) for case in CASES if case.level == "multiple" and not case.hidden
]
#: With no process group at work, only the reader tells the other node.
CASES += [
    Case("SIGKILL", "epoch", "direct", "rank 0 has lost rank 1, which has died", collective=None, transport="torch")
]
CASES += ON_TORCH if os.environ.get("HPCREADER_ALL_ON_TORCH") else []


def survivors(mark):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("HPCREADER_TEST_MARK") == mark and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


@pytest.mark.parametrize(
    "case", CASES, ids=lambda case: f"{case.fault}-{case.when}-{case.exchange or 'one node'}-{case.transport}"
)
def test_a_fault_ends_the_job(case, tmp_path):
    folder = tmp_path
    reader = made.images(folder) if case.fault == "image hangs" else made.hdf5_rows(folder, (40, 40))
    (spill := folder / "spill").mkdir()
    store = {"exchange": case.exchange or "auto"}
    store |= {"max_mem": 0} if case.reads_again or case.spills else {}
    store |= {"spill_dir": str(spill)} if case.spills else {}
    forgiving = reader | {"max_bad_samples": 1000}  # but none of these faults
    readers = [forgiving, reader | {"role": "validate", "shares_samples": True}]
    config = made.config(*readers, data_store=store, stall_timeout=TIMEOUT if case.stalls else 600, threads=1)
    script = [
        Path(__file__).with_name("trouble.py"),
        json.dumps(asdict(case) | {"folder": str(folder), "config": config}),
    ]
    outcome = launch(
        [*HIDING * case.hidden, sys.executable, *["-m", "mpi4py"] * case.runner, *script],
        ranks=case.ranks,
        nodes=2 if case.exchange else 1,
        env={"HPCREADER_TEST_MARK": str(folder), "MPI4PY_RC_THREAD_LEVEL": case.level, "GLOO_SOCKET_IFNAME": "lo"},
        timeout=90,
        transport=case.transport,
    )
    assert outcome.status != 0
    assert re.search(case.says, outcome.err + outcome.out), outcome.err + outcome.out
    assert "WRONG DATA" not in outcome.err
    assert outcome.ended - float((folder / "struck").read_text()) < 10 + TIMEOUT * case.stalls

    deadline = time.monotonic() + 5
    while survivors(str(folder)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not survivors(str(folder))
    assert not os.listdir(spill)
