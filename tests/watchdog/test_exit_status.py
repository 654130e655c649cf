"""An exit handler learns the status that the process really ends with."""

import subprocess
import sys

import pytest

START = """
import atexit, importlib.util, sys, threading, types
sys.modules["hpcreader.comm"] = package = types.ModuleType("comm")  # its own imports take most of a run's time
package.__path__ = importlib.util.find_spec("hpcreader").submodule_search_locations[0] + "/comm",
from hpcreader.watchdog.exit_status import exit_status, note_exit_status
note_exit_status()
atexit.register(lambda: print(exit_status()))
"""


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("pass", 0),
        ("sys.exit()", 0),
        ("sys.exit(0)", 0),
        ("sys.exit(3)", 3),
        ("sys.exit(-1)", 255),
        ("sys.exit('no folder')", 1),
        ("exit(4)", 4),
        ("raise SystemExit(5)", 5),
        ("raise type('Stop', (SystemExit,), {})(6)", 6),
        ("raise ValueError", 1),
        ("try: sys.exit(3)\nexcept SystemExit as error: assert error.code == 3", 0),
        ("try: sys.exit(3)\nexcept SystemExit as error: error.code = 7; raise", 7),
        ("threading.Thread(target=sys.exit, args=(3,)).start()", 0),
    ],
)
def test_the_status_is_known(ending, status):
    ended = subprocess.run([sys.executable, "-c", START + ending], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stdout) == (status, f"{status}\n"), ended.stderr
