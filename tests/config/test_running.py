"""Converted configs through `hpcreader.open`, against values worked out with NumPy, h5py and OpenCV."""

import gzip
import os
import re
import shutil
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest

import hpcreader

BATCH = {"mini_batch_size": 4}


@pytest.fixture
def rng(write):
    return np.random.default_rng(0)


def read(source, overrides=None, *, roles=("train",)):
    """For each role, an epoch's samples by name. Most tests give all the roles the same files."""
    with hpcreader.open(source, overrides={"device": "cpu", "shares_samples": True, **(overrides or {})}) as data:
        return [
            {
                name: {field: np.asarray(batch[field][row]) for field in batch}
                for batch in data[role]
                for row, name in enumerate(batch.names)
            }
            for role in roles
        ]


def assert_values(actual, expected, dtype=np.float32, atol=1e-6):
    assert (actual.dtype, actual.shape) == (dtype, np.shape(expected))
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=atol)


def photographs(outside, write, folder, listing):
    """Labelled by their places in the result, which has them as OpenCV decodes them."""
    shutil.copytree(outside / "caffe/examples/images", folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    os.chmod(folder, 0o755)
    names = sorted(os.listdir(folder))
    write(listing, "".join(f"{name} {label}\n" for label, name in enumerate(names)))
    return {name: cv2.imread(f"{folder}/{name}") for name in names}


def planes(image):
    return np.moveaxis(image, -1, 0)


def lbann_center_crop(image):
    side = int(224 * min(image.shape[:2]) / 256)
    top, left = ((length - side + 1) // 2 for length in image.shape[:2])
    return planes(cv2.resize(image[top : top + side, left : left + side], (224, 224)))


def is_crop_of(crop, whole):
    """Whether it is a window of the last two axes, mirrored or not."""
    height, width = crop.shape[-2:]
    first = (0,) * (crop.ndim - 2)
    for view in (crop, crop[..., ::-1]):
        errors = cv2.matchTemplate(whole[first].astype(np.float32), view[first].copy(), cv2.TM_SQDIFF)
        top, left = np.unravel_index(errors.argmin(), errors.shape)
        if np.allclose(view, whole[..., top : top + height, left : left + width], atol=1e-3):
            return True
    return False


def test_lbann_imagenet(outside, write):
    for part in ("train", "val"):
        images = photographs(outside, write, f"path/to/ILSVRC2012/{part}", f"path/to/ILSVRC2012/labels/{part}.txt")
    Path("path/to/ILSVRC2012/train/cat.jpg").write_bytes(
        cv2.imencode(".png", np.full((50, 60, 3), [9, 99, 199], "u1"))[1]
    )
    train, validate = read(outside / "lbann/imagenet.prototext", BATCH, roles=("train", "validate"))
    means, stddevs = np.reshape([[0.406, 0.456, 0.485], [0.225, 0.224, 0.229]], (2, 3, 1, 1))
    for label, (name, image) in enumerate(images.items()):
        assert_values(validate[name]["data"], (lbann_center_crop(image) / 255 - means) / stddevs, atol=1e-5)
        assert validate[name]["label"] == train[name]["label"] == label
    flat = np.reshape([9, 99, 199], (3, 1, 1)) * np.ones((224, 224))
    assert_values(train["cat.jpg"]["data"], (flat / 255 - means) / stddevs, atol=1e-5)


def test_lbann_image_preprocessor(outside, write):
    images = photographs(outside, write, "images", "list.txt")
    overrides = {"data_filedir": "images", "data_filename": "list.txt", "reader.train.validation_fraction": 0.25}
    roles = ("train", "validate", "test")
    train, validate, test = read(outside / "lbann/imagenet_v0.99.prototext", BATCH | overrides, roles=roles)
    for name, image in images.items():
        crop = lbann_center_crop(image)
        z_scores = (crop - crop.mean(axis=(1, 2), keepdims=True)) / crop.std(axis=(1, 2), keepdims=True)
        assert_values(test[name]["data"], z_scores, atol=1e-5)
    assert len(validate) == 1 and sorted([*train, *validate]) == list(images)
    for sample in (train | validate).values():
        assert_values(sample["data"].std(axis=(1, 2)), [1, 1, 1], atol=1e-4)


def test_lbann_mnist(outside, rng):
    data, labels = rng.integers(0, 2**15, (20, 1, 28, 28), dtype=np.int16), np.arange(20, dtype=np.int32) % 10
    np.savez("mnist.npz", data=data, labels=labels)
    source = outside / "lbann/data_reader_mnist_numpy_npz_int16.prototext"
    train, validate, test = read(source, BATCH | {"data_filename": "mnist.npz"}, roles=("train", "validate", "test"))
    assert (len(train), len(validate)) == (18, 2)
    for samples in (train | validate, test):
        for row in range(20):
            assert_values(samples[f"mnist.npz:{row}"]["data"], data[row] / 0x7FFF)
            assert samples[f"mnist.npz:{row}"]["labels"] == labels[row]


def test_lbann_jag(outside, write, rng):
    metadata = outside / "lbann/jag_100M_metadata.prototext"
    text = re.sub(r"#.*", "", metadata.read_text())
    keys, linear = {}, {}
    for kind in ("image", "scalar", "input"):
        keys[kind] = re.findall(r'"(.*?)"', re.search(rf"jag_{kind}_keys:\s*\[(.*?)\]", text, re.DOTALL)[1])
        params = re.search(rf"jag_{kind}_normalization_params: \[(.*?)\]", text, re.DOTALL)[1]
        linear[kind] = np.array(re.findall(r"scale: (\S+)\s+bias: (\S+)", params), float).T
    expected = {}
    with h5py.File("jag.h5", "w") as file:
        for name in map(str, range(10)):
            pieces = []
            for kind, prefix in (("image", "outputs/images"), ("scalar", "outputs/scalars"), ("input", "inputs")):
                shape = (len(keys[kind]), 64 * 64, 4) if kind == "image" else len(keys[kind])
                values = rng.random(shape, np.float32 if kind == "image" else np.float64)
                for key, value in zip(keys[kind], values, strict=True):
                    file[f"{name}/{prefix}/{key}"] = value.ravel() if kind == "image" else value
                values = values * linear[kind][0] + linear[kind][1]
                pieces.append(values.swapaxes(1, 2).ravel() if kind == "image" else values)
            expected[f"jag.h5:{name}"] = np.concatenate(pieces), pieces[-1]
    for name in ("index.txt", "t1_index.txt"):
        write(name, "CONDUIT_HDF5_EXCLUSION\n10 0 1\n.\njag.h5 10 0\n")
    overrides = {"sample_list": "index.txt", "trainer": 1, "data_set_metadata_filename": metadata}
    roles = ("train", "validate", "tournament", "test")
    parts = read(outside / "lbann/jag_conduit_reader.prototext", BATCH | overrides, roles=roles)
    assert [len(part) for part in parts] == [8, 1, 1, 1]
    for name, sample in (item for part in parts for item in part.items()):
        assert_values(sample["samples"], expected[name][0])
        assert_values(sample["responses"], expected[name][1])


@pytest.mark.parametrize("listing", ["hrrl/train", "exagan/inclusive", "exagan/exclusive"])
def test_lbann_schemas_and_lists(outside, rng, listing):
    path = outside / f"lbann/{listing}.sample_list"
    expected = {}
    for entry, count, _, *groups in map(str.split, path.read_text().splitlines()[3:]):
        with h5py.File(entry.lstrip("/"), "w") as file:
            for group in groups or [f"ID_{number}" for number in range(int(count))]:
                file[f"{group}/img"], file[f"{group}/sigma"] = expected[f"{entry}:{group}"] = (
                    rng.random((2, 3, 4)),
                    np.float32(rng.random()),
                )
    overrides = {
        "sample_list": path,
        "data_filedir": ".",
        "data_schema_filename": outside / "lbann/exagan/data_schema.yaml",
        "experiment_schema_filename": outside / "lbann/exagan/exp_schema.yaml",
    }
    roles = ("train", "validate", "tournament", "test")
    *parts, test = read(outside / "lbann/hrrl/probies_v3.prototext", BATCH | overrides, roles=roles)
    assert [name for part in parts for name in part] == list(test) == list(expected)  # the splits are the tail
    for name, (image, sigma) in expected.items():
        assert_values(test[name]["samples"], image.ravel())
        assert_values(test[name]["responses"], [sigma])


def test_caffe_hdf5(outside, write):
    os.symlink(outside / "caffe/src", "src")
    listing = Path("src/caffe/test/test_data/sample_data_list.txt").read_text()
    for part in ("train", "test"):
        write(f"examples/hdf5_classification/data/{part}.txt", listing)
    for samples in read(outside / "caffe/examples/hdf5_classification/train_val.prototxt", roles=("train", "test")):
        assert_values(np.stack([s["data"] for s in samples.values()]), np.arange(4800).reshape(20, 8, 6, 5))
        assert_values(np.stack([s["label"] for s in samples.values()]), np.arange(20)[:, None] % 10 + 1)


def test_caffe_images_with_a_mean_file(outside, write, rng):
    images = photographs(outside, write, "images", "list.txt")
    write("examples/_temp/file_list.txt", "".join(f"images/{name} {label}\n" for label, name in enumerate(images)))
    mean = rng.random((3, 256, 256), np.float32) * 255
    header = b"\x08\x01\x10\x03\x18\x80\x02\x20\x80\x02\x2a\x80\x80\x30"  # 1 x 3 x 256 x 256, then 786,432 bytes
    Path(write("data/ilsvrc12/imagenet_mean.binaryproto", "")).write_bytes(header + mean.astype("<f4").tobytes())
    train, test = read(outside / "caffe/examples/feature_extraction/imagenet_val.prototxt", roles=("train", "test"))
    for label, (name, image) in enumerate(images.items()):
        whole = planes(cv2.resize(image, (256, 256))) - mean
        assert_values(test[f"images/{name}"]["data"], whole[:, 14:241, 14:241], atol=1e-4)
        assert is_crop_of(train[f"images/{name}"]["data"], whole)
        assert test[f"images/{name}"]["label"] == label


def test_video_caffe(outside, write):
    folder = outside / "video-caffe"
    capture = cv2.VideoCapture(str(folder / "UCF-101_Rowing_g16_c03.avi"))
    frames = [capture.read()[1] for _ in range(48)]
    lines = gzip.decompress((folder / "c3d_ucf101_test_split1.txt.gz").read_bytes()).decode().splitlines()[:3]
    clips = [("frames", int(start), int(label)) for _, start, label in map(str.split, lines)]
    os.mkdir("frames")
    for number, frame in enumerate(frames, 1):
        cv2.imwrite(f"frames/image_{number:04d}.jpg", frame)
    for part in ("train", "test"):
        write(f"examples/c3d_ucf101/c3d_ucf101_{part}_split1.txt", "".join("{} {} {}\n".format(*c) for c in clips))
    roles = ("train", "test-on-train", "test-on-val")
    train, *tests = read(folder / "c3d_ucf101_train_test.prototxt", roles=roles)
    for _, start, label in clips:
        clip = [cv2.resize(cv2.imread(f"frames/image_{start + t:04d}.jpg"), (171, 128)) for t in range(16)]
        whole = planes(np.array(clip) - [90, 98, 102])
        assert is_crop_of(train[f"frames:{start}"]["data"], whole)
        for test in tests:
            assert_values(test[f"frames:{start}"]["data"], whole[..., 8:120, 29:141])
            assert test[f"frames:{start}"]["label"] == label


def lbann_samples(write, name, fields):
    text = f'data_reader {{ reader {{ name: "{name}" role: "train" {fields} }} }}'
    return list(read(write("configs/a.prototext", text), BATCH)[0].values())


def test_lbann_numpy(write, rng):
    rows = rng.integers(0, 5, (6, 2, 3)).astype(np.float64)
    np.save("a.npy", rows)
    samples = lbann_samples(write, "numpy", 'data_filename: "a.npy" disable_responses: true')
    for sample, row in zip(samples, rows.reshape(6, -1), strict=True):
        assert_values(sample["data"], row[:-1])
        assert_values(sample["labels"], row[-1], np.int64)


@pytest.mark.parametrize(("dtype", "factor"), [(np.int16, 0.5), (np.float32, 1)])
def test_lbann_npz_files_scale_only_int16(write, rng, dtype, factor):
    data = rng.integers(-99, 99, (3, 1, 2, 2)).astype(dtype)
    for number in range(3):
        np.savez(f"{number}.npz", data=data[number], frm=np.int32([number]), responses=[[number, 7]])
    write("lists/files.txt", "0.npz\n1.npz\n2.npz\n")
    fields = 'data_filename: "lists/files.txt" scaling_factor_int16: 0.5'
    samples = lbann_samples(write, "numpy_npz_conduit_reader", fields)
    assert [sample["labels"] for sample in samples] == [0, 1, 2]
    for number, sample in enumerate(samples):
        assert_values(sample["data"], data[number, 0] * factor)
        assert_values(sample["responses"], [number, 7])


def test_lbann_cosmoflow(write, rng):
    volumes = rng.integers(0, 99, (2, 4, 2, 2, 2), dtype=np.int16)
    for number, volume in enumerate(volumes):
        with h5py.File(f"{number}.hdf5", "w") as file:
            file["full"], file["unitPar"] = volume, np.arange(4.0) + number
    fields = 'data_file_pattern: "*.hdf5" hdf5_key_data: "full" hdf5_key_responses: "unitPar" num_responses: 4'
    samples = lbann_samples(write, "hdf5", fields)
    assert_values(np.stack([sample["data"] for sample in samples]), volumes)
    assert_values(samples[1]["responses"], [1, 2, 3, 4])


def test_schema_channels(write, rng):
    image = rng.integers(0, 99, (2, 3, 2))
    with h5py.File("a.h5", "w") as file:
        file["s/0.0/turned"], file["s/0.0/kept"], file["s/flat"] = image.ravel(), image, image
    schema = """
        0.0:
          metadata: {channels: 2, dims: [2, 3], scale: [2, 10], bias: [0, 1], layout: hwc}
          turned: {metadata: {transpose: chw}}
          kept:
        flat:
    """
    write("data.yaml", schema)
    write("experiment.yaml", "metadata: {coerce: double}\n0.0:\nflat:")
    write("list.txt", "CONDUIT_HDF5_INCLUSION\n1 0 1\n.\na.h5 1 0 s\n")
    fields = 'sample_list: "list.txt" data_schema_filename: "data.yaml" experiment_schema_filename: "experiment.yaml"'
    [sample] = lbann_samples(write, "hdf5_data_reader", fields)
    scaled = image * [2, 10] + [0, 1]
    assert_values(sample["0.0/turned"], planes(scaled), np.float64)
    assert_values(sample["0.0/kept"], scaled.reshape(2, 2, 3), np.float64)
    assert_values(sample["flat"], image.ravel(), np.float64)
