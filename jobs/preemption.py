"""Stopping on a signal, with all ranks at the same step."""

import signal
from pathlib import Path

import torch
import torch.distributed as distributed


class Preemption:
    """A signal reaches ranks at different times, or only some of them. So it sets a flag, on which they then agree."""

    def __init__(self, folder: Path) -> None:
        self._marker = folder / "interrupted"  # tells the job script to queue the job again
        self._signalled = False
        self._group = None
        folder.mkdir(parents=True, exist_ok=True)
        for number in (signal.SIGUSR1, signal.SIGTERM):
            signal.signal(number, self._note)

    def agreed(self) -> bool:
        """Collective. It runs on the CPU, so it does not wait for the GPU's queue."""
        self._group = self._group or distributed.new_group(backend="gloo")
        signalled = torch.tensor(int(self._signalled))
        distributed.all_reduce(signalled, group=self._group)
        return bool(signalled)

    def record(self, interrupted: bool) -> None:
        if distributed.get_rank() == 0:
            self._marker.touch() if interrupted else self._marker.unlink(missing_ok=True)

    def _note(self, *_: object) -> None:
        self._signalled = True
