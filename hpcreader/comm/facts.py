"""What the MPI library that this process loaded says of itself."""

import psutil

from hpcreader.comm.launch import library

THREAD_LEVELS = ("SINGLE", "FUNNELED", "SERIALIZED", "MULTIPLE")


def mpi_facts() -> dict[str, str]:
    """Call it after `join`. With no library, raises ImportError or RuntimeError with what was tried."""
    from mpi4py import MPI

    files = (mapped.path for mapped in psutil.Process().memory_maps())
    return {
        "MPI library": library(),
        "MPI file": min((path for path in files if "/libmpi" in path), key=len, default="unknown"),
        "thread level": next(name for name in THREAD_LEVELS if getattr(MPI, f"THREAD_{name}") == MPI.Query_thread()),
    }
