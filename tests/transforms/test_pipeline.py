import numpy as np
import pytest
from transform_tools import pipeline, planned, run

from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.fields import Field

UINT8 = np.dtype(np.uint8)
IMAGES = {"data": Field(UINT8, (3, None, None), "image"), "label": Field(np.dtype(np.int64), ())}
SIZE = {"height": 8, "width": 8}
NORMALIZE = ("normalize", {"means": 0.5, "stddevs": 0.25})


def test_all_faults_come_at_once():
    with pytest.raises(ConfigError) as caught:
        pipeline(
            "centre_crop",
            ("random_crop", {"heigth": 3, "width": 0}),
            ("horizontal_flip", {"p": 2}),
            ("random_resized_crop", SIZE | {"scale_min": 0.9, "scale_max": 0.5}),
            ("resize", {"height": 3}),
            ("normalize", {"means": ["x"], "stddevs": float("nan")}),
            ("call", {"function": "no_such_module:f"}),
        )
    expected = [
        'c.yaml:1: unknown transform "centre_crop": did you mean "center_crop"?',
        'c.yaml:2: random_crop: the argument "height" is missing',
        "c.yaml:2: random_crop: width is 0",
        'c.yaml:2: random_crop: unknown argument "heigth": did you mean "height"?',
        "c.yaml:3: horizontal_flip: p is 2",
        "c.yaml:4: random_resized_crop: scale_min is 0.9, which is above scale_max",
        "c.yaml:5: resize: give height and width",
        "c.yaml:6: normalize: means.0 is 'x'",
        "c.yaml:6: normalize: stddevs.0 is nan",
        'c.yaml:7: call: function: cannot import "no_such_module:f"',
    ]
    lines = str(caught.value).splitlines()
    assert [line[: len(start)] for line, start in zip(lines, expected, strict=True)] == expected


@pytest.mark.parametrize(
    ("fields", "step", "words"),
    [
        (IMAGES, ("pad", {"pad": 1, "fields": "dta"}), 'did you mean "data"'),
        (IMAGES, ("center_crop", SIZE | {"depth": 2}), "no depth"),
        ({"a": Field(UINT8, (9, 9)), "b": Field(UINT8, (9, 9))}, "horizontal_flip", "say with `fields:`"),
        ({"a": Field(UINT8, (9, 9)), "b": Field(UINT8, (9, 8))}, ("pad", {"pad": 1, "fields": ["a", "b"]}), "one size"),
        ({"data": Field(UINT8, (32, 32, 3))}, "horizontal_flip", r"transpose: \[2, 0, 1\]"),
        ({"data": Field(UINT8, (32, 32, 3))}, ("normalize", {"means": [0.5] * 3, "stddevs": 1}), "`transpose` it"),
        ({"data": Field(UINT8, (784,))}, "horizontal_flip", "give the field a shape"),
        ({"data": Field(UINT8, (4, 9, 9))}, "grayscale", "1 or 3 channels"),
        ({"data": Field(UINT8, (3, 7, 9))}, ("random_crop", SIZE), "does not fit"),
    ],
)
def test_fields_that_do_not_suit_are_refused(fields, step, words):
    with pytest.raises(ConfigError, match=f"c.yaml:1: .*{words}"):
        pipeline(step).bind(fields)


def test_a_small_image_names_the_step():
    with pytest.raises(DataError, match=r"c.yaml:1: random_crop: a crop of \(8, 8\) does not fit in \(7, 9\)"):
        planned(
            pipeline(("random_crop", SIZE)).bind(IMAGES), [{"data": np.zeros((3, 7, 9), np.uint8)}], [np.zeros((1, 2))]
        )


def test_a_pipeline_has_fixed_random_and_affine_parts():
    steps = [
        ("resize", {"size": 20}),
        "bgr",
        ("random_crop", SIZE),
        "horizontal_flip",
        NORMALIZE,
        ("scale", {"scale": 2}),
    ]
    line = pipeline(*steps)
    plan = line.bind(IMAGES)
    assert (line.random, line.draw_counts) == (True, [2, 1])
    assert (len(plan.steps), plan.fixed_steps, plan.complete) == (4, 2, True)
    assert plan.fields == IMAGES | {"data": Field(UINT8, (3, 8, 8), "image")}
    assert [part.item() for part in plan.coefficients["data"]] == [8 / 255, -4]
    assert plan.steps[:2] == pipeline(*steps[:2]).bind(IMAGES).steps != pipeline(*steps[1:3]).bind(IMAGES).steps


def test_only_an_affine_part_leaves_no_steps():
    assert pipeline(NORMALIZE).bind(IMAGES).steps == ()
    assert not pipeline(NORMALIZE).random


@pytest.mark.parametrize("step", [("center_crop", SIZE | {"depth": 2}), "sample_normalize", NORMALIZE])
def test_steps_that_span_frames_or_leave_uint8_are_not_fixed(step):
    assert pipeline("bgr", step, "bgr").bind({"data": Field(UINT8, (3, 4, 9, 9), "clip")}).fixed_steps == 1


@pytest.mark.parametrize("mask", [(16, 16), (1, 16, 16), (16, 16, 1), (4, 16, 16), (3, 32, 32), (8, 8)])
@pytest.mark.parametrize("step", ["horizontal_flip", ("random_crop", SIZE), ("resize", SIZE), ("pad", {"pad": 1})])
def test_a_field_that_covers_the_same_pixels_is_never_left_behind_unasked(mask, step):
    fields = {"data": Field(UINT8, (3, 16, 16)), "mask": Field(UINT8, mask)}
    with pytest.raises(ConfigError, match=r"fields: \[data, mask\]"):
        pipeline(step).bind(fields)
    name, args = (step, {}) if isinstance(step, str) else step
    assert pipeline((name, args | {"fields": "data"})).bind(fields).fields["mask"] == fields["mask"]


@pytest.mark.parametrize(("name", "shape"), [("1/boxes", (None, 4)), ("gt_bbox", (4,)), ("keypoints", (17, 3))])
def test_boxes_and_key_points_of_an_array_reader_are_never_left_behind_unasked(name, shape):
    fields = IMAGES | {name: Field(np.dtype("float32"), shape)}
    with pytest.raises(ConfigError, match=f'"{name}" seems to hold places in "data"'):
        pipeline("horizontal_flip").bind(fields)
    assert pipeline(("horizontal_flip", {"fields": "data"}), "bgr").bind(fields).fields == fields


def test_fields_that_are_no_maps_of_the_pixels_stay_as_they_are():
    others = {"pose": Field(UINT8, (4, 4)), "points": Field(UINT8, (None, 2)), "classes": Field(UINT8, (16,))}
    assert pipeline("horizontal_flip").bind({"data": Field(UINT8, (3, 16, 16))} | others).steps
    with pytest.raises(ConfigError, match="cover the pixels"):
        pipeline("horizontal_flip").bind(IMAGES | {"mask": Field(UINT8, (None, None))})


@pytest.mark.parametrize(
    "shape",
    [
        (64, 64, 13),
        (768, 1152, 16),
        (145, 145, 200),
        (8, 64, 64, 13),
        (2, 64, 64, 3),
        (None, None, 13),
        (1, 64, 64, 13),
        (3, 64, 128, 7),
        (32, 64, 69),
        (121, 240, 138),
    ],
)
def test_a_shape_that_suggests_channels_last_needs_a_word(shape):
    with pytest.raises(ConfigError, match="channels: first"):
        pipeline("horizontal_flip").bind({"data": Field(UINT8, shape)})
    assert (
        pipeline(("horizontal_flip", {"channels": "first"}), "vertical_flip").bind({"data": Field(UINT8, shape)}).steps
    )


@pytest.mark.parametrize(
    "shape",
    [
        (13, 64, 64),
        (73, 721, 1440),
        (256, 64, 64),
        (64, 64, 64),
        (4, 240, 240, 155),
        (13, None, None),
        (9, 5),
        (69, 32, 64),
        (32, 64, 128),
        (64, 128, 128),
        (3, None, None, 224),
        (1, 128, 128, 64),
    ],
)
def test_usual_shapes_need_none(shape):
    assert pipeline("horizontal_flip").bind({"data": Field(UINT8, shape)}).steps


def test_rows_are_not_normalized_in_place_of_channels():
    fields = {"data": Field(UINT8, (32, 32, 3))}
    with pytest.raises(ConfigError, match="channels last"):
        pipeline(("sample_normalize", {"per_channel": True})).bind(fields)
    assert pipeline("sample_normalize", ("sample_normalize", {"per_channel": True, "channels": "first"})).bind(fields)


@pytest.mark.parametrize(
    "step", ["sample_normalize", ("sample_normalize", {"per_channel": True}), ("adjust_contrast", {"factor": 2})]
)
@pytest.mark.parametrize("missing", [np.nan, np.inf])
def test_a_missing_cell_spoils_no_other(step, missing):
    image = np.random.default_rng(0).random((1, 9, 9), np.float32)
    rest = image.reshape(1, 1, -1)[..., 1:].copy()
    image[0, 0, 0] = missing
    ours = run(image, step)
    np.testing.assert_equal(ours[0, 0, 0], missing)
    np.testing.assert_allclose(ours.ravel()[1:], run(rest, step).ravel(), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float64", "int64", "int32"])
def test_wide_types_keep_their_precision(dtype):
    image = np.full((1, 8, 8), 10**9 + 1, dtype)
    turn = ("random_affine", {"rotate_max": 30, "interpolation": "bilinear", "border": "replicate"})
    for step in (
        ("resize", {"size": 5}),
        ("resize", {"size": 5, "antialias": False}),
        turn,
        ("adjust_contrast", {"factor": 1}),
    ):
        np.testing.assert_allclose(run(image, step), 10**9 + 1, rtol=0, atol=1e-4)
    np.testing.assert_array_equal(run(image, ("subtract_mean", {"means": 10**9})), 1)


def test_random_crop_pads_what_is_too_small_even_in_depth():
    volume = np.arange(1, 2 * 3 * 9 + 1, dtype=np.int16).reshape(1, 2, 3, 9)
    ours = run(
        volume, ("random_crop", {"depth": 5, "height": 3, "width": 4, "pad": -7}), draws=[[0.9, 0.9, 0.9]], kind="array"
    )
    np.testing.assert_array_equal(ours, np.pad(volume[..., 5:], [(0, 0), (1, 2), (0, 0), (0, 0)], constant_values=-7))
