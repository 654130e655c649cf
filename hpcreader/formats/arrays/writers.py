"""Finds out whether another process is writing a file, whose unwritten parts would read as zeros."""

import fcntl
import glob
import os
import signal
import stat
import time
from contextlib import suppress

from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.data_file import DataFile

SETTLED = 24 * 3600  # seconds after its last change, from which a file is taken to be finished

#: NFS refuses leases on files that nobody is writing.
_devices_without_leases: set[int] = set()


def check_not_locked(file: DataFile) -> None:
    """Raise if the file is locked for writing, which most file systems show on every node."""
    descriptor = file.descriptor()
    try:
        fcntl.flock(descriptor.number, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(descriptor.number, fcntl.LOCK_UN)
    except BlockingIOError:
        raise _being_written(file, "the program that has locked it") from None
    except OSError:
        pass  # this file system has no locks


def check_no_local_writer(file: DataFile) -> None:
    """Raise if another process on this node has the file open for writing, unless this process has too."""
    if time.time() - file.stamp.modified / 1e9 > SETTLED or file.device in _devices_without_leases:
        return
    if _is_lease_refused(file):
        writers = _processes_writing(os.path.realpath(file.path))
        if not writers:
            _devices_without_leases.add(file.device)
        elif os.getpid() not in writers:
            raise _being_written(file, f"process {min(writers)}")


def _is_lease_refused(file: DataFile) -> bool:
    """Linux refuses a read lease on a file that is open for writing. Asking is far quicker than searching /proc."""
    descriptor = file.descriptor()
    try:
        fcntl.fcntl(descriptor.number, fcntl.F_SETSIG, signal.SIGURG)  # a writer would send SIGIO, which kills
        fcntl.fcntl(descriptor.number, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor.number, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _processes_writing(path: str) -> set[int]:
    found = set()
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            if os.readlink(link) == path and os.lstat(link).st_mode & stat.S_IWUSR:
                found.add(int(link.split("/")[2]))
    return found


def _being_written(file: DataFile, writer: str) -> DataError:
    return DataError(f"{file.path} is still being written by {writer}: start the job once the file is closed")
