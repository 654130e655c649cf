"""The status with which this process is exiting, which Python does not tell its exit handlers."""

import sys
import threading
from functools import cache, wraps
from typing import NoReturn

from hpcreader.comm.patching import replace_attribute

_status = 0


def exit_status() -> int:
    """It is 0 until the script has ended."""
    # An exception under an excepthook that is not ours leaves only this trace.
    return _status or int(hasattr(sys, "last_value") and not threading.main_thread().is_alive())


@cache
def note_exit_status() -> None:
    """However a SystemExit was raised, the interpreter reads its `code` from outside any frame if nothing caught it."""
    usual = vars(SystemExit)["code"]

    def code(error: SystemExit) -> object:
        global _status
        value = usual.__get__(error)
        if sys._getframe().f_back is None:
            _status = 0 if value is None else value % 256 if isinstance(value, int) else 1
        return value

    replace_attribute(SystemExit, "code", property(code, usual.__set__, usual.__delete__, usual.__doc__))
    if sys.version_info < (3, 12):  # whose own `exit` makes no exception object unless a handler needs one

        @wraps(sys.exit)
        def exit(*status: object) -> NoReturn:
            raise SystemExit(*status)

        sys.exit = exit
