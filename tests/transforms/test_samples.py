"""Clips, volumes, masks and boxes move as one; strides and threads change nothing."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transform_tools import fields_of, pipeline, run, run_many

from hpcreader.core.errors import ConfigError
from hpcreader.core.fields import Field

SIZE = {"height": 9, "width": 12}
ZOOM = {"height": 14, "width": 14, "crop_height": 9, "crop_width": 12}
JITTER = {"max_brightness_factor": 2, "max_contrast_factor": 2, "max_saturation_factor": 2, "max_hue_factor": 0.3}
TURN = {"rotate_max": 30, "translate_w": 0.2}
MOVES = [
    ("resize", SIZE),
    ("resize", SIZE | {"antialias": False}),
    ("center_crop", SIZE),
    ("resized_center_crop", ZOOM),
    ("resized_center_crop", ZOOM | {"crop_first": True}),
    ("random_resized_crop", SIZE),
    ("random_resized_crop", SIZE | {"distribution": "lbann"}),
    ("random_resized_crop_with_fixed_aspect_ratio", ZOOM),
    ("horizontal_flip", {"p": 0.8}),
    ("vertical_flip", {"p": 0.8}),
    ("pad", {"pad": 2}),
    ("random_affine", TURN),
    ("random_affine", TURN | {"interpolation": "bilinear", "border": "replicate"}),
]
OTHERS = [
    ("color_jitter", JITTER),
    ("cutout", {"length": 3}),
    "grayscale",
    "colorize",
    "bgr",
    ("scale", {"scale": 0.5}),
]

chains = st.lists(st.sampled_from(MOVES + OTHERS), min_size=1, max_size=4)
lengths = st.integers(1, 40)
seeds = st.integers(0, 999)


def noise(*shape):
    """Interleaved and read-only."""
    array = np.random.default_rng(0).integers(0, 256, (*shape[1:], shape[0]), np.uint8)
    array.flags.writeable = False
    return np.moveaxis(array, -1, 0)


@given(chains, lengths, lengths, seeds)
def test_each_frame_of_a_clip_is_treated_as_an_image(steps, height, width, seed):
    clip = noise(3, 3, height, width)
    frames = [run(clip[:, frame], *steps, seed=seed) for frame in range(3)]
    np.testing.assert_array_equal(run(clip, *steps, seed=seed), np.stack(frames, axis=1))


@given(chains, lengths, lengths, seeds)
def test_strides_change_nothing(steps, height, width, seed):
    image = noise(3, height, width)
    expected = run(image, *steps, seed=seed)
    for same in (image.copy(order="C"), np.flip(np.flip(image).copy(order="K")), np.asfortranarray(image)):
        np.testing.assert_array_equal(run(same, *steps, seed=seed), expected)


def test_threads_change_nothing(photo):
    def one(seed):
        return run(photo, ("random_resized_crop", {"height": 64, "width": 64}), ("color_jitter", JITTER), seed=seed)

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(one, range(60))), list(map(one, range(60))))


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads in /proc")
def test_no_library_starts_threads_and_torch_stays_out():
    for step in MOVES + OTHERS:  # compiling imports much more
        run(np.zeros((3, 90, 90), np.uint8), step, ("resize", {"size": 100, "antialias": False}))
    script = f"""
import os, sys, numpy as np
from transform_tools import run
before = len(os.listdir("/proc/self/task"))
for step in {MOVES + OTHERS}:
    run(np.zeros((3, 900, 900), np.uint8), step, ("resize", dict(size=1000, antialias=False)))
assert len(os.listdir("/proc/self/task")) == before and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=os.path.dirname(os.path.dirname(__file__)), check=True)


@pytest.mark.parametrize("step", [*MOVES[:-1], ("random_crop", {"height": 30, "width": 30})])
@pytest.mark.parametrize("seed", range(4))
def test_boxes_stay_on_their_pixels(step, seed):
    image = np.zeros((3, 50, 70), np.uint8)
    image[:, 18:34, 20:45] = 255
    moved = run({"data": image, "boxes": np.array([[20, 18, 45, 34]], np.float32)}, step, seed=seed)
    rows, columns = np.nonzero(moved["data"][0] > 127)
    assert moved["boxes"].dtype == np.float32
    if len(rows):
        np.testing.assert_allclose(
            moved["boxes"], [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], atol=1.2
        )
    else:
        assert (moved["boxes"][:, 2:] - moved["boxes"][:, :2] < 1).any(axis=1).all()


def test_a_box_that_vanishes_takes_its_values_along():
    boxes = np.array([[0, 0, 5, 5], [0, 8, 12, 30], [15, 0, 20, 20]], np.float32)
    sample = {"data": noise(3, 20, 20), "boxes": boxes, "difficult": np.array([1, 2, 3])}
    cropped = run(sample, ("center_crop", {"height": 10, "width": 10}))
    assert (cropped["boxes"].tolist(), cropped["difficult"].tolist()) == ([[0, 3, 7, 10]], [2])
    empty = run(sample | {"boxes": boxes[:0], "difficult": np.zeros(0, int)}, *MOVES)
    assert empty["boxes"].shape == (0, 4)


def test_a_volume_and_its_mask_share_a_draw():
    volume = np.arange(2 * 8 * 9 * 10, dtype=np.int16).reshape(2, 8, 9, 10)
    both = {"fields": ["volume", "mask"]}
    steps = [
        ("random_crop", both | {"depth": 4, "height": 5, "width": 6}),
        ("depth_flip", both),
        ("horizontal_flip", both),
    ]
    moved = run(
        {"volume": volume, "mask": volume[0] % 5, "label": np.array(3)}, *steps, draws=[[0.5, 0, 0.9], [0], [0]]
    )
    np.testing.assert_array_equal(moved["volume"], volume[:, 2:6, :5, 4:][:, ::-1, :, ::-1])
    np.testing.assert_array_equal(moved["mask"], moved["volume"][0] % 5)
    assert moved["label"] == 3


@pytest.mark.parametrize("step", [("resize", SIZE), ("random_affine", TURN | {"interpolation": "bilinear"})])
def test_class_ids_are_never_blended(step):
    name, args = step
    mask = (noise(1, 30, 30)[0] % 2).astype(np.int64) * (2**60 + 1)
    sample, both = {"image": noise(3, 30, 30), "mask": mask}, {"fields": ["image", "mask"]}
    assert set(run(sample, (name, args | both | {"masks": "mask"}))["mask"].flat) == {0, 2**60 + 1}
    with pytest.raises(ConfigError, match=r"masks: \[mask\]"):
        run(sample, (name, args | both))


@pytest.mark.parametrize(
    ("name", "dtype", "beside"), [("y", "uint8", []), ("seg", "float32", []), ("gt_mask", "float64", ["data"])]
)
def test_a_mask_in_a_step_of_its_own_or_of_floats_is_not_blended_unasked(name, dtype, beside):
    sample = {"data": np.float32(noise(3, 30, 30)), name: (noise(1, 30, 30)[0] % 2 * 9).astype(dtype)}
    args = SIZE | {"fields": [*beside, name]}
    with pytest.raises(ConfigError, match=rf"masks: \[{name}\]"):
        run(sample, ("resize", args))
    assert set(run(sample, ("resize", args | {"masks": name}))[name].flat) == {0, 9}
    assert len(set(run(sample, ("resize", args | {"masks": []}))[name].flat)) > 2


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(20, 30), (2, 20, 30), (3, 5, 20, 30)])
def test_arrays_of_any_type_resize(dtype, shape):
    array = np.random.default_rng(0).integers(0, 120, shape).astype(dtype)
    planes = torch.tensor(array.astype(float)).reshape(1, -1, 20, 30)
    theirs = torch.nn.functional.interpolate(planes, (9, 12), mode="bilinear", antialias=True).reshape(
        *shape[:-2], 9, 12
    )
    np.testing.assert_allclose(run(array, ("resize", SIZE), kind="array"), theirs, atol=0.1 if "f" in dtype else 0.501)


@given(st.sampled_from([*MOVES, *OTHERS, *[("random_crop", SIZE), ("random_resized_crop", SIZE)] * 8]), seeds)
def test_pixels_that_are_said_to_be_unread_do_not_matter(step, seed):
    image, line = noise(3, 30, 20), pipeline(step)
    draws = [np.random.default_rng(seed).random((1, count)) for count in line.draw_counts]
    boxes = line.bind(fields_of({"data": image})).boxes_read({"data": np.array([image.shape])}, draws)
    read = tuple(map(slice, *boxes["data"][..., 0])) if boxes else ...
    spoilt = image ^ 128
    spoilt[read] = image[read]
    np.testing.assert_array_equal(run(spoilt, step, seed=seed), run(image, step, seed=seed))


@given(chains, st.lists(st.tuples(lengths, lengths), min_size=2, max_size=5), seeds)
def test_samples_that_are_planned_together_come_out_as_they_do_alone(steps, sizes, seed):
    rng, line = np.random.default_rng(seed), pipeline(*steps)
    corners = [np.sort(rng.random((k, 2, 2)), axis=1).reshape(-1, 4) * (size[::-1] * 2) for k, size in enumerate(sizes)]
    samples = [{"data": noise(3, *size), "boxes": np.float32(each)} for size, each in zip(sizes, corners, strict=True)]
    bound = line.bind(fields_of(samples[0]) | {"data": Field(np.dtype(np.uint8), (3, None, None), "image")})
    draws = [rng.random((len(sizes), count)) for count in line.draw_counts]
    alone = [run_many(bound, [sample], [each[k : k + 1] for each in draws])[0] for k, sample in enumerate(samples)]
    np.testing.assert_equal(run_many(bound, samples, draws), alone)


@given(chains, lengths, lengths, seeds)
def test_folded_steps_give_what_they_give_one_after_another(steps, height, width, seed):
    steps = [step for step in steps if step not in ("bgr", OTHERS[-1])]  # later steps must know of these
    rng, image = np.random.default_rng(seed), noise(3, height, width)
    draws = [[rng.random(count) for count in pipeline(step).draw_counts] for step in steps]
    together = run(image, *steps, draws=[each for own in draws for each in own])
    for step, own in zip(steps, draws, strict=True):
        image = run(image, step, draws=own)
    np.testing.assert_array_equal(together, image)
