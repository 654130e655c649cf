"""The CPU's kernels, against NumPy, Pillow and OpenCV."""

from contextlib import closing

import cv2
import numpy as np
import pytest
from kernel_tools import by_pillow, moved, on_cpu, random_coefficients, random_column, random_moves

from hpcreader.core.columns import Views
from hpcreader.core.workers import Workers
from hpcreader.kernels import cpu
from hpcreader.kernels.plan import ColumnPlan


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64"])
def test_crops_pads_and_flips_are_exact(dtype):
    for seed in range(300):
        rng = np.random.default_rng(seed)
        plan, arrays = random_moves(rng, random_column(rng, dtype, seed % 7))
        np.testing.assert_equal(on_cpu(plan), arrays)


@pytest.mark.parametrize("dtype", ["uint8", "bool", "float16", "float32", "int64"])
def test_the_scale_and_the_bias_round_as_numpys(dtype):
    working = np.float64 if dtype == "int64" else np.float32
    for seed in range(100):
        rng = np.random.default_rng(seed)
        plan, arrays = random_moves(rng, random_column(rng, dtype, seed % 6, count=1))
        scale, bias = random_coefficients(rng, arrays[0])
        bias = rng.random(arrays[0].shape) if seed % 2 else bias
        expected = np.float32(arrays[0].astype(working) * scale.astype(working) + bias.astype(working))
        assert on_cpu(plan, (scale, bias))[0].tobytes() == expected.tobytes()


@pytest.mark.parametrize(("dtype", "within"), [("uint8", 1), ("float32", 1e-3)])
def test_resizes_agree_with_pillow_whatever_comes_before_and_after(dtype, within):
    for seed in range(150):
        rng = np.random.default_rng(seed)
        plan, arrays = random_moves(rng, random_column(rng, dtype, 2 + seed % 4, longest=70))
        sizes = rng.integers(1, 70, (len(arrays), 2))
        plan, arrays = plan.resized(sizes.T), list(map(by_pillow, arrays, sizes.tolist()))
        for _ in range(seed % 3):
            plan, arrays = moved(rng, plan, arrays)
        for ours, theirs in zip(on_cpu(plan), arrays, strict=True):
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=0, atol=within, strict=True)


@pytest.mark.parametrize(("old", "new"), [((3000, 9), (2, 300)), ((5, 9000), (70, 3)), ((1, 1), (50, 50))])
def test_extreme_ratios_stay_within_a_level(old, new):
    image = np.random.default_rng(0).integers(0, 2, (1, *old), np.uint8) * 255
    (ours,) = on_cpu(ColumnPlan(Views.of(image)).resized(new))
    assert np.abs(ours.astype(int) - by_pillow(image[0], new)).max() <= 1


def test_the_bilinear_resize_is_opencvs_to_the_bit():
    rng = np.random.default_rng(0)
    for old, new in rng.integers(2, 300, (60, 2, 2)).tolist():
        image = rng.integers(0, 256, (*old, 3), np.uint8)
        (ours,) = on_cpu(ColumnPlan(Views.of_arrays([image.transpose(2, 0, 1)])).resized(new, "bilinear"))
        np.testing.assert_array_equal(ours.transpose(1, 2, 0), cv2.resize(image, new[::-1]))


def test_threads_share_the_samples_and_change_nothing(monkeypatch):
    monkeypatch.setattr(cpu, "THREAD_WORTH", 1)
    rng = np.random.default_rng(0)
    plan = random_moves(rng, random_column(rng, "uint8", 3, count=500))[0].resized((17, 33))
    with closing(Workers(5, "test")) as workers:
        np.testing.assert_equal(on_cpu(plan, workers=workers), on_cpu(plan))
