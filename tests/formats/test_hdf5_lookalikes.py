"""Files that are laid out alike are read without HDF5, and one that only seems so is not."""

import time

import h5py
import numpy as np
import pytest
from array_tools import Files, assert_same, numbers, overwrite

from hpcreader.core.errors import DataError
from hpcreader.formats.hdf5.files import Hdf5File

COUNT = 6


def write(path, seed, *, name="x", dtype="<i2", shape=(3, 4), scale=None, times=False, **options):
    with h5py.File(path, "w", **options) as file:
        dataset = file.create_dataset(name, data=numbers(shape, dtype, seed), track_times=times)
        file.create_dataset("more/unread", data=numbers(5, seed=seed), track_times=times)
        dataset.attrs["seed"] = seed
        if scale:
            dataset.attrs["scale_factor"] = np.float32(scale)
    return path


@pytest.fixture
def opened(monkeypatch):
    paths, usual = set(), Hdf5File._open
    monkeypatch.setattr(Hdf5File, "_open", lambda file: paths.add(file.path) or usual(file))
    return paths


@pytest.mark.parametrize("sample", ["row", "file"])
@pytest.mark.parametrize("options", [{}, {"libver": "latest"}, {"userblock_size": 512}, {"dtype": ">f8"}], ids=str)
def test_hdf5_opens_only_the_first_two(tmp_path, opened, sample, options):
    paths = [write(tmp_path / f"{seed}.h5", seed, **options) for seed in range(COUNT)]
    expected = [numbers((3, 4), options.get("dtype", "<i2"), seed) for seed in range(COUNT)]
    found = Files(*paths, sample=sample, fields=["x"]).read()["x"]
    assert_same(found, (np.concatenate if sample == "row" else np.stack)(expected))
    assert len(opened) == 2


def test_their_times_may_differ(tmp_path, opened):
    def three(seeds):
        return [
            [write(tmp_path / f"{v}{k}.h5", k, times=True, libver=v) for k in seeds] for v in ("earliest", "latest")
        ]

    early = three(range(3))
    time.sleep(1.1)
    for first, second in zip(early, three(range(3, COUNT)), strict=True):
        found = Files(*first, *second, sample="file", fields=["x"]).read()["x"]
        assert_same(found, [numbers((3, 4), "i2", seed) for seed in range(COUNT)])
    assert len(opened) == 4


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("odd", [{"dtype": ">i2"}, {"dtype": "<f2"}, {"shape": (4, 3)}, {"scale": 3}], ids=str)
def test_a_file_of_the_same_size_keeps_its_own_meaning(tmp_path, libver, odd):
    settings = [{"scale": 2, "dtype": "<i2", "shape": (3, 4)} | (odd if seed == 4 else {}) for seed in range(COUNT)]
    paths = [write(tmp_path / f"{seed}.h5", seed, libver=libver, **each) for seed, each in enumerate(settings)]
    assert len({path.stat().st_size for path in paths}) == 1
    for seed, (found, each) in enumerate(
        zip(Files(*paths, sample="file", fields=["x"]).read()["x"], settings, strict=True)
    ):
        assert_same(found, numbers(each["shape"], each["dtype"], seed).astype("f4") * each["scale"])


def test_another_name_is_noticed(tmp_path):
    paths = [write(tmp_path / f"{seed}.h5", seed, name="y" if seed == 4 else "x") for seed in range(COUNT)]
    with pytest.raises(DataError, match='"x"'):
        Files(*paths, sample="file", fields=["x"])


def test_equal_links_lead_to_each_folders_own_file(tmp_path):
    for seed in range(COUNT):
        (folder := tmp_path / str(seed)).mkdir()
        write(folder / "held.h5", seed)
        with h5py.File(folder / "link.h5", "w") as file:
            file["x"] = h5py.ExternalLink("held.h5", "x")
    found = Files(*(tmp_path / str(seed) / "link.h5" for seed in range(COUNT)), sample="file").read()["x"]
    assert_same(found, [numbers((3, 4), "i2", seed) for seed in range(COUNT)])


@pytest.mark.parametrize("target", range(3))
def test_links_to_one_of_the_files_all_lead_there(tmp_path, target):
    paths = [write(tmp_path / f"{seed}.h5", seed) for seed in range(COUNT)]
    for path in paths:
        with h5py.File(path, "a") as file:
            file["shared"] = h5py.ExternalLink(f"{target}.h5", "x")
    found = Files(*paths, sample="file", fields=["x", "shared"]).read()["shared"]
    assert_same(found, [numbers((3, 4), "i2", target)] * COUNT)


def test_sizes_may_alternate(tmp_path, opened):
    shapes = [(3, 4 + 4000 * (seed // 2 % 2)) for seed in range(12)]
    paths = [write(tmp_path / f"{seed}.h5", seed, shape=shape) for seed, shape in enumerate(shapes)]
    for seed, found in enumerate(Files(*paths, sample="file", fields=["x"]).read()["x"]):
        assert_same(found, numbers(shapes[seed], "i2", seed))
    assert len(opened) == 4


def test_damage_to_what_is_not_read_does_no_harm(tmp_path):
    paths = [write(tmp_path / f"{seed}.h5", seed) for seed in range(COUNT)]
    for path in paths:
        with h5py.File(path) as file:
            address = h5py.h5o.get_info(file["more/unread"].id).addr
        overwrite(path, address, b"\xff" * 16)
    found = Files(*paths, sample="file", fields=["x"]).read()["x"]
    assert_same(found, [numbers((3, 4), "i2", seed) for seed in range(COUNT)])
