"""A rank that leaves ends the job if the others need it, and only then.

Of three ranks on two nodes, rank 0 is the first of its node, rank 2 the second, and rank 1 is alone on the other.
"""

import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import made
import pytest
from launching import launch

WAITS = r"while rank \d waits for it in a collective call"
NOT_FOLLOWED = "and the other ranks did not follow"
UNCLOSED = "exited without closing the reader"
AT_ONCE = 3  # launches


@dataclass
class Case:
    exit: str
    leavers: tuple[int, ...]
    when: str  # "start", "step", "end", or "after" the `with` block
    others: str  # what the other ranks do then, or at `others_when`
    says: str | None = None  # unless the job is healthy
    others_when: str | None = None
    within: bool = False  # a `with` block
    skips: bool = False  # all train in every step, but the leavers leave out the first two
    readers: int = 1
    exchange: str | None = None  # of real readers; otherwise they are stand-ins
    ranks: int = 3
    nodes: int = 2
    level: str = "multiple"
    runner: bool = False  # python -m mpi4py
    timeout: float = 600
    grace: float = 0.4
    transport: str = "mpi"


def problem_with(case, folder):
    folder.mkdir()
    config = case.exchange and made.config(made.hdf5_rows(folder), data_store={"exchange": case.exchange}, threads=1)
    script = [
        Path(__file__).with_name("leaving.py"),
        json.dumps(asdict(case) | {"folder": str(folder), "config": config}),
    ]
    env = {"MPI4PY_RC_THREAD_LEVEL": case.level, "GLOO_SOCKET_IFNAME": "lo"}
    try:
        command = [sys.executable, *["-m", "mpi4py"] * case.runner, *script]
        outcome = launch(command, case.ranks, case.nodes, env, 90, transport=case.transport)
    except AssertionError as error:
        return f"{case}: {error}"
    if case.says:
        prompt = outcome.ended - float((folder / "left").read_text()) < 15
        right = outcome.status != 0 and prompt and re.search(case.says, outcome.err)
    else:
        finished = len(list(folder.glob("finished*"))) == case.ranks - len(case.leavers)
        right = (
            finished
            and "ending the job" not in outcome.err.lower()
            and (outcome.status != 0) == (case.exit == "exit 3")
        )
    return None if right else f"{case}: status {outcome.status}\n{outcome.err}"


CASES = {
    "failing exits": [
        Case("exit 3", (0,), "end", "sleep", rf"rank 0 {UNCLOSED} \(exit status 3\), {NOT_FOLLOWED}", readers=2),
        Case("raise SystemExit", (1,), "start", "poll", rf"rank 1 {UNCLOSED} \(exit status 1\)", level="funneled"),
        Case("exit beside a thread", (2,), "step", "sleep", r"rank 2 exited \(exit status 3\)"),
        Case("logs and exits 1", (3,), "step", "gather", "rank 3 left `with .*disk full", "end", within=True, ranks=4),
        Case("another hook", (1,), "step", "sleep", f"rank 1 left `with .*NaN.*{NOT_FOLLOWED}", within=True, readers=2),
        Case("exit 3", (2,), "after", "gather", "rank 2 exited with status 3, and", within=True, timeout=3),
        Case("exit 3", (1,), "after", "sleep", "rank 1 exited with status 3, and", within=True, runner=True, ranks=2),
    ],
    "the others wait in their own calls": [
        Case("exit 0", (2,), "end", "gather", f"rank 2 {UNCLOSED}, {WAITS}", readers=2),
        Case("exit 0", (0,), "start", "wait", f"rank 0 {UNCLOSED}, {WAITS}", nodes=3),
        Case("logs and exits 0", (2,), "step", "gather", f"rank 2 left .*disk full.*{WAITS}", "after", within=True),
        Case("finalize", (1,), "step", "allreduce", f"rank 1 called MPI.Finalize without .*{WAITS}", readers=2),
        Case("return", (0,), "step", "allreduce", f"rank 0 closed the reader, {WAITS}", within=True, readers=2),
        Case("exit 0", (1,), "step", "poll", f"rank 1 {UNCLOSED}, while rank 0 has stood still", timeout=3),
        Case("exit 0", (1,), "step", "allreduce", "rank 1 .* did not follow within 3 s", level="single", timeout=3),
    ],
    "the others wait in the reader's calls": [
        Case("exit 0", (2,), "after", "open", "rank 2 exited, while rank 0 is in hpcreader.open", within=True),
        Case("raise SystemExit", (0,), "start", "init", "rank 0 exited.* status 1", readers=2, level="funneled"),
        Case("return", (1,), "start", "open", f"rank 1 closed the reader, {WAITS}", within=True),
        Case("exit 0", (1,), "end", "init", "rank 1 exited, while rank 0 is in init_torch", level="single", ranks=2),
    ],
    "real readers": [
        Case("exit 0", (1,), "step", "gloo", f"rank 1 left `with .*{WAITS}", within=True, exchange="auto", ranks=2),
        Case("exit 0", (0,), "step", "backward", f"rank 0 {UNCLOSED}, {WAITS}", exchange="allgather", ranks=2),
        Case("exit 0", (1,), "end", "backward", f"rank 1 {UNCLOSED}, {WAITS}", skips=True, exchange="auto", ranks=2),
        Case("exit 0", (1,), "step", "read on", "rank 1 .* go on reading", "end", exchange="direct", ranks=2),
    ],
    "healthy jobs": [
        Case("exit 0", (1, 2), "step", "work", within=True, readers=2),
        Case("exit 0", (2,), "end", "work for the others"),
        Case("exit 3", (0, 2), "after", "work", within=True),
        Case("exit 0", (1,), "end", "work, close the first", readers=2, ranks=2),
        Case("exit 0", (2,), "end", "work, close the first", readers=2, level="funneled"),
    ],
    "healthy jobs with real readers": [
        Case("exit 0", (1,), "end", "work", others_when="step", exchange="direct", ranks=2),
        Case("finalize", (1,), "end", "work", exchange="allgather", readers=2, ranks=2),
    ],
}
ON_TORCH = [
    replace(case, transport="torch")
    for cases in CASES.values()
    for case in cases
    if case.level == "multiple" and not case.runner
    if case.exit != "finalize" and case.others not in ("poll", "work for the others")
]
FEW = [case for case in ON_TORCH if case.others == "gather" and case.readers == 2]
CASES["under torchrun"] = ON_TORCH if os.environ.get("HPCREADER_ALL_ON_TORCH") else FEW


@pytest.mark.parametrize("kind", CASES)
def test_leaving(kind, tmp_path):
    folders = [tmp_path / str(number) for number in range(len(CASES[kind]))]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        problems = list(filter(None, pool.map(problem_with, CASES[kind], folders)))
    assert not problems, "\n\n".join(problems)
