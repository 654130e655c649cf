"""What the MPI library that this process loaded says of itself."""

import psutil
from mpi4py import MPI

THREAD_LEVELS = ("SINGLE", "FUNNELED", "SERIALIZED", "MULTIPLE")


def library() -> str:
    return " ".join(MPI.Get_library_version().strip("\0").splitlines()[0].split(",")[0].split())


def mpi_facts() -> dict[str, str]:
    """Call it after `join`."""
    files = (mapped.path for mapped in psutil.Process().memory_maps())
    return {
        "MPI library": library(),
        "MPI file": min((path for path in files if "/libmpi" in path), key=len, default="unknown"),
        "thread level": next(name for name in THREAD_LEVELS if getattr(MPI, f"THREAD_{name}") == MPI.Query_thread()),
    }
