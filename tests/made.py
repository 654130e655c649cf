"""Small data sets whose every value follows from the sample's id."""

import h5py
import numpy as np
from PIL import Image


def row(sample, width=6):
    return np.float32(sample) * 1000 + np.arange(width, dtype=np.float32)


def ragged_row(sample):
    return np.arange(sample % 7, dtype=np.int32) + sample


def hdf5_rows(folder, counts=(40, 1, 62), width=6, ragged=False, **storage):
    """A reader over files of `data`, `label` (the id modulo 10) and perhaps `ragged`."""
    first = 0
    for number, count in enumerate(counts):
        ids = np.arange(first, first + count)
        with h5py.File(folder / f"part{number}.h5", "w") as file:
            file.create_dataset("data", data=np.stack([row(sample, width) for sample in ids]), **storage)
            file["label"] = ids % 10
            if ragged:
                column = file.create_dataset("ragged", (count,), h5py.vlen_dtype(np.int32))
                for place, sample in enumerate(ids):
                    column[place] = ragged_row(sample)
        first += count
    (folder / "rows.txt").write_text("".join(f"part{number}.h5\n" for number in range(len(counts))))
    fields = ["data", "label"] + ["ragged"] * ragged
    return {"name": "hdf5", "sample_list": str(folder / "rows.txt"), "sample": "row", "fields": fields}


def picture(sample, size=None):
    height, width = size or (20 + sample % 5, 24 + sample % 3)
    return np.random.default_rng(sample).integers(0, 4, (height, width, 3), np.uint8) * 80


def images(folder, count=23, size=None):
    """A reader over PNGs, labelled with the id modulo 5 by a label file in another order."""
    for sample in range(count):
        Image.fromarray(picture(sample, size)).save(folder / f"{sample}.png")
    names = "".join(f"{sample}.png\n" for sample in range(count))
    (folder / "images.txt").write_text(f"SINGLE-SAMPLE\n{count}\n{folder}\n{names}")
    (folder / "labels.txt").write_text("".join(f"{sample}.png {sample % 5}\n" for sample in reversed(range(count))))
    return {"name": "image", "sample_list": str(folder / "images.txt"), "label_filename": str(folder / "labels.txt")}


def config(*readers, batch=8, **top):
    return {"mini_batch_size": batch, "last_batch": "short", "device": "cpu", "reader": list(readers)} | top


def samples_of(batch):
    """Each sample as plain values that compare exactly."""
    return [
        (sample, {name: _plain(column[place]) for name, column in batch.items()})
        for place, sample in enumerate(batch.ids.tolist())
    ]


def _plain(tensor):
    array = tensor.cpu().numpy()
    return array.dtype.name, array.shape, array.tobytes()


def joined(per_rank):
    """From each rank's list of steps, the steps with their ranks' shares in order."""
    return [[sample for share in step for sample in share] for step in zip(*per_rank, strict=True)]
