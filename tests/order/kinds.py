"""A small reader of every kind, each with random transforms, and the command line in this process."""

import csv
import io
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import av
import h5py
import made
import numpy as np
import yaml
from PIL import Image

from hpcreader.cli import main

FLIP = {"horizontal_flip": {"p": 0.5}}
NORMALIZE = {"normalize": {"means": [0.4, 0.5, 0.6], "stddevs": [0.2, 0.3, 0.4]}}
NOISE = {"call": {"function": "order.kinds:noise", "args": {"size": 0.5, "note": "007"}}}


def noise(sample, rng, size, note):
    assert note == "007"
    return sample | {"data": sample["data"] + size * rng.random()}


def listed(folder, lines):
    (folder / "list.txt").write_text("".join(f"{line}\n" for line in lines))
    return str(folder / "list.txt")


def pngs(folder):
    crop = {"random_resized_crop": {"height": 8, "width": 8}}
    return made.images(folder) | {"transforms": [crop, FLIP, NORMALIZE]}


def jpegs(folder):
    for sample in range(11):
        Image.fromarray(made.picture(sample, (70, 60))).save(folder / f"{sample}.jpg")
    transforms = [{"resize": {"height": 40, "width": 40}}, {"random_crop": {"height": 9, "width": 9}}]
    return {"name": "image", "data_filedir": str(folder), "data_file_pattern": "*.jpg", "transforms": transforms}


def rows(folder):
    return made.hdf5_rows(folder, [9, 1, 13], ragged=True, compression="gzip") | {"transforms": [NOISE]}


def _runs(folder):
    for number in range(3):
        with h5py.File(folder / f"{number}.h5", "w") as file:
            for run in range(5):
                file[f"é{run}/x"] = made.row(5 * number + run).astype("f8" if (number, run) == (2, 3) else "f4")
    fields = {"data": {"path": "x", "scale": 0.1, "span": [1, None]}, "pair": {"pack": ["x", "x"], "dtype": "float32"}}
    return {"name": "hdf5", "fields": fields, "transforms": [NOISE]}


def found_groups(folder):
    return _runs(folder) | {"sample": "group", "sample_list": listed(folder, ["0.h5", "1.h5", "2.h5"])}


def included_groups(folder):
    lines = [
        "MULTI-SAMPLE_INCLUSION",
        "10 5 3",
        folder,
        "0.h5 3 2 é4 é0 é2",
        "1.h5 5 0 é0 é1 é2 é3 é4",
        "2.h5 2 3 é1 é0",
    ]
    return _runs(folder) | {"sample_list": listed(folder, lines)}


def excluded_groups(folder):
    lines = ["MULTI-SAMPLE_EXCLUSION", "9 1 2", folder, "0.h5 4 1 é1", "1.h5 5 0"]
    return _runs(folder) | {"sample_list": listed(folder, lines)}


def numpy_files(folder):
    for sample in range(11):
        np.savez(folder / f"{sample}.npz", data=made.row(sample))
    names = listed(folder, [f"{sample}.npz {sample % 3}" for sample in range(11)])
    return {"name": "numpy", "sample": "file", "data_filename": names, "transforms": [NOISE]}


def numpy_rows(folder):
    for number, dtype in enumerate(["u1", "i2"]):
        np.save(folder / f"{number}.npy", np.arange(42, dtype=dtype).reshape(7, 6) + number)
    return {"name": "numpy", "sample": "row", "sample_list": listed(folder, ["0.npy", "1.npy"]), "transforms": [NOISE]}


def videos(folder):
    for number in range(4):
        with av.open(str(folder / f"{number}.mp4"), "w") as file:
            stream = file.add_stream("mpeg4", rate=25, options={"g": "4", "bf": "2"}, width=32, height=32)
            for frame in range(12):
                file.mux(stream.encode(av.VideoFrame.from_ndarray(made.picture(12 * number + frame, (32, 32)))))
            file.mux(stream.encode())
    lines = [
        f"{number}.mp4 {start}{number}" for number in range(4) for start in (["2 ", "7 ", "9 "] if number else [""])
    ]
    transforms = [{"random_crop": {"height": 20, "width": 20}}, FLIP]
    return {"name": "video", "data_filename": listed(folder, lines), "new_length": 3, "transforms": transforms}


def detections(folder):
    for sample in range(11):
        Image.fromarray(made.picture(sample)).save(folder / f"{sample}.png")
        (folder / f"{sample}.box").write_text("".join(f"dog {k + 2} 3 {k + 12} 15\n" for k in range(sample % 3)))
    (folder / "map.prototxt").write_text('item { name: "dog" label: 4 }')
    return {
        "name": "detection",
        "data_filename": listed(folder, [f"{sample}.png {sample}.box" for sample in range(11)]),
        "label_map_file": str(folder / "map.prototxt"),
        "transforms": ["ssd_expand", "ssd_crop", {"resize": {"height": 16, "width": 16}}, FLIP],
    }


KINDS = [pngs, jpegs, rows, found_groups, included_groups, excluded_groups, numpy_files, numpy_rows, videos, detections]


def damaged(folder, samples=(0, 9, 10)):
    reader = pngs(folder) | {"max_bad_samples": len(samples)}
    for sample in samples:
        (folder / f"{sample}.png").write_bytes(b"not a picture")
    return reader


def saved(folder, config):
    (folder / "job.yaml").write_text(yaml.safe_dump(config))
    return folder / "job.yaml"


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.status == 0, self.err
        header, *rows = csv.reader(io.StringIO(self.out, newline=""), delimiter="\t")
        assert header == ["epoch", "step", "rank", "id", "name", "label"]
        return [(*map(int, row[:4]), *row[4:]) for row in rows]


def command(*words):
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main(list(map(str, words)))
    return Ran(status, out.buffer.getvalue().decode(errors="surrogateescape"), err.getvalue())
