"""Compiled code starts without Numba once it is cached, and works where nothing can be cached."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from hpcreader.kernels import machine_code

SCRIPT = """
import sys, numpy as np
from hpcreader.core.buffers import BufferPool
from hpcreader.core.columns import Views
from hpcreader.core.fields import Field
from hpcreader.kernels.buffer import made
from hpcreader.kernels.plan import ColumnPlan
rows = np.arange(12).reshape(4, 3)
assert (made(ColumnPlan(Views.of(rows, np.array([2, 0]))), Field(rows.dtype, (3,)), BufferPool()) == rows[[2, 0]]).all()
print("numba" in sys.modules)
"""


def compiles(*caches):
    """Whether each of some processes that start together had to."""
    environments = [os.environ | {"XDG_CACHE_HOME": str(cache)} for cache in caches]
    processes = [
        subprocess.Popen([sys.executable, "-c", SCRIPT], env=env, stdout=subprocess.PIPE) for env in environments
    ]
    return [{b"True\n": True, b"False\n": False}[process.communicate(timeout=120)[0]] for process in processes]


def test_the_cache_survives_a_race_and_damage_and_can_be_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert all(compiles(tmp_path, tmp_path, tmp_path / "file"))
    assert compiles(tmp_path) == [False]
    cached = sorted((tmp_path / "hpcreader").iterdir())
    assert [path.name.partition("_")[0] for path in cached] == ["gather", "run"]
    cached[0].write_bytes(cached[0].read_bytes()[:100])
    assert compiles(tmp_path) + compiles(tmp_path) == [True, False]


def test_commands_that_need_no_kernel_load_no_compiler():
    script = """
import sys
from hpcreader.cli import main
for command in ["order", "--epoch=0"], ["check"]:
    assert main([*command, "sample_lists/example.yaml"]) == 0
assert not {"numba", "llvmlite", "triton"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True, capture_output=True)


@pytest.mark.parametrize(
    "kernel", [("read",), ("standardize", "float32"), ("warp", "uint8", True), ("recolour", "uint8")]
)
def test_kernels_need_nothing_of_numba_and_so_are_cached(kernel):
    assert machine_code.kernel_address(kernel) and not machine_code._unsaved
