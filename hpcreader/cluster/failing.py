"""Ending the whole job when one rank cannot go on."""

import faulthandler
import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import TracebackType
from typing import NoReturn

from hpcreader.core.errors import ReaderError
from hpcreader.core.log import log


def end_job() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1:
        time.sleep(0.1)  # lets the launcher forward the message
        faulthandler.dump_traceback_later(5, exit=True, file=2)  # Abort can itself hang
        mpi.COMM_WORLD.Abort(1)
    os._exit(1)


@contextmanager
def end_job_on_error() -> Iterator[None]:
    """Around work that peers wait for, and whose failure no caller would see."""
    try:
        yield
    except BaseException as error:
        log.error("%s\nEnding the job.", error if isinstance(error, ReaderError) else traceback.format_exc())
        end_job()


def report(error: ReaderError) -> None:
    """Print an error once for the job."""
    if not error.agreed_rank:
        log.error("%s", error)


@cache
def end_job_on_uncaught_exception() -> None:
    """Otherwise the failed rank waits in MPI_Finalize for peers that are waiting for it."""
    from mpi4py import MPI

    usual_hook, process, rank = sys.excepthook, os.getpid(), MPI.COMM_WORLD.rank

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if os.getpid() != process:
            return usual_hook(kind, error, trace)
        try:
            if isinstance(error, ReaderError) and error.agreed_rank is not None:
                report(error)
                time.sleep(2 if error.agreed_rank else 0)  # rank 0 speaks first
            else:
                usual_hook(kind, error, trace)
                log.error("rank %d failed with %s: ending the job", rank, kind.__name__)
        finally:
            end_job()

    sys.excepthook = hook
