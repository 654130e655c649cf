"""Transforms that only some samples get, on the GPU."""

import made

import hpcreader

STEPS = [
    {"random_resized_crop": {"height": 17, "width": 19, "p": 0.5}},
    {"pad": {"pad": 2, "p": 0.5}},
    {"resize": {"height": 9, "width": 8}},
    {"bgr": {"p": 0.5}},
    {"scale": {"scale": 0.5}},
    {"subtract_mean": {"means": 9, "p": 0.5}},
]


def test_they_equal_the_cpus_to_the_bit(kernels, tmp_path):
    reader, made_on = made.images(tmp_path, 3) | {"transforms": STEPS}, {}
    for device in "cuda", "cpu":
        with hpcreader.open(made.config(reader, batch=3, device=device)) as data:
            made_on[data["train"].stats()["path"]] = list(map(made.samples_of, data["train"]))
    assert made_on["gpu"] == made_on["cpu"]
