import numpy as np
import pytest
from transform_tools import pipeline, run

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
        pipeline(("random_crop", SIZE)).bind(IMAGES).apply({"data": np.zeros((3, 7, 9), np.uint8)}, [np.zeros(2)])


def test_a_plan_has_fixed_random_and_affine_parts(photo):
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
    assert (len(plan.steps), plan.fixed_steps, plan.open_ended) == (4, 2, False)
    assert plan.fields == IMAGES | {"data": Field(UINT8, (3, 8, 8), "image")}
    assert [(part.dtype, part.item()) for part in plan.affine["data"]] == [
        (np.float32, np.float32(8 / 255)),
        (np.float32, -4),
    ]
    assert plan.steps[:2] == pipeline(*steps[:2]).bind(IMAGES).steps != pipeline(*steps[1:3]).bind(IMAGES).steps

    draws = [np.array([0.3, 0.6]), np.array([0.1])]
    whole = plan.apply({"data": photo}, draws)["data"]
    np.testing.assert_array_equal(plan.apply(plan.apply({"data": photo}, [], stop=2), draws, start=2)["data"], whole)


def test_only_an_affine_part_leaves_no_steps():
    assert pipeline(NORMALIZE).bind(IMAGES).steps == ()
    assert not pipeline(NORMALIZE).random


@pytest.mark.parametrize("step", [("center_crop", SIZE | {"depth": 2}), "sample_normalize", NORMALIZE])
def test_steps_that_span_frames_or_leave_uint8_are_not_fixed(step):
    assert pipeline("bgr", step, "bgr").bind({"data": Field(UINT8, (3, 4, 9, 9), "clip")}).fixed_steps == 1


def add_noise(sample, rng, amount):
    sample["data"] //= 2
    return {"data": sample["data"] / 255, "noise": rng.random() * amount}


def test_call_gets_copies_and_a_keyed_generator(photo):
    steps = [
        ("call", {"function": add_noise, "args": {"amount": 5}}),
        NORMALIZE,
        ("center_crop", {"height": 141, "width": 2}),
    ]
    first, again, other = (run({"data": photo}, *steps, seed=seed) for seed in (1, 1, 2))
    assert first["noise"] == again["noise"] != other["noise"]
    np.testing.assert_allclose(first["data"], (photo[..., 99:101] // 2 / 255 - 0.5) / 0.25, atol=1e-6)
    plan = pipeline(*steps).bind(IMAGES)
    assert (plan.open_ended, plan.affine, plan.fixed_steps) == (True, {}, 0)


def test_call_with_fields_sees_only_those(photo):
    step = ("call", {"function": lambda sample, rng: {"label": len(sample)}, "fields": ["label"]})
    result = run({"data": photo, "label": np.array(7)}, step, NORMALIZE)
    assert result["label"] == 1
    np.testing.assert_array_equal(result["data"], run(photo, NORMALIZE))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda sample, rng: 1 / 0, r"ZeroDivisionError: .*test_pipeline.py:\d+"),
        (lambda sample, rng: None, "returned NoneType"),
        (lambda sample, rng: {"data": "text"}, "only numbers"),
        ("os:getcwd", "TypeError"),
    ],
)
def test_a_failing_call_is_explained(photo, function, words):
    with pytest.raises(DataError, match=f"c.yaml:1: call: .*{words}"):
        run(photo, ("call", {"function": function}))


def test_steps_after_each_call_follow_what_it_returned(photo):
    keep = ("call", {"function": lambda sample, rng: sample})
    to_unit = ("call", {"function": lambda sample, rng: {"data": sample["data"] / 255}})
    np.testing.assert_allclose(run(photo, keep, "bgr", to_unit, NORMALIZE), run(photo, "bgr", NORMALIZE), atol=1e-6)
    with pytest.raises(ConfigError, match=r"c.yaml:2: horizontal_flip: .*channels last"):
        run(photo, ("call", {"function": lambda sample, rng: {"data": sample["data"].T}}), "horizontal_flip")
