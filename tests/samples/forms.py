"""A reader for each thing that a sample can be, over made data, beside the answer that plain NumPy gives."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import h5py
import numpy as np

YEARS = (14, 9, 17)
GRID = (4, 6, 10)
MEANS, STDDEVS = np.array([1.0, 2, 3, 4]), np.array([2.0, 4, 8, 16])


class Form(NamedTuple):
    reader: dict
    ids: list[int]  # of its own role
    expected: Callable  # from an id to the sample


def listed(folder, name, files):
    (folder / name).write_text("".join(f"{file}\n" for file in files))
    return str(folder / name)


def write(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array
    return path.name


def weather(folder):
    """All the rows, and the list of the files that have them."""
    rows = np.random.default_rng(0).integers(0, 999, (sum(YEARS), *GRID)).astype(np.float32)
    parts = np.split(rows, np.cumsum(YEARS)[:-1])
    return rows, listed(folder, "years.txt", [write(folder / f"{1979 + k}.h5", fields=p) for k, p in enumerate(parts)])


def anchors(lengths, before, after, every=1):
    firsts = np.cumsum([0, *lengths]).tolist()
    return [row for a, b in pairwise(firsts) for row in range(a + before, b - after, every)]


def windows(folder):
    rows, years = weather(folder)
    ground = np.arange(60, dtype=np.int16).reshape(GRID[1:])
    np.save(folder / "means.npy", MEANS.reshape(1, 4, 1, 1))
    write(folder / "stats.h5", std=STDDEVS, z=ground)
    fields = {
        "input": {"path": "fields", "offsets": [-2, 0]},
        "target": {"path": "fields", "offsets": 1},
        "ground": {"file": str(folder / "stats.h5"), "path": "z"},
    }
    statistics = {"means": str(folder / "means.npy"), "stddevs": f"{folder}/stats.h5:std"}
    transforms = [
        {"horizontal_flip": {"p": 1, "fields": list(fields)}},
        {"normalize": statistics | {"fields": ["input", "target"]}},
    ]
    scaled = ((rows - MEANS[:, None, None]) / STDDEVS[:, None, None]).astype(np.float32)[..., ::-1]
    return Form(
        {"name": "hdf5", "sample_list": years, "sample": "window", "fields": fields, "transforms": transforms},
        anchors(YEARS, 2, 1),
        lambda i: {"input": scaled[[i - 2, i]], "target": scaled[i + 1], "ground": ground[:, ::-1]},
    )


def rollouts(folder):
    rows, years = weather(folder)
    reader = {"name": "hdf5", "sample_list": years, "sample": "window", "window": {"across_files": True, "every": 3}}
    return Form(
        reader | {"fields": {"data": {"path": "fields", "offsets": "0:6"}}},
        anchors([sum(YEARS)], 0, 5, 3),
        lambda i: {"data": rows[i : i + 6]},
    )


def tokens(folder):
    text = np.random.default_rng(1).integers(0, 50_000, 1500).astype(np.uint16)
    np.save(folder / "a.npy", text[:1000])
    np.save(folder / "b.npy", text[1000:])
    fields = {"x": {"path": "data", "offsets": "0:32"}, "y": {"path": "data", "offsets": "1:33"}}
    reader = {"name": "numpy", "sample_list": listed(folder, "text.txt", ["a.npy", "b.npy"]), "sample": "window"}
    return Form(
        reader | {"window": {"every": 32}, "fields": fields},
        anchors([1000, 500], 0, 32, 32),
        lambda i: {"x": text[i : i + 32], "y": text[i + 1 : i + 33]},
    )


def series(folder):
    rng = np.random.default_rng(3)
    readings, load = rng.integers(0, 999, (60, 4)).astype(np.float32), rng.integers(0, 999, 60).astype(np.int16)
    fields = {"past": {"path": "readings", "offsets": "-5:0"}, "future": {"path": "load", "offsets": "0:3"}}
    transforms = [
        {"normalize": {"means": MEANS.tolist(), "stddevs": STDDEVS.tolist(), "fields": ["past"]}},
        {"scale": {"scale": 0.5, "fields": ["future"]}},
    ]
    files = listed(folder, "meters.txt", [write(folder / "meters.h5", readings=readings, load=load)])
    scaled = ((readings - MEANS) / STDDEVS).astype(np.float32)
    return Form(
        {"name": "hdf5", "sample_list": files, "sample": "window", "fields": fields, "transforms": transforms},
        anchors([60], 5, 2),
        lambda i: {"past": scaled[i - 5 : i], "future": load[i : i + 3] / np.float32(2)},
    )


def molecules(count=41, seed=2):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 12, count)
    return [
        {
            "pos": rng.random((n, 3), np.float32),
            "edges": rng.integers(0, n, (rng.integers(0, 20), 2)),
            "y": rng.random(),
        }
        for n in sizes
    ]


def graphs(folder):
    samples = molecules()
    with h5py.File(folder / "molecules.h5", "w") as file:
        for number, sample in enumerate(samples):
            file.create_group(f"m{number:03}").update(sample)
    fields = {"pos": {"collate": "concat"}, "edges": {"collate": "concat", "index_into": "pos"}, "y": {}}
    reader = {"name": "hdf5", "data_filename": str(folder / "molecules.h5"), "sample": "group", "fields": fields}
    return Form(reader, list(range(len(samples))), samples.__getitem__)


def samples_in(batch):
    """Each sample by itself, with its row numbers counted from its own first row again."""
    offsets = {name: each.tolist() for name, each in batch.offsets.items()}
    for k, sample in enumerate(batch.ids.tolist()):
        arrays = {n: (c[offsets[n][k] : offsets[n][k + 1]] if n in offsets else c[k]).numpy() for n, c in batch.items()}
        yield sample, arrays | ({"edges": arrays["edges"] - offsets["pos"][k]} if "edges" in offsets else {})


def plain(batch):
    return [
        (i, {n: (a.dtype.name, a.shape, a.tobytes()) for n, a in arrays.items()}) for i, arrays in samples_in(batch)
    ]


FORMS = {form.__name__: form for form in (windows, rollouts, tokens, series, graphs)}
