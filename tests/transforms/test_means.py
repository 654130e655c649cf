import numpy as np
import pytest
from transform_tools import fields_of, pipeline, planned, run

from hpcreader.config import load_config
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.fields import Field
from hpcreader.transforms import Pipeline

CLIP = np.random.default_rng(0).integers(0, 256, (3, 2, 5, 6), np.uint8)
CUBE = np.random.default_rng(1).random((3, 2, 5, 6), np.float32) * 255
IMAGE, MEAN = CLIP[:, 0], CUBE[:, 0]


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def message(fields):
    return b"".join(
        varint(number << 3) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | 2) + varint(len(value)) + value
        for number, value in fields.items()
    )


CAFFE = message({1: 1, 2: 3, 3: 5, 4: 6, 5: MEAN.tobytes()})


@pytest.mark.parametrize(
    ("content", "data", "mean"),
    [
        (CAFFE, IMAGE, MEAN),
        (CAFFE, CLIP, MEAN[:, None]),
        (message({8: MEAN.astype(float).tobytes(), 7: message({1: bytes([1, 3, 5, 6])})}), IMAGE, MEAN),
        (message({5: CUBE.tobytes(), 7: message({1: bytes([1, 3, 2, 5, 6])})}), CLIP, CUBE),
        (message({1: 1, 2: 3, 3: 5, 4: 6, 5: CUBE.tobytes(), 7777: 2}), CLIP, CUBE),
        (message({1: 1, 2: 3, 3: 2, 4: 5, 6: CUBE.tobytes()}), CLIP, CUBE),
    ],
    ids=["caffe", "image mean on a clip", "doubles", "shape", "video-caffe", "c3d"],
)
def test_binaryproto(tmp_path, content, data, mean):
    (tmp_path / "mean").write_bytes(content)
    np.testing.assert_array_equal(run(data, ("subtract_mean", {"mean_file": str(tmp_path / "mean")})), data - mean)


@pytest.mark.parametrize("mean", [MEAN, MEAN[None], MEAN[0], MEAN[:, 0, 0]])
def test_npy_relative_to_the_config(tmp_path, mean):
    np.save(tmp_path / "my mean.npy", mean)
    reader = "{name: image, sample_list: a.txt, transforms: [subtract_mean: {mean_file: my mean.npy}]}"
    (tmp_path / "c.yaml").write_text(f"mini_batch_size: 1\nreader: [{reader}]")
    transforms = load_config(tmp_path / "c.yaml").reader[0].transforms
    _, bias = Pipeline(transforms).bind(fields_of({"data": IMAGE})).coefficients["data"]
    np.testing.assert_array_equal(IMAGE + bias, IMAGE - (mean[:, None, None] if mean.ndim == 1 else mean.squeeze()))


def test_caffes_order_crops_the_mean_with_the_image(tmp_path):
    (tmp_path / "mean").write_bytes(CAFFE)
    subtract, crop = ("subtract_mean", {"mean_file": tmp_path / "mean"}), ("random_crop", {"height": 2, "width": 2})
    ours = run(IMAGE, "bgr", subtract, crop, ("scale", {"scale": 0.5}), draws=[[0.99, 0]])
    np.testing.assert_array_equal(ours, (IMAGE[::-1] - MEAN)[:, 3:, :2] * 0.5)
    with pytest.raises(ConfigError, match="before cropping"):
        run(IMAGE, crop, subtract)
    ragged = pipeline(subtract).bind({"data": Field(IMAGE.dtype, (3, None, None), "image")})
    with pytest.raises(DataError, match=r"c.yaml:1: subtract_mean: the mean is \(3, 5, 6\)"):
        planned(ragged, [{"data": IMAGE[:, 1:]}], [])


def test_bad_mean_files_are_named(tmp_path):
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    np.save(tmp_path / "nan.npy", [np.nan])
    for length in range(0, len(CAFFE), 7):
        (tmp_path / f"cut{length}").write_bytes(CAFFE[:length])
    for path in [tmp_path / "absent", *tmp_path.iterdir()]:
        with pytest.raises(ConfigError, match=f"c.yaml:1: subtract_mean: mean_file: .*{path.name}"):
            pipeline(("subtract_mean", {"mean_file": str(path)}))


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([("normalize", {"means": [124, 116, 104], "stddevs": [58, 57, 57]})], "divide them by 255"),
        ([("normalize", {"means": [0.5, 0.5], "stddevs": 1})], "2 values are given"),
        (["grayscale", ("normalize", {"means": "0.4 0.5 0.6", "stddevs": 1})], "3 values are given"),
        ([("scale", {"scale": 1}), ("normalize", {"means": 0.5, "stddevs": 0.2})], "is 0..255 here"),
        ([("subtract_mean", {"means": [0.485, 0.456, 0.406]})], "use normalize"),
        ([("scale", {"scale": 0.0039}), ("subtract_mean", {"means": 104})], "largest mean is 104"),
    ],
)
def test_means_that_do_not_suit_are_caught(steps, words):
    with pytest.raises(ConfigError, match=words):
        run(IMAGE, *steps)


def test_values_that_are_not_pixels_are_normalized_as_they_are():
    for array, more in ((IMAGE.astype(np.int16), {}), (IMAGE, {"max_value": 1}), (IMAGE[:, 0, 0].astype(float), {})):
        ours = run(array, ("normalize", {"means": 100, "stddevs": 50} | more), kind="array")
        np.testing.assert_allclose(ours, (array - 100.0) / 50, atol=1e-6)


def test_pixels_whose_type_does_not_tell_their_scale_need_max_value():
    unit = {"means": 0.5, "stddevs": 0.25}
    with pytest.raises(ConfigError, match="state `max_value`"):
        run(IMAGE.astype(np.int16), ("normalize", unit))
    ours = run(IMAGE.astype(np.int16), ("normalize", unit | {"max_value": 255}))
    np.testing.assert_allclose(ours, (IMAGE / 255 - 0.5) / 0.25, atol=1e-6)
