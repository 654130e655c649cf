"""Pixels against torchvision, and against OpenCV for the options that keep Caffe's and LBANN's meaning."""

import cv2
import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision.transforms import InterpolationMode, RandomResizedCrop
from torchvision.transforms.v2 import functional as tv
from transform_tools import run

from hpcreader.transforms.geometry.random_resized_crop import RandomResizedCrop as OurCrop

IMAGENET = {"means": [0.485, 0.456, 0.406], "stddevs": [0.229, 0.224, 0.225]}


def size(height, width):
    return {"height": height, "width": width}


def near(ours, theirs, within):
    np.testing.assert_allclose(ours.astype(float), np.asarray(theirs).astype(float), rtol=0, atol=within, strict=True)


@pytest.mark.parametrize(
    ("step", "theirs", "within"),
    [
        (("resize", size(64, 50)), lambda x: tv.resize(x, [64, 50]), 1),
        (("resize", size(300, 90)), lambda x: tv.resize(x, [300, 90]), 1),
        (("resize", size(2, 3)), lambda x: tv.resize(x, [2, 3]), 1),
        (("resize", {"size": 77}), lambda x: tv.resize(x, [77]), 1),
        (("center_crop", size(100, 99)), lambda x: tv.center_crop(x, [100, 99]), 0),
        (("center_crop", size(102, 97)), lambda x: tv.center_crop(x, [102, 97]), 0),
        (("center_crop", size(150, 97)), lambda x: tv.center_crop(x, [150, 97]), 0),
        (
            ("resized_center_crop", size(64, 64) | {"crop_height": 56, "crop_width": 51}),
            lambda x: tv.center_crop(tv.resize(x, [64]), [56, 51]),
            1,
        ),
        (("horizontal_flip", {"p": 1}), tv.horizontal_flip, 0),
        (("vertical_flip", {"p": 1}), tv.vertical_flip, 0),
        (("horizontal_flip", {"p": 0}), lambda x: x, 0),
        (("pad", {"pad": 3}), lambda x: tv.pad(x, [3]), 0),
        ("grayscale", tv.rgb_to_grayscale, 1),
        ("bgr", lambda x: x.flip(0), 0),
        (("adjust_brightness", {"factor": 1.4}), lambda x: tv.adjust_brightness(x, 1.4), 1),
        (("adjust_contrast", {"factor": 0.6}), lambda x: tv.adjust_contrast(x, 0.6), 1),
        (("adjust_saturation", {"factor": 1.7}), lambda x: tv.adjust_saturation(x, 1.7), 1),
        (("color_jitter", {"min_hue_factor": -0.2, "max_hue_factor": -0.2}), lambda x: tv.adjust_hue(x, -0.2), 1),
    ],
)
@pytest.mark.parametrize("floats", [False, True])
def test_agrees_with_torchvision(photo, step, theirs, within, floats):
    image = torch.tensor(photo.copy())
    if floats:
        near(run(photo, ("scale", {"scale": 1 / 255}), step), theirs(image / 255), 2e-4)
    else:
        near(run(photo, step), theirs(image), within)


def test_normalize_agrees_with_torchvision(photo):
    theirs = tv.normalize(torch.tensor(photo.copy()) / 255, IMAGENET["means"], IMAGENET["stddevs"])
    near(run(photo, ("normalize", IMAGENET)), theirs, 1e-6)
    near(run(photo, ("scale", {"scale": 1 / 255}), ("normalize", IMAGENET)), theirs, 1e-6)
    near(run(photo, ("normalize", IMAGENET), ("vertical_flip", {"p": 1})), theirs.flip(1), 1e-6)


def test_jitter_order_follows_its_keys(photo):
    ranges = {
        f"{end}_{name}_factor": value for name in ("brightness", "contrast") for end, value in (("min", 1), ("max", 2))
    }
    brighter, harder = ("adjust_brightness", {"factor": 1.5}), ("adjust_contrast", {"factor": 1.75})
    for keys, steps in (([0.1, 0.2], (brighter, harder)), ([0.2, 0.1], (harder, brighter))):
        near(run(photo, ("color_jitter", ranges), draws=[[0.5, 0.75, 0, 0, *keys, 0, 0]]), run(photo, *steps), 0)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_affine_agrees_with_torchvision(photo, interpolation):
    args = {"rotate_max": 40, "translate_w": 0.1, "translate_h": 0.1, "scale_min": 1, "scale_max": 2, "shear_max": 20}
    ours = run(photo, ("random_affine", args | {"interpolation": interpolation}), draws=[[0.5, 0.75, 0.25, 0.1, 0.5]])
    theirs = tv.affine(torch.tensor(photo.copy()), 20, [10, -7], 1.1, [10, 0], InterpolationMode(interpolation))
    assert (np.abs(ours.astype(int) - theirs.numpy()) > 1).mean() < 0.01


@pytest.mark.parametrize("shape", [(375, 500), (40, 600)])
def test_crops_are_distributed_as_torchvisions(shape):
    torch.manual_seed(0)
    crop, image = OurCrop(height=1, width=1), torch.empty(1, *shape)
    ours = np.reshape(crop.place(*shape, np.random.default_rng(0).random((3000, crop.draws)).T), (4, -1)).T
    theirs = np.array([RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(3000)])
    assert ks_2samp(ours, theirs, method="asymp").pvalue.min() > 0.001


def test_the_meaning_of_draws_is_pinned(photo):
    image = torch.tensor(photo.copy())
    draws = [0.5, 0.25, *[0.99, 0.0, 0.0], *[0.25, 0.5, 0.0] * 9]  # the first try is too tall
    ours = run(photo, ("random_resized_crop", size(32, 48)), draws=[draws])
    near(ours, tv.resized_crop(image, 24, 27, 93, 93, [32, 48]), 1)
    near(run(photo, ("random_crop", size(42, 101)), draws=[[0.999, 0.25]]), photo[:, 99:, 25:126], 0)


def by_opencv(image, height, width):
    return cv2.resize(image.transpose(1, 2, 0), (width, height)).transpose(2, 0, 1)


def test_lbann_and_caffe_meanings(photo):
    old = {"antialias": False}
    near(run(photo, ("resize", size(50, 60) | old)), by_opencv(photo, 50, 60), 0)
    near(run(photo, ("center_crop", size(138, 199) | {"rounding": "down"})), photo[:, 1:139, :199], 0)
    near(run(photo, ("center_crop", size(138, 199) | {"rounding": "up"})), photo[:, 2:140, 1:], 0)

    zoomed = size(64, 64) | {"crop_height": 56, "crop_width": 56} | old  # a window of floor(56 * 141 / 64) = 123
    centred = run(photo, ("resized_center_crop", zoomed | {"crop_first": True, "rounding": "up"}))
    near(centred, by_opencv(photo[:, 9:132, 39:162], 56, 56), 0)
    placed = run(photo, ("random_resized_crop_with_fixed_aspect_ratio", zoomed), draws=[[0.999, 0]])
    near(placed, by_opencv(photo[:, 18:, 29:152], 56, 56), 0)

    lbann = ("random_resized_crop", size(20, 20) | old | {"distribution": "lbann"})
    near(run(photo, lbann, draws=[[0, 0, *[0, 0, 0.9] * 10]]), by_opencv(photo[:, :54, :41], 20, 20), 0)
    near(run(photo, lbann, draws=[[0, 0, *[0, 0, 0.1] * 10]]), by_opencv(photo[:, :41, :54], 20, 20), 0)
    near(run(photo, lbann, draws=[[0.99] * 32]), by_opencv(photo[:, :, 29:170], 20, 20), 0)


@pytest.mark.parametrize(
    ("distribution", "rows", "columns"), [("clipped", slice(0, 2), slice(7, 10)), ("lbann", slice(0, 4), slice(7, 9))]
)
def test_cutout(distribution, rows, columns):
    expected = np.ones((3, 10, 10), np.uint8)
    ours = run(expected.copy(), ("cutout", {"length": 4, "distribution": distribution}), draws=[[0, 0.95]])
    expected[:, rows, columns] = 0
    near(ours, expected, 0)


@pytest.mark.parametrize(
    "step",
    [
        ("adjust_contrast", {"factor": 0.1}),
        ("adjust_saturation", {"factor": 0.3}),
        ("color_jitter", {"min_hue_factor": 0.1, "max_hue_factor": 0.2}),
        "grayscale",
    ],
)
def test_colour_steps_know_red_after_bgr(photo, step):
    near(run(photo, "bgr", step), run(photo, step, "bgr"), 1)


def test_colorize_and_sample_normalize(photo):
    near(run(photo[:1], "colorize"), photo[[0, 0, 0]], 0)
    near(run(photo, "sample_normalize"), (photo - photo.mean()) / photo.std(), 1e-6)
    near(run(np.full((3, 7, 7), 0.1), "sample_normalize"), np.zeros((3, 7, 7)), 0)
