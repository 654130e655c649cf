"""scikit-learn's handwritten digits, for the scripts in jobs/."""

import re
from pathlib import Path

import h5py
import numpy as np
import yaml
from PIL import Image

JOBS = Path(__file__).parent.parent / "jobs"
STEPS = 23  # an epoch: 1,409 samples in batches of 64, so the last step has one sample and leaves ranks empty
HELD_OUT = 388


def write_config(folder, kind):
    """Pixels are 0 to 16. The held-out samples are a list of their own."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    normalize = {"normalize": {"means": 0.3, "stddevs": 0.4, "max_value": 16}}
    readers = []
    for role, ids in (("train", order[HELD_OUT:]), ("validate", order[:HELD_OUT])):
        pixels, labels = digits.images[ids].astype(np.uint8), digits.target[ids]
        if kind == "hdf5":
            with h5py.File(folder / f"{role}.h5", "w") as file:
                file["data"], file["label"] = pixels[:, None].repeat(3, axis=1), labels
            reader = {"data_filename": f"{role}.h5", "sample": "row", "fields": ["data", "label"]}
        else:
            for sample, image in zip(ids, pixels, strict=True):
                Image.fromarray(image).save(folder / f"{sample}.png")
            (folder / f"{role}.txt").write_text("".join(map("{}.png {}\n".format, ids, labels)))
            reader = {"data_filename": f"{role}.txt"}
        augment = [{"cutout": {"length": 1}}] * (role == "train")
        readers.append(reader | {"name": kind, "role": role, "transforms": [*augment, normalize]})
    path = folder / f"{kind}.yaml"
    path.write_text(yaml.safe_dump({"mini_batch_size": 64, "last_batch": "short", "device": "cpu", "reader": readers}))
    return path


def command(script, config, folder, epochs):
    return list(map(str, [JOBS / script, config, folder, "--classes", 10, "--epochs", epochs]))


def accuracies(output):
    return [float(text) for text in re.findall(r"epoch \d+: accuracy ([\d.]+)", output)]
