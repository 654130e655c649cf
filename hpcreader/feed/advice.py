"""Saying, once, when the reader is what a training loop is waiting for."""

import os
import time

from hpcreader.core.log import log
from hpcreader.core.meter import Meter

JUDGE_AFTER = 10.0  # seconds of reading
WAITING_SHARE = 0.25

MORE_CPUS = "give each rank more CPUs (srun --cpus-per-task, or mpirun --bind-to none)"
REMEDIES = {
    "read": "raise max_mem, use more nodes or set spill_dir, so that files are not read again",
    "spill": "raise max_mem or use more nodes, so that the data is all in memory",
    "decode": f"raise max_mem or use more nodes, so that the data is held decoded, or {MORE_CPUS}",
    "exchange": 'the network or a slower rank sets the pace; "copies: node" needs no exchange, if the data fits a node',
    "upload": "the copy to the GPU sets the pace; keep the data in a narrow type until it is there",
}


class Advisor:
    def __init__(self, role: str, meter: Meter, threads: int, speaks: bool) -> None:
        self._role, self._meter, self._threads, self.silent = role, meter, threads, not speaks
        self._reading = 0.0
        self.begin_pass()

    def begin_pass(self) -> None:
        self._last = time.perf_counter()

    def consider(self) -> None:
        now = time.perf_counter()
        self._reading, self._last = self._reading + now - self._last, now
        if self.silent or self._reading < JUDGE_AFTER:
            return
        seconds = dict(self._meter.seconds)
        share = seconds.pop("wait") / self._reading
        if share > WAITING_SHARE:
            self.silent = True
            stage = max(seconds, key=seconds.__getitem__)
            cpus = len(os.sched_getaffinity(0))
            more = f'raise "threads", or {MORE_CPUS}' if self._threads < cpus else MORE_CPUS
            log.warning(
                f'the reader is the bottleneck: "{self._role}" kept the loop waiting {share:.0%} of the time, and its '
                f'slowest stage is "{stage}". This rank may use {cpus} of the node\'s '
                f"{os.cpu_count()} CPUs, with threads: {self._threads}. What would help: "
                f"{REMEDIES.get(stage, more)}"
            )
