"""A record of version 1 replays what its run had, even if today's `open` would refuse its config."""

import h5py
import made
import numpy as np
import pytest
from PIL import Image

import hpcreader

ARRAYS = {
    "data": np.arange(4 * 3 * 8 * 8, dtype=np.uint8).reshape(4, 3, 8, 8),
    "mask": np.arange(4 * 8 * 8, dtype=np.uint8).reshape(4, 8, 8) % 2 * 4,
    "boxes": np.ones((4, 2, 4)),
    "bands": np.arange(4 * 16 * 16 * 6.0).reshape(4, 16, 16, 6),
    "label": np.arange(4),
}
FLIP = {"horizontal_flip": {"p": 1}}


def old_record(accepted, **refused):
    """The record of a job with the `accepted` reader, as version 1 wrote it for one with these other keys."""
    with hpcreader.open(made.config(accepted | {"shuffle": False})) as data:
        record = data.record | {"hpcreader_run_record": 1}
    del record["readers"][0]["content"]
    reader = {key: value for key, value in (record["config"]["reader"][0] | refused).items() if value is not None}
    record["config"]["reader"] = [reader]
    with pytest.raises(hpcreader.ReaderError):
        hpcreader.open(record["config"])
    return record


@pytest.mark.parametrize(
    ("fields", "keys", "changed"),
    [
        (["data", "mask"], {"transforms": [FLIP]}, {"data": ARRAYS["data"][..., ::-1]}),
        (["data", "boxes"], {"transforms": ["bgr", FLIP]}, {"data": ARRAYS["data"][:, ::-1, :, ::-1]}),
        (["bands"], {"transforms": [FLIP]}, {"bands": ARRAYS["bands"][..., ::-1]}),
        (["data", "label"], {"num_labels": 2}, {}),
        (
            ["data", "mask"],
            {"transforms": [{"resize": {"height": 8, "width": 4, "antialias": False, "fields": ["mask"]}}]},
            {"mask": np.full((4, 8, 4), 2)},
        ),
    ],
)
def test_arrays(tmp_path, fields, keys, changed):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(ARRAYS)
    reader = {"name": "hdf5", "data_filename": str(tmp_path / "a.h5"), "sample": "row", "fields": fields}
    batch = hpcreader.replay(old_record(reader, **keys), epoch=0, step=0)
    np.testing.assert_equal({name: batch[name].numpy() for name in fields}, {n: (ARRAYS | changed)[n] for n in fields})


def test_a_dim_image_of_16_bits_loses_its_low_byte(tmp_path):
    Image.fromarray(values := np.arange(0, 4000, 50, np.uint16).reshape(8, 10)).save(tmp_path / "a.png")
    (tmp_path / "list.txt").write_text("a.png 0\n")
    reader = {"name": "image", "data_filename": str(tmp_path / "list.txt"), "pixels": "rgb8"}
    batch = hpcreader.replay(old_record(reader, pixels=None), epoch=0, step=0)
    np.testing.assert_equal(batch["data"][0].numpy(), [values >> 8] * 3)
