"""Ending the whole job when one rank cannot go on."""

import faulthandler
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import TracebackType
from typing import Any, NoReturn

from hpcreader.core.errors import ReaderError
from hpcreader.core.log import log

FIRST_RANKS_TURN = 5.0  # seconds for rank 0 to print an error that all have, and end the job
TIME_TO_PRINT = 3.0  # seconds

_rank_without_mpi: int | None = None
_reporter: int | None = None  # the thread that is printing an uncaught exception, and will end the job itself


def note_rank_without_mpi(rank: int) -> None:
    """Such a rank ends the job just by exiting, since the others notice that its connections have closed."""
    global _rank_without_mpi
    _rank_without_mpi = rank


def world_rank() -> int | None:
    """Return this rank's number in the whole job, or None unless it has joined others."""
    return world.rank if (world := _mpi_world()) else _rank_without_mpi


def _mpi_world() -> Any:
    mpi = sys.modules.get("mpi4py.MPI")
    several = mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1
    return mpi.COMM_WORLD if mpi and several else None


def agreed(error: BaseException) -> bool:
    """Whether every rank is raising it."""
    return isinstance(error, ReaderError) and error.agreed_rank is not None


def aborts_at_exit() -> bool:
    """Whether the script runs under `python -m mpi4py`, which is a request that a failing exit end the job."""
    main = getattr(sys.modules.get("__main__"), "__spec__", None)
    return "mpi4py.run" in sys.modules or getattr(main, "name", None) == "mpi4py.run"


def end_job() -> NoReturn:
    try:
        faulthandler.dump_traceback_later(5, exit=True, file=2)  # a flush, or Abort itself, can hang
        if _reporter not in (None, threading.get_ident()):
            time.sleep(TIME_TO_PRINT)  # torch's hook holds back all that any thread prints meanwhile
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        if world := _mpi_world():
            time.sleep(0.1)  # lets the launcher forward the message
            world.Abort(1)
    finally:
        os._exit(1)


def end_job_for(error: BaseException) -> NoReturn:
    try:
        cause = error if isinstance(error, ReaderError) else "".join(traceback.format_exception(error)).rstrip()
        log.error("%s\nRank %d is ending the job.", cause, world_rank() or 0)
    finally:
        end_job()


@contextmanager
def end_job_on_error() -> Iterator[None]:
    """Put this around work that peers wait for, and whose failure no caller would see."""
    try:
        yield
    except BaseException as error:
        end_job_for(error)


@cache
def end_job_on_uncaught_exception() -> None:
    """Without this, a failed rank waits in MPI_Finalize for peers that are waiting for it."""
    usual_hook, process, rank, stderr = sys.excepthook, os.getpid(), world_rank(), sys.stderr

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        global _reporter
        if os.getpid() != process:
            return usual_hook(kind, error, trace)
        try:
            # torch.distributed wraps this hook, and holds back what it prints until it returns.
            sys.stderr = sys.__stderr__ if stderr.closed else stderr
            if isinstance(error, ReaderError) and agreed(error):
                time.sleep(FIRST_RANKS_TURN if error.agreed_rank else 0)
                log.error("%s", error)
            else:
                _reporter = threading.get_ident()
                usual_hook(kind, error, trace)
                log.error("rank %d failed with %s: ending the job", rank, kind.__name__)
        finally:
            end_job()

    sys.excepthook = hook
