"""Draws the example's pictures and writes its lists and HDF5 files, all into this folder."""

import random
from pathlib import Path

import h5py
import numpy as np
from PIL import Image, ImageDraw

HERE = Path(__file__).parent
CORNERS = {"triangle": 3, "square": 4, "hexagon": 6}

rng = random.Random(0)


def picture(corners):
    width, height = rng.randint(44, 64), rng.randint(44, 64)
    image = Image.new("RGB", (width, height), tuple(rng.randint(0, 90) for _ in range(3)))
    colour = tuple(rng.randint(130, 255) for _ in range(3))
    ImageDraw.Draw(image).regular_polygon((width // 2, height // 2, 17), corners, rng.randint(0, 90), colour)
    return image


labels = {}
for label, (shape, corners) in enumerate(CORNERS.items()):
    (HERE / "images" / shape).mkdir(parents=True, exist_ok=True)
    for number in range(16):
        labels[name := f"{shape}/{number:02}.png"] = label
        picture(corners).save(HERE / "images" / name, optimize=True)
(HERE / "train_sample_list.txt").write_text("\n".join(["SINGLE-SAMPLE", str(len(labels)), "images/", *labels, ""]))
(HERE / "train_labels.txt").write_text("".join(f"{name} {labels[name]}\n" for name in sorted(labels)))

for part in range(2):
    classes = np.arange(12) % len(CORNERS)
    pictures = [picture(list(CORNERS.values())[label]).resize((32, 32)) for label in classes]
    with h5py.File(HERE / f"test_{part}.h5", "w") as file:
        file.create_dataset("data", data=np.stack(pictures).transpose(0, 3, 1, 2), compression="gzip")
        file["label"] = classes
(HERE / "test_list.txt").write_text("test_0.h5\ntest_1.h5\n")
