"""Python runs this in every process that a test starts, since conftest.py puts this folder on its path.

The garbage collector takes two fifths of the time to import torch and to exit, and the tests start hundreds of ranks.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)  # the last handler to run
