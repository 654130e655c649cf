"""Virtual datasets give their sources' values or an error, never fill values in their place."""

import h5py
import numpy as np
import pytest
from array_tools import Files, assert_same, few_descriptors, numbers, save
from h5py import h5d, h5p, h5s, h5t

from hpcreader.core.errors import DataError

#: The virtual shape for n sources of (4, 6), and where source i goes, and which part of it.
ARRANGEMENTS = {
    "joined": (lambda n: (4 * n, 6), lambda i, n: np.s_[4 * i : 4 * i + 4], np.s_[...]),
    "with gaps": (lambda n: (5 * n, 6), lambda i, n: np.s_[5 * i : 5 * i + 2], np.s_[1:3]),
    "stacked": (lambda n: (n, 4, 6), lambda i, n: np.s_[i], np.s_[...]),
    "one row each": (lambda n: (n, 6), lambda i, n: np.s_[i], np.s_[2]),
    "reshaped": (lambda n: (4 * n, 2, 3), lambda i, n: np.s_[4 * i : 4 * i + 4], np.s_[...]),
    "cropped": (lambda n: (4 * n, 2), lambda i, n: np.s_[4 * i : 4 * i + 4], np.s_[:, 1:3]),
    "side by side": (lambda n: (4, 6 * n), lambda i, n: np.s_[:, 6 * i : 6 * i + 6], np.s_[...]),
    "interleaved": (lambda n: (4 * n, 6), lambda i, n: np.s_[i::n], np.s_[...]),
}
NEED_ALL_AT_ONCE = {"side by side", "interleaved"}


def make_virtual(folder, arrangement, count):
    shape, place, part = ARRANGEMENTS[arrangement]
    layout = h5py.VirtualLayout(shape(count), "f4")
    for i in range(count):
        options = {"compression": "gzip"} if i % 2 else {}
        save(folder / f"part{i}.h5", {"x": numbers((4, 6), ["f4", "f4", ">i4"][i % 3], i)}, **options)
        layout[place(i, count)] = h5py.VirtualSource(f"part{i}.h5", "x", (4, 6))[part]
    with h5py.File(folder / "all.h5", "w") as file:
        file.create_virtual_dataset("x", layout, fillvalue=-1)
    with h5py.File(folder / "all.h5") as file:
        return folder / "all.h5", file["x"][()]


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_values_and_a_missing_source(tmp_path, arrangement):
    path, expected = make_virtual(tmp_path, arrangement, 3)
    assert_same(Files(path).read()["x"], expected)
    assert_same(Files(path).read([0, 2])["x"], expected[[0, 2]])
    assert_same(Files(path, sample="file").read()["x"], expected[None])

    files = Files(path)
    (tmp_path / "part1.h5").unlink()
    for attempt in (files.read, lambda: Files(path)):
        with pytest.raises(DataError, match=r"part1\.h5"):
            attempt()
    for datasets in ({"y": [1]}, {"x": numbers((2, 6))}):
        save(tmp_path / "part1.h5", datasets)
        with pytest.raises(DataError, match=r"part1\.h5"):
            Files(path).read()


@pytest.mark.parametrize("arrangement", ["joined", "cropped", "side by side"])
def test_more_sources_than_descriptors(tmp_path, arrangement):
    path, expected = make_virtual(tmp_path, arrangement, 100)
    with few_descriptors():
        if arrangement in NEED_ALL_AT_ONCE:
            with pytest.raises(DataError, match=r"part\d+\.h5.*Too many open files"):
                Files(path).read()
        else:
            assert_same(Files(path).read()["x"], expected)


@pytest.mark.parametrize("part", [np.s_[:, :], np.s_[:, :3]])
def test_a_virtual_source_in_the_same_file(tmp_path, part):
    path, expected = make_virtual(tmp_path, "joined", 3)
    with h5py.File(path, "r+") as file:
        layout = h5py.VirtualLayout(expected[part].shape, "f4")
        layout[:] = h5py.VirtualSource(".", "x", expected.shape)[part]
        file.create_virtual_dataset("outer", layout)
    assert_same(Files(path, fields=["outer"]).read()["outer"], expected[part])
    (tmp_path / "part2.h5").unlink()
    with pytest.raises(DataError, match=r"part2\.h5"):
        Files(path, fields=["outer"]).read()


def test_a_dataset_that_is_its_own_source(tmp_path):
    layout = h5py.VirtualLayout((4,), "f4")
    layout[:] = h5py.VirtualSource(".", "x", (4,))
    with h5py.File(tmp_path / "loop.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    with pytest.raises(DataError, match="its own source"):
        Files(tmp_path / "loop.h5").read()


def test_sources_named_by_a_pattern(tmp_path):
    for i in range(3):
        save(tmp_path / f"part{i}.h5", {"x": numbers((4, 6), seed=i)})
    space = h5s.create_simple((0, 6), (h5s.UNLIMITED, 6))
    space.select_hyperslab((0, 0), (h5s.UNLIMITED, 1), (4, 1), (4, 6))
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_virtual(space, b"part%b.h5", b"x", h5s.create_simple((4, 6)))
    with h5py.File(tmp_path / "all.h5", "w") as file:
        h5d.create(file.id, b"x", h5t.IEEE_F32LE, space, dcpl=creation)
    expected = np.concatenate([numbers((4, 6), seed=i) for i in range(3)])
    assert_same(Files(tmp_path / "all.h5").read()["x"], expected)
    save(tmp_path / "part1.h5", {"x": numbers((3, 6))}, chunks=(1, 6))
    with pytest.raises(DataError, match=r"part1\.h5 to have 24 values"):
        Files(tmp_path / "all.h5").read()


def test_a_source_too_small_for_a_strided_selection(tmp_path):
    layout = h5py.VirtualLayout((4,), "f4")
    layout[:] = h5py.VirtualSource("part.h5", "x", (8,))[::2]
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    save(tmp_path / "part.h5", {"x": numbers(7)}, chunks=(2,))
    assert_same(Files(tmp_path / "all.h5").read()["x"], numbers(7)[::2])
    save(tmp_path / "part.h5", {"x": numbers(6)}, chunks=(2,))
    with pytest.raises(DataError, match=r"part\.h5 to reach \(7,\)"):
        Files(tmp_path / "all.h5").read()


@pytest.mark.parametrize("in_one_block", [False, True])
def test_growing_sources_must_keep_up_with_each_other(tmp_path, in_one_block):
    values, creation = numbers((7, 2)), h5p.create(h5p.DATASET_CREATE)
    space, source = (h5s.create_simple((0, 2), (h5s.UNLIMITED, 2)) for _ in range(2))
    count, block = ((1, 1), (h5s.UNLIMITED, 2)) if in_one_block else ((h5s.UNLIMITED, 1), (1, 2))
    source.select_hyperslab((0, 0), count, (1, 1), block)
    for i in range(2):
        save(tmp_path / f"part{i}.h5", {"x": values[i::2]}, maxshape=(None, 2))
        space.select_hyperslab((i, 0), (h5s.UNLIMITED, 1), (2, 1), (1, 2))
        creation.set_virtual(space, f"part{i}.h5".encode(), b"x", source)
    with h5py.File(tmp_path / "all.h5", "w") as file:
        h5d.create(file.id, b"x", h5t.IEEE_F32LE, space, dcpl=creation)
    assert_same(Files(tmp_path / "all.h5").read()["x"], values)
    save(tmp_path / "part1.h5", {"x": values[1:5:2]}, maxshape=(None, 2))
    with pytest.raises(DataError, match=r"part1\.h5 to reach \(3, 2\)"):
        Files(tmp_path / "all.h5").read()
