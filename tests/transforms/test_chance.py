"""`p` on any transform, and Gaussian blur."""

import numpy as np
import pytest
import torch
from torchvision.transforms.v2.functional import gaussian_blur
from transform_tools import fields_of, pipeline, run, run_many

from hpcreader import ConfigError, ReaderError
from hpcreader.transforms.table import TRANSFORMS, transform_class

SIZE, ZOOM = {"height": 9, "width": 11}, {"height": 14, "width": 14, "crop_height": 9, "crop_width": 11}
ARGUMENTS = {
    "adjust_brightness": {"factor": 1.5},
    "adjust_contrast": {"factor": 0.5},
    "adjust_saturation": {"factor": 2},
    "bgr": {},
    "center_crop": {"height": 9, "width": 40},
    "color_jitter": {"min_hue_factor": 0.1, "max_hue_factor": 0.3, "min_contrast_factor": 0, "max_contrast_factor": 2},
    "colorize": {},
    "cutout": {"length": 5},
    "gaussian_blur": {"kernel_size": 3, "sigma_min": 1},
    "grayscale": {"keep_channels": True},
    "normalize": {"means": 3, "stddevs": 2, "max_value": 1},
    "pad": {"pad": 2},
    "random_affine": {"rotate_min": 10, "rotate_max": 30, "interpolation": "bilinear"},
    "random_crop": SIZE,
    "random_resized_crop": SIZE,
    "random_resized_crop_with_fixed_aspect_ratio": ZOOM,
    "resize": SIZE,
    "resized_center_crop": ZOOM,
    "sample_normalize": {},
    "scale": {"scale": 2},
    "ssd_crop": {},
    "subtract_mean": {"means": 100},
}
ON_FLOATS = {"normalize", "sample_normalize", "scale", "subtract_mean"}
AROUND = {
    "alone": ([], []),
    "between others": ([("resize", {"height": 20, "width": 18})], [("pad", {"pad": 1}), ("resize", SIZE)]),
}


def test_the_other_transforms_have_a_p_of_their_own():
    assert all("p" in transform_class(name).model_fields for name in TRANSFORMS.keys() - ARGUMENTS.keys() - {"call"})


@pytest.mark.parametrize("around", AROUND)
@pytest.mark.parametrize("name", ARGUMENTS)
def test_one_more_draw_says_which_samples_get_it(name, around):
    rng, (earlier, later) = np.random.default_rng(0), AROUND[around]
    shape, dtype = (1 if name == "colorize" else 3, 16, 21), np.float32 if name in ON_FLOATS else np.uint8
    samples = [
        {
            "data": rng.integers(0, 256, shape).astype(dtype),
            "boxes": np.float32([[0, 0, 3, 2], [4, 5, 15, 12], [9, 2, 20, 9]][: k % 4]).reshape(-1, 4),
            "difficult": np.arange(k % 4),
        }
        for k in range(12)
    ]
    line = pipeline(*earlier, (name, ARGUMENTS[name] | {"p": 0.5}), *later)
    [draws] = [rng.random((len(samples), count)) for count in line.draw_counts]
    draws[:, -1] = [0.2, 0.7, 0.5] * 4
    made = run_many(line.bind(fields_of(samples[0])), samples, [draws])
    for sample, ours, (*own, whether) in zip(samples, made, draws, strict=True):
        step = [(name, ARGUMENTS[name])] * bool(whether < 0.5)
        np.testing.assert_equal(ours, run(sample, *earlier, *step, *later, draws=[own] if own and step else None))


def test_a_grey_sample_keeps_its_channels(photo):
    grey = run(photo, ("grayscale", {"p": 0.5}), draws=[[0.1]])
    np.testing.assert_array_equal(grey, run(photo, "grayscale").repeat(3, axis=0))


@pytest.mark.parametrize(
    ("step", "words"),
    [(("scale", {"scale": 2, "p": 0.5}), "float32 .* in some samples and uint8"), (("bgr", {"p": 2}), "p is 2")],
)
def test_a_p_that_cannot_work_is_explained(photo, step, words):
    with pytest.raises(ConfigError, match=words):
        run(photo, step)


@pytest.mark.parametrize(("dtype", "most"), [("uint8", 1), ("uint16", 1), ("float32", 1e-3), ("float64", 1e-3)])
@pytest.mark.parametrize(("size", "draw"), [(1, 0.5), (5, 0.0), (23, 0.9)])
def test_blur_is_torchvisions(photo, dtype, most, size, draw):
    pixels = photo[:, :12, :41].astype(dtype)
    for array in pixels, np.stack([pixels, pixels[::-1]], axis=1):
        ours = run(array, ("gaussian_blur", {"kernel_size": size}), draws=[[draw]])
        theirs = gaussian_blur(torch.from_numpy(array.astype(np.float64)), size, 0.1 + 1.9 * draw)
        assert ours.dtype == dtype and np.abs(ours - theirs.numpy()).max() <= most


@pytest.mark.parametrize(("size", "words"), [(4, "should be odd"), (25, "too few for a kernel of 25")])
def test_a_kernel_that_does_not_fit_is_explained(photo, size, words):
    with pytest.raises(ReaderError, match=words):
        run(photo[:, :12], ("gaussian_blur", {"kernel_size": size}))
