import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from torchvision.ops import box_iou
from transform_tools import run_many

from hpcreader.config.model import Reader, TransformSpec
from hpcreader.core.errors import ConfigError
from hpcreader.formats.detection import DetectionSource
from hpcreader.formats.image import ImageSource
from hpcreader.transforms import Pipeline
from hpcreader.transforms.geometry.ssd_crop import SsdCrop

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

BELOW_ONE = np.nextafter(1, 0)
DETECTIONS = DetectionSource(Reader(name="detection"), None).fields
BOXES = [[10, 8, 50, 40], [70, 20, 110, 80], [20, 60, 60, 90]]


def painted(height=96, width=128, boxes=BOXES):
    """Box i is the only full brightness in channel i."""
    pixels = np.zeros((3, height, width), np.uint8)
    for channel, (x1, y1, x2, y2) in zip(range(3), np.array(boxes, int), strict=False):
        pixels[channel, y1:y2, x1:x2] = 255
    labels = np.arange(len(boxes))
    return {"data": pixels, "boxes": np.float32(boxes).reshape(-1, 4), "label": labels, "difficult": labels == 1}


def runner(fields=DETECTIONS, **transforms):
    pipeline = Pipeline([TransformSpec(name=name, args=args) for name, args in transforms.items()])
    plan = pipeline.bind(fields)

    def run(sample, seed=0, choices=None):
        rng = np.random.default_rng(seed)
        draws = [rng.choice(choices, n) if choices else rng.random(n) for n in pipeline.draw_counts]
        return run_many(plan, [sample], [each[None] for each in draws])[0]

    return run


def place(crop, height, width, boxes, draws):
    return crop.place(np.array([[width], [height]]), boxes, np.zeros(len(boxes), int), draws[:, None])[:, 0]


def extent(plane):
    rows, columns = np.nonzero(plane > 127)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize(
    ("transforms", "slack"),
    [
        ({"ssd_expand": {"p": 1}}, 0),
        ({"ssd_crop": {}}, 0),
        ({"ssd_expand": {}, "ssd_crop": {}, "horizontal_flip": {}, "vertical_flip": {}}, 0),
        (
            {"ssd_expand": {"fill": 0}, "ssd_crop": {}, "resize": {"height": 300, "width": 200}, "horizontal_flip": {}},
            1,
        ),
    ],
)
def test_boxes_follow_their_pixels(transforms, slack):
    run, seen = runner(**transforms), set()
    for seed in range(100):
        after = run(painted(), seed)
        np.testing.assert_array_equal(after["difficult"], after["label"] == 1)
        for box, label in zip(after["boxes"], after["label"], strict=True):
            np.testing.assert_allclose(box, extent(after["data"][label]), atol=slack)
        seen.add(after["boxes"].tobytes())
    assert len(seen) > 50


def test_expand_draws_its_ratio_and_place_uniformly():
    run = runner(ssd_expand={})
    results = [run(painted(), seed) for seed in range(400)]
    sizes = np.array([after["data"].shape[1:] for after in results]) / (96, 128)
    grown = sizes[:, 1] > 1
    assert 0.42 < grown.mean() < 0.58
    np.testing.assert_allclose(sizes[:, 0], sizes[:, 1], atol=0.02)
    np.testing.assert_allclose(np.percentile(sizes[grown, 1], [0, 50, 100]), [1, 2.5, 4], atol=0.25)
    lefts = np.array([after["boxes"][0, 0] - 10 for after in results])[grown] / (128 * (sizes[grown, 1] - 1))
    np.testing.assert_allclose(np.percentile(lefts, [0, 50, 100]), [0, 0.5, 1], atol=0.1)


@pytest.mark.parametrize(
    ("before", "args", "colour"),
    [
        ({}, {}, [123, 117, 104]),
        ({"bgr": {}}, {}, [104, 117, 123]),
        ({"normalize": {"means": 0.5, "stddevs": 0.2}}, {}, [0, 0, 0]),
        ({}, {"fill": [1, 2, 3]}, [1, 2, 3]),
    ],
)
def test_the_colour_of_the_canvas(before, args, colour):
    after = runner(**before, ssd_expand={"p": 1} | args)(painted(), choices=[BELOW_ONE])
    assert after["data"][:, 0, 0].tolist() == colour


def ssd_window(rng, boxes):
    """SSD's procedure with the VOC settings, a trial at a time, in fractions of the image."""
    kept = [[0, 0, 1, 1]]
    for least in (0.1, 0.3, 0.5, 0.7, 0.9, 0):
        for scale, ratio, x, y in rng.uniform([0.3, 0.5, 0, 0], [1, 2, 1, 1], (50, 4)).tolist():
            ratio = min(max(ratio, scale**2), scale**-2)
            w, h = scale * ratio**0.5, scale / ratio**0.5
            x, y = x * (1 - w), y * (1 - h)
            shared = [
                (max(min(x + w, c) - max(x, a), 0) * max(min(y + h, d) - max(y, b), 0), (c - a) * (d - b))
                for a, b, c, d in boxes
            ]
            if any(overlap / (w * h + area - overlap) >= least for overlap, area in shared):
                kept.append([x, y, x + w, y + h])
                break
    return kept[rng.integers(len(kept))]


def test_windows_are_distributed_as_in_ssd():
    rng, crop, size = np.random.default_rng(0), SsdCrop(), np.array([4000, 3000] * 2)
    boxes = [[0.1, 0.1, 0.6, 0.7], [0.6, 0.5, 0.9, 0.8]]
    ours = np.array([place(crop, 3000, 4000, boxes * size, rng.random(crop.draws)) / size for _ in range(1000)])
    theirs = np.array([ssd_window(rng, boxes) for _ in range(1000)]).round(9)
    for mix in (*np.eye(4), [-1, 0, 1, 0], [-1, 1, 1, -1]):
        assert ks_2samp(ours @ mix, theirs @ mix, method="asymp").pvalue > 0.005


def test_every_bound_of_a_sampler_holds():
    crop = SsdCrop(samplers=[{"min_jaccard_overlap": 0.3, "max_object_coverage": 0.8, "max_trials": 1000}])
    rng, box = np.random.default_rng(0), np.array([[20.0, 20, 80, 70]])
    for _ in range(50):
        window = place(crop, 96, 128, box, rng.random(crop.draws))
        assert box_iou(torch.tensor(window[None]), torch.tensor(box)) >= 0.3
        assert np.prod(np.minimum(window, box[0])[2:] - np.maximum(window, box[0])[:2]) <= 0.8 * 60 * 50


def test_an_image_that_no_window_suits_stays_whole():
    run = runner(ssd_crop={"samplers": [{"min_jaccard_overlap": 1}, {"min_sample_coverage": 0.99, "min_scale": 0.9}]})
    for sample in (painted(), painted(boxes=[])):
        np.testing.assert_equal(run(sample), sample)


@pytest.mark.parametrize(
    ("args", "labels"),
    [({}, [0, 1]), ({"emit": "min_overlap"}, [0, 1, 2]), ({"emit": "min_overlap", "emit_overlap": 0.7}, [0])],
)
def test_which_boxes_stay(args, labels):
    top_left_quarter = {"min_scale": 0.5, "max_scale": 0.5, "min_aspect_ratio": 1, "max_aspect_ratio": 1}
    sample = painted(100, 100, [[0, 0, 20, 20], [30, 0, 60, 20], [40, 0, 90, 20], [50, 50, 60, 60]])
    assert runner(ssd_crop={"samplers": [top_left_quarter]} | args)(sample, choices=[0.0])["label"].tolist() == labels


@st.composite
def samplers(draw):
    sampler = {"max_trials": draw(st.integers(1, 60)), "max_sample": draw(st.integers(1, 10**20))}
    ranges = {"scale": st.floats(0, 1, exclude_min=True), "aspect_ratio": st.floats(1e-4, 1e4)}
    measures = draw(st.sets(st.sampled_from(["jaccard_overlap", "sample_coverage", "object_coverage"])))
    for name, values in (ranges | dict.fromkeys(sorted(measures), st.floats(0, 1))).items():
        sampler[f"min_{name}"], sampler[f"max_{name}"] = sorted([draw(values), draw(values)])
    return sampler


@settings(max_examples=300)
@given(
    size=st.tuples(st.integers(1, 3) | st.integers(1, 70), st.integers(1, 3) | st.integers(1, 70)),
    corners=st.lists(st.tuples(*[st.floats(0, 1)] * 4), max_size=4),
    crop=st.fixed_dictionaries(
        {}, optional={"samplers": st.lists(samplers(), min_size=1, max_size=3), "emit": st.just("min_overlap")}
    ),
    expand=st.fixed_dictionaries({"p": st.floats(0, 1), "max_expand_ratio": st.floats(1, 16)}),
    seed=st.integers(0, 99),
    choices=st.sampled_from([None, [0.0], [BELOW_ONE], [0.0, 0.5, BELOW_ONE]]),
)
def test_no_image_box_or_argument_gives_an_empty_or_oversized_crop(size, corners, crop, expand, seed, choices):
    boxes = np.sort(np.reshape(corners, (-1, 2, 2)), axis=1).reshape(-1, 4) * (size[::-1] * 2)
    sample = runner(ssd_expand=expand)(painted(*size, boxes), seed, choices)
    transform, (_, height, width) = SsdCrop(**crop), sample["data"].shape
    draws = np.random.default_rng(seed).choice(choices or np.linspace(0, BELOW_ONE, 999), transform.draws)
    left, top, right, bottom = place(transform, height, width, sample["boxes"].astype(float), draws)
    assert 0 <= left < right <= width and 0 <= top < bottom <= height

    after = runner(ssd_crop=crop)(sample, seed, choices)
    assert after["data"].size
    assert len(after["boxes"]) == len(after["label"]) == len(after["difficult"])
    for x1, y1, x2, y2 in after["boxes"]:
        assert 0 <= x1 < x2 <= after["data"].shape[2] and 0 <= y1 < y2 <= after["data"].shape[1]


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ({"ssd_expand": {"max_expand_ratio": 0.9}}, "max_expand_ratio"),
        ({"ssd_expand": {"fill": [1, 2]}}, "fill has 2 values"),
        ({"ssd_expand": {"fill": [0.485, 0.456, 0.406]}}, "integers, 0 to 255"),
        ({"ssd_expand": {"fill": 300}}, "integers, 0 to 255"),
        ({"ssd_crop": {"samplers": [{"min_scale": 0}]}}, "min_scale"),
        ({"ssd_crop": {"samplers": [{"max_scale": 1.1}]}}, "max_scale"),
        ({"ssd_crop": {"samplers": [{"max_scale": 0.2}]}}, "above max_scale"),
        ({"ssd_crop": {"samplers": [{"min_aspect_ratio": float("nan")}]}}, "min_aspect_ratio"),
        ({"ssd_crop": {"samplers": [{"max_trials": 10**9}]}}, "limit is 2048"),
        ({"ssd_crop": {"emit_overlap": 0.5}}, "needs `emit: min_overlap`"),
    ],
)
def test_arguments_that_would_stall_or_abort_ssd_are_refused(transform, message):
    with pytest.raises(ConfigError, match=message):
        runner(**transform)


def test_the_crop_needs_boxes():
    with pytest.raises(ConfigError, match="samples have none"):
        runner(ImageSource(Reader(name="image"), None).fields, ssd_crop={})
