"""Caffe's own test files and photographs."""

import made
import numpy as np
from PIL import Image

import hpcreader


def test_hdf5_test_files(outside):
    root = outside / "caffe"
    reader = {
        "name": "hdf5",
        "role": "test",
        "sample_list": root / "src/caffe/test/test_data/sample_data_list.txt",
        "data_filedir": root,
        "sample": "row",
        "fields": ["data", "label", "label2"],
    }
    with hpcreader.open(made.config(reader, batch=5)) as data:
        batches = [batch for _ in range(2) for batch in data["test"]]
    assert len(batches) == 8
    for k, batch in enumerate(batches):
        labels = np.arange(1, 6, dtype=np.float32)[:, None] + 5 * (k % 2)
        values = np.arange(1200, dtype=np.float32).reshape(5, 8, 6, 5) + 1200 * (k % 4)
        for name, expected in {"data": values, "label": labels, "label2": labels + 1}.items():
            np.testing.assert_array_equal(batch[name].numpy(), expected, strict=True)


def test_photographs_match_pillow(outside):
    folder = outside / "caffe/examples/images"
    reader = {"name": "image", "data_filedir": folder, "data_file_pattern": "*.jpg"}
    with hpcreader.open(made.config(reader)) as data:
        [batch] = data["train"]
    assert len(batch.names) == 4
    for name, image in zip(batch.names, batch["data"], strict=True):
        np.testing.assert_array_equal(image.permute(1, 2, 0), Image.open(folder / name).convert("RGB"))
