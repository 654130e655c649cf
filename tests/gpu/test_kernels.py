"""The GPU's kernels give the CPU's bits, and compile for GPUs that are not here."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from kernel_tools import by_pillow, moved, on_cpu, random_coefficients, random_column, random_moves

from hpcreader.comm import Cluster
from hpcreader.core.columns import Ragged
from hpcreader.core.fields import Field
from hpcreader.feed import cuda
from hpcreader.feed.delivery import cut
from hpcreader.kernels.buffer import Part, as_plan

pytest.importorskip("triton")


@pytest.fixture
def on_gpu(kernels, monkeypatch):
    """Gives a column in registered memory, and a function that carries out a plan over it."""
    from hpcreader.feed import in_place
    from hpcreader.kernels.gpu import applier

    monkeypatch.setattr(applier, "SMALL", 200)
    monkeypatch.setattr(applier, "WORDS_AT_ONCE", 512)
    device, memory = torch.device("cuda", 0), Cluster().node_array((2**22,), np.uint8)
    cuda.register(memory, device)

    def registered(column):
        values = column.values if isinstance(column, Ragged) else column
        held = np.ndarray(values.shape, values.dtype, memory, 3 * values.itemsize)
        held[...] = values
        return Ragged(held, column.offsets, column.shapes) if isinstance(column, Ragged) else held

    def make(plan, coefficients=None):
        fields = {"x": Field(plan.dtype, (None,) * len(plan.shape))}
        pipeline = SimpleNamespace(fields=fields, coefficients={"x": coefficients} if coefficients else {})
        delivery = in_place.InPlaceDelivery(pipeline, None, device, [plan.source.memory])
        buffer = delivery.buffer(len(plan))
        buffer.add(Part(None, {"x": plan}))
        assert buffer.for_gpu or not plan.passes
        buffer.for_gpu, buffer._waiting = [("x", None, plan)], []
        return [each.cpu().numpy() for each in cut(delivery.hand_over(delivery.finish(buffer)), 0, len(plan))["x"]]

    yield SimpleNamespace(registered=registered, make=make)
    cuda.unregister(memory, device)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
def test_crops_pads_flips_and_coefficients(on_gpu, dtype):
    for seed in range(10):
        rng = np.random.default_rng([seed, len(dtype)])
        plan, arrays = random_moves(rng, on_gpu.registered(random_column(rng, dtype, 1 + seed % 5, 2, longest=20)))
        if seed % 2:
            coefficients = random_coefficients(rng, arrays[0])
            np.testing.assert_equal(on_gpu.make(plan, coefficients), on_cpu(plan, coefficients))
        else:
            np.testing.assert_equal(on_gpu.make(plan), arrays)


@pytest.mark.parametrize(
    ("dtype", "method", "count"),
    [
        ("uint8", "antialiased", 8),
        ("uint8", "bilinear", 4),
        ("int64", "nearest", 3),
        ("float32", "antialiased", 2),
        ("float64", "bilinear", 2),
    ],
)
def test_resizes(on_gpu, dtype, method, count):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        plan, arrays = random_moves(rng, on_gpu.registered(random_column(rng, dtype, 2 + seed % 3, 2)))
        sizes = rng.integers(8, 40, (len(arrays), 2))
        plan, arrays = (
            plan.resized(sizes.T, method),
            [by_pillow(np.float32(a), size) for a, size in zip(arrays, sizes.tolist(), strict=True)],
        )
        plan, arrays = moved(rng, plan, arrays)
        ours = on_gpu.make(plan)
        np.testing.assert_equal(ours, on_cpu(plan))
        if method == "antialiased":
            assert max(np.abs(one - other).max() for one, other in zip(ours, arrays, strict=True)) < 0.6


def test_small_crops_of_large_arrays_take_little_of_the_gpus_memory(on_gpu, monkeypatch):
    from hpcreader.kernels.gpu import applier

    sizes, usual = [], applier.GpuApplier._empty
    monkeypatch.setattr(applier, "WORKING_BYTES", 8000)
    monkeypatch.setattr(applier.GpuApplier, "_empty", lambda self, size: sizes.append(size) or usual(self, size))
    column = on_gpu.registered(np.random.default_rng(0).integers(0, 256, (7, 1, 70, 70), np.uint8))
    plan = as_plan(column).crop((np.arange(7), 3), (60, 60 - np.arange(7))).resized((32, 32))
    np.testing.assert_equal(on_gpu.make(plan), on_cpu(plan))
    assert max(sizes) < 2 * 8000 < sum(sizes)


COMPILE = """
import sys, triton, triton.language as tl
from triton.backends.compiler import GPUTarget
from hpcreader.kernels.gpu import triton_kernels as kernels

tile = {"ROWS": 32, "COLUMNS": 32}
for target in GPUTarget("cuda", 80, 32), GPUTarget("cuda", 90, 32), GPUTarget("hip", "gfx90a", 64):
    for kernel, constants in [
        (kernels.gather, {"WORD": tl.uint64, "BLOCK": 8192}),
        (kernels.stage, {"BLOCK": 8192}),
        (kernels.place, {"OLD": tl.uint8, "NEW": tl.float32, "WORKING": tl.float32} | tile),
        (kernels.place, {"OLD": tl.uint16, "NEW": tl.uint16, "WORKING": None} | tile),
        (kernels.resize, {"METHOD": "blend", "KIND": tl.uint8, "ANTIALIAS": True} | tile),
        (kernels.resize, {"METHOD": "blend", "KIND": tl.float32, "ANTIALIAS": False} | tile),
        (kernels.resize, {"METHOD": "bilinear", "KIND": tl.uint8, "ANTIALIAS": False} | tile),
        (kernels.resize, {"METHOD": "nearest", "KIND": tl.uint64, "ANTIALIAS": False} | tile),
    ]:
        signature = {each.name: "constexpr" if each.is_constexpr else each.annotation_type for each in kernel.params}
        options = {"num_warps": 16 if "BLOCK" in constants else 4, "enable_fp_fusion": False}
        code = triton.compile(triton.compiler.ASTSource(kernel, signature, constants), target, options).asm
        assert code["cubin" if target.backend == "cuda" else "hsaco"] and "fma.rn.f32" not in code.get("ptx", "")
"""


def test_they_compile_for_nvidia_and_amd():
    pytest.importorskip("triton", "3.3")  # which describes a kernel to the compiler in this way
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    subprocess.run([sys.executable, "-c", COMPILE], env=environment, check=True, timeout=280)
