"""No sample is both trained on and held out, whatever its file is called."""

import os
import random
from contextlib import nullcontext
from pathlib import Path

import h5py
import numpy as np
import pytest
from launching import on_ranks

from hpcreader.catalog.indexing import build_catalog
from hpcreader.catalog.leaks import refuse_shared_samples
from hpcreader.catalog.same_files import same_files
from hpcreader.comm import Cluster, join
from hpcreader.config import load_config
from hpcreader.core.errors import ConfigError
from hpcreader.core.meter import Meter
from hpcreader.core.strings import Strings
from hpcreader.order import select


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("d")
    os.symlink("d", "latest")
    for name in "a.jpg", "b.jpg", "a.avi":
        Path("d", name).touch()
    with h5py.File("d/rows.h5", "w") as file:
        for name in "x_train", "x_test", "y", "g/x", "g/z":
            file[name] = np.zeros((10, 4))
    with h5py.File("d/groups.h5", "w") as file:
        for name in "012":
            file[f"{name}/x"] = [0]


def selected(*readers):
    """Each reader's `lines` become its list."""
    readers = [dict(reader, sample_list=f"{place}.txt") for place, reader in enumerate(readers)]
    for reader in readers:
        Path(reader["sample_list"]).write_text(reader.pop("lines"))
    config = load_config({"mini_batch_size": 1, "reader": readers})
    return [(reader, catalog := build_catalog(reader), select(reader, catalog)) for reader in config.reader]


def shared(count):
    return pytest.raises(ConfigError, match=f"shares {count} of its samples") if count else nullcontext()


def image(lines, **keys):
    return {"name": "image", "lines": lines, **keys}


def clips(lines, **keys):
    return {"name": "video", "lines": lines, **keys}


def rows(lines="d/rows.h5", **keys):
    return {"name": "hdf5", "lines": lines, "sample": "row", "fields": ["y"], **keys}


def groups(*names, kind="INCLUSION"):
    counts = f"{len(names)} 0" if kind == "INCLUSION" else f"{3 - len(names)} {len(names)}"
    return {"name": "hdf5", "lines": f"CONDUIT_HDF5_{kind}\n{counts} 1\nd\ngroups.h5 {counts} {' '.join(names)}"}


HEAD = {"absolute_sample_count": 3, "split_seed": None}


@pytest.mark.parametrize(
    ("train", "held", "count"),
    [
        (image("d/a.jpg"), image("d/b.jpg"), 0),
        (image("d/b.jpg\nd/a.jpg"), image("a.jpg", data_filedir="latest"), 1),
        (image("gone.jpg"), image("gone.jpg"), 1),
        (image("d/a.jpg\nd/b.jpg", absolute_sample_count=1, split_seed=None), image("d/b.jpg"), 0),
        (image("d/a.jpg"), {"name": "detection", "lines": "d/a.jpg a.xml"}, 1),
        (image("d/a.jpg"), image("d/a.jpg", shares_samples=True), 0),
        (image("d/a.jpg", shares_samples=True), image("d/a.jpg"), 1),
        (image("d/a.jpg"), image("d/a.jpg", role="train_eval"), 0),
        (image("d/a.jpg"), image("d/a.jpg", role="latest_values"), 0),
        *[(image("d/a.jpg"), image("d/a.jpg", role=role), 1) for role in ("eval", "Testing", "ood_val2", "hold-out")],
        (image("d/a.jpg"), image("d/a.jpg", role="valset"), 1),
        *[(image("d/a.jpg", role=role, shuffle=True), image("d/a.jpg"), 1) for role in ("training", "finetune")],
        (image("d/a.jpg", role="predict"), image("d/a.jpg"), 0),
        (image("d/a.jpg", role="validate", shuffle=True), image("d/a.jpg"), 0),
        (rows(), rows("latest/rows.h5"), 10),
        (rows(), rows(**HEAD), 3),
        (rows(**HEAD), rows(sample="file"), 1),
        (rows(validation_fraction=0.8, split_seed=None), rows(**HEAD), 2),
        (rows(fields={"data": "x_train"}), rows(fields={"data": "x_test"}), 0),
        (rows(fields={"a": "x_train"}), rows(fields={"b": {"pack": ["y", "/x_train"]}}), 10),
        (rows(fields={"a": "g/*"}), rows(fields={"a": "g/x"}), 10),
        (rows(fields={"y": {"span": [0, 3]}}), rows(fields={"y": {"span": [3, None]}}), 0),
        (groups("0", "1"), groups("2"), 0),
        (groups("0", "1"), groups("2", "/1"), 1),
        (groups("2", kind="EXCLUSION"), groups("2"), 0),
        (groups("1", kind="EXCLUSION"), groups("2"), 1),
        (clips("d/a.avi 1 0\nd/a.avi 33 0"), clips("d/a.avi 17 0\nd/a.avi 49 0"), 0),
        (clips("d/a.avi 1 0\nd/a.avi 33 0"), clips("latest/a.avi 16 0\nd/a.avi 17 0\nd/a.avi 18 0"), 2),
        (clips("d/a.avi 1 0", frame_stride=2), clips("d/a.avi 17 0"), 1),
        (clips("d/a.avi 0"), clips("d/a.avi 900 0"), 1),
    ],
)
def test_readers_are_compared_sample_by_sample(train, held, count):
    readers = selected({"role": "test"} | held, train)
    with shared(count):
        refuse_shared_samples(readers)


def test_the_message_names_both_lines_and_the_remedy():
    message = r'"latest/a.jpg" \(.*1.txt:1\) .* "d/a.jpg" \(.*0.txt:2\).*reader.validate.shares_samples=true'
    with pytest.raises(ConfigError, match=message):
        refuse_shared_samples(selected(image("d/b.jpg\nd/a.jpg"), image("latest/a.jpg", role="validate")))


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize(
    ("reader", "lines", "count"),
    [
        (image, "d/a.jpg\nother", 1),
        (image, "d/a.jpg\nother\nd/b.jpg\nd/c.jpg", 0),
        (rows, "d/rows.h5\nother", 10),
        (clips, "d/a.avi 1 0\nother 99 0", 1),
    ],
)
def test_a_linked_file_never_falls_on_both_sides_of_a_split(link, reader, lines, count):
    link(lines.split()[0], "other")
    split = {"validation_fraction": 0.5, "split_seed": None, "split_by": "file"}
    with shared(count):
        selected(reader(lines, **split))
    assert selected(reader(lines)) and selected(reader(lines, shares_samples=True, **split))


def tangle(folder, seed):
    """Paths in folders large and small, among them links of all kinds and missing files."""
    rng, paths = random.Random(seed), []
    for number, size in enumerate([40, 3, 25, 9]):
        os.makedirs(here := f"{folder}/{seed}/{number}")
        os.symlink(here, f"{here}.link")
        for name in range(size):
            path, target = f"{here}/{name}", rng.choice([path for path in paths if os.path.exists(path)] or [None])
            make = rng.choice([os.link, os.symlink, None, None, None]) if target else None
            make(os.path.realpath(target), path) if make else Path(path).touch()
            spellings = [path, path, f"{here}.link/{name}", f"{here}//{name}", f"{path}.gone"]
            paths += rng.sample(spellings, rng.choice([1, 2]))
    rng.shuffle(paths)
    keys = [os.stat(path).st_ino if os.path.exists(path) else path for path in paths]
    return paths, [keys.index(key) for key in keys]


@pytest.mark.parametrize("seed", range(4))
def test_files_are_told_apart_as_stat_does(tmp_path, seed):
    paths, expected = tangle(tmp_path, seed)
    assert same_files(lambda: Strings.of(paths), Cluster(), Meter()).tolist() == expected


def test_a_file_system_that_lists_made_up_inodes(tmp_path, monkeypatch):
    class Child:
        def __init__(self, real):
            self.path, self.is_symlink, self.inode = real.path, real.is_symlink, lambda: hash(real.path) % 2**32

    paths, expected = tangle(tmp_path, 0)
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: Listed(map(Child, list(scandir(folder)))))
    assert same_files(lambda: Strings.of(paths), Cluster(), Meter()).tolist() == expected


class Listed(nullcontext):
    def __iter__(self):
        return self.enter_result


def counting_stats(paths, cluster):
    stat, calls = os.stat, []
    os.stat = lambda path, **options: calls.append(path) or stat(path, **options)
    try:
        found = same_files(lambda: Strings.of(paths), cluster, Meter())
    finally:
        os.stat = stat
    return found.tolist(), sum(isinstance(path, bytes) for path in calls)


def test_plain_files_cost_one_stat_a_folder(tmp_path):
    paths = [f"{tmp_path}/d/{name}" for name in range(500)]
    for path in paths:
        Path(path).touch()
    assert counting_stats(paths, Cluster()) == (list(range(500)), 1)


def together(links, paths, readers):
    cluster = join()
    with shared(1):
        refuse_shared_samples(readers, cluster)
    return counting_stats(links, cluster)[1], counting_stats(paths, cluster)[0]


def test_ranks_share_the_work(tmp_path):
    links = [f"{tmp_path}/d/{name}" for name in range(512)]
    for path in links:
        Path(f"{path}.real").touch()
        os.symlink(f"{path}.real", path)
    paths, expected = tangle(tmp_path, 0)
    readers = selected(image("d/a.jpg"), image("latest/a.jpg", role="test"))
    assert on_ranks(together, links, paths, readers, ranks=2, nodes=2).results == [(256, expected)] * 2
