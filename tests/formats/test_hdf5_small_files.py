"""Many small files that are written alike each keep their own meaning."""

import h5py
import numpy as np
import pytest
from array_tools import Files, assert_same, numbers, overwrite, save

from hpcreader.core.errors import DataError

COUNT = 6


def write(path, seed, *, name="x", dtype="<i2", shape=(3, 4), scale=None, **options):
    with h5py.File(path, "w", **options) as file:
        dataset = file.create_dataset(name, data=numbers(shape, dtype, seed))
        file.create_dataset("more/unread", data=numbers(5, seed=seed))
        dataset.attrs["seed"] = seed
        if scale:
            dataset.attrs["scale_factor"] = np.float32(scale)
    return path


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


@pytest.mark.parametrize("fields", [None, ["/x"]])
@pytest.mark.parametrize("odd", ["packed", "chunked", "linked", "swapped", "unwritten"])
def test_an_odd_file_among_plain_ones(tmp_path, fields, odd):
    expected = numbers((COUNT, 3, 4))
    paths = [save(tmp_path / f"{seed}.h5", {"x": values}) for seed, values in enumerate(expected)]
    with h5py.File(paths[4], "w", userblock_size=512) as file:
        if odd == "linked":
            file["x"] = h5py.ExternalLink(save(tmp_path / "held.h5", {"y": expected[4]}), "y")
        elif odd == "unwritten":
            expected[4] = file.create_dataset("x", (3, 4), "f4", fillvalue=7)
        else:
            file.create_dataset("x", data=expected[4], dtype=">f4", chunks=(2, 2) if odd == "chunked" else None)
        if odd == "packed":
            file["x"].attrs["add_offset"] = np.float32(1)
            expected[4] += 1
    assert_same(*Files(*paths, sample="file", fields=fields).read().values(), expected)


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


def test_damage_to_what_is_not_read_does_no_harm(tmp_path):
    paths = [write(tmp_path / f"{seed}.h5", seed) for seed in range(COUNT)]
    for path in paths:
        with h5py.File(path) as file:
            address = h5py.h5o.get_info(file["more/unread"].id).addr
        overwrite(path, address, b"\xff" * 16)
    found = Files(*paths, sample="file", fields=["x"]).read()["x"]
    assert_same(found, [numbers((3, 4), "i2", seed) for seed in range(COUNT)])
