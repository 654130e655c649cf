"""How long each command takes from its start to its answer, on a small list and on one of ImageNet's size."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import yaml
from PIL import Image

from benchmarks.lists import _make as make_lists
from benchmarks.report import Row
from hpcreader.cli import COMMANDS

EXAMPLE = Path(__file__).parents[1] / "sample_lists" / "example.yaml"
BATCH, STEP = 256, ("--epoch", "89", "--step", "7")


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    def row(work: str, limit: float | None, *words: object) -> Row:
        _run(folder, *words)  # fills the bytecode cache, as installing does
        wall, cpu, _ = min(_run(folder, *words) for _ in range(1 if quick else 3))
        against = ("the limit", limit) if limit else ("starting Python", bare)
        return Row(work, wall, *against, "s", 1 if limit else None, at_most=True, note=f"{cpu:.2f} s of CPU")

    bare = min(_timed(folder, [sys.executable, "-c", "pass"])[0] for _ in range(3))
    yield row("`--help`", 0.5, "--help")
    for name in COMMANDS:
        yield row(f"`{name} --help`", 0.5, name, "--help")
    yield row("`order`, the example's images", 0.5, "order", EXAMPLE, "--epoch", 0)
    yield row("`order`, the example's HDF5 rows", 0.5, "order", EXAMPLE, "--epoch", 0, "--role", "test")
    yield row("`replay`, the example", None, "replay", EXAMPLE, "--epoch", 0, "--step", 0, "--out", "batch.npz")
    yield row("`check`, the example", None, "check", EXAMPLE)
    yield row("`run`, the example", None, "run", EXAMPLE)

    count = 20_000 if quick else 1_281_167
    for kind, config in {"images": _images(folder, count), "HDF5 rows": _rows(folder, count)}.items():
        table = [line.split("\t") for line in _run(folder, "order", config, *STEP)[2].splitlines()[1:]]
        if kind == "images":
            _make_photos(folder / "photos", [cells[4] for cells in table])
        yield row(f"`order --step`, {count:,} {kind}", 3, "order", config, *STEP)
        yield row(f"`order --name`, {count:,} {kind}", 3, "order", config, *STEP[:2], "--name", table[0][4])
        yield row(f"`order`, all {count:,} {kind}", 3, "order", config, *STEP[:2])
        yield row(f"`replay`, {BATCH} of {count:,} {kind}", 3, "replay", config, *STEP, "--out", "batch.npz")
        with np.load(folder / "batch.npz") as batch:
            assert batch["ids"].tolist() == [int(cells[3]) for cells in table]
            assert np.array_equal(batch["label"], batch["ids"] // 1300)


def _run(folder: Path, *words: object) -> tuple[float, float, str]:
    return _timed(folder, [sys.executable, "-m", "hpcreader", *map(str, words)])


def _timed(folder: Path, command: list[str]) -> tuple[float, float, str]:
    """Wall time, CPU time and the output."""
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    with (folder / "output").open("wb") as output:
        before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        subprocess.run(command, cwd=folder, env=env, stdout=output, stderr=subprocess.PIPE, check=True)
        wall, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    with (folder / "output").open() as text:
        return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, text.read(2**16)


def _config(path: Path, **reader: object) -> Path:
    path.write_text(yaml.safe_dump({"mini_batch_size": BATCH, "reader": [reader]}))
    return path


def _images(folder: Path, count: int) -> Path:
    lists = make_lists(folder, count)[0].model_dump(include={"name", "sample_list", "label_filename"})
    transforms = [
        {"random_resized_crop": {"height": 224, "width": 224}},
        {"horizontal_flip": {"p": 0.5}},
        {"normalize": {"means": [0.485, 0.456, 0.406], "stddevs": [0.229, 0.224, 0.225]}},
    ]
    return _config(folder / "images.yaml", **lists, data_filedir="photos", transforms=transforms)


def _make_photos(folder: Path, names: list[str]) -> None:
    """Only these exist. Each is about as large as one of ImageNet's."""
    coarse = np.random.default_rng(0).integers(0, 256, (125, 166, 3), np.uint8)
    photo = Image.fromarray(coarse).resize((500, 375))
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        photo.save(folder / name, "JPEG", quality=90)


def _rows(folder: Path, count: int) -> Path:
    for number, ids in enumerate(np.array_split(np.arange(count), 128)):
        with h5py.File(folder / f"{number:03}.h5", "w") as file:
            file["data"], file["label"] = ids.astype(np.float32)[:, None].repeat(4, 1), ids // 1300
    return _config(folder / "rows.yaml", name="hdf5", sample="row", data_filedir=".", data_file_pattern="*.h5")
