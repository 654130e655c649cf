"""Field specs, which mean the same for every format and kind of sample."""

from itertools import permutations

import h5py
import numpy as np
import pytest
from array_tools import Files, assert_same, numbers, save

from hpcreader.core.errors import ConfigError, DataError

ARRAYS = {
    "image": numbers((5, 24), ">f8"),
    "s/a": np.arange(5, dtype="i8"),
    "s/b": numbers((5, 2), "f4"),
    "s/tmp_c": numbers(5, "u1"),
}


@pytest.fixture(params=["hdf5 row", "hdf5 file", "hdf5 group", "numpy row", "numpy file"])
def field(request, tmp_path):
    name, sample = request.param.split()
    rows = [{path: values[row] for path, values in ARRAYS.items()} for row in range(5)]
    in_groups = {f"g{number}/{path}": values for number, row in enumerate(rows) for path, values in row.items()}
    contents = {"row": [ARRAYS], "file": rows, "group": [in_groups]}[sample]
    paths = [tmp_path / f"{number}.npz" for number in range(len(contents))]
    for path, arrays in zip(paths, contents, strict=True):
        save(path, arrays) if name == "hdf5" else np.savez(path, **arrays)
    return lambda **spec: Files(*paths, name=name, sample=sample, fields={"f": spec}).read()["f"]


def test_every_step_in_order(field):
    ours = field(
        path="/image", span=(6, None), dtype="float32", shape=(-1, 2, 3), scale=(1, 2, 3), bias=0.5, transpose=(2, 0, 1)
    )
    image = ARRAYS["image"][:, 6:].astype("f4").reshape(5, 3, 2, 3)
    assert_same(ours, (image * np.float32([1, 2, 3]) + np.float32(0.5)).transpose(0, 3, 1, 2))
    assert_same(field(path="image", span=(-1, None), shape=()), ARRAYS["image"][:, -1])


def test_packs(field):
    a, b, c = ARRAYS["s/a"], ARRAYS["s/b"], ARRAYS["s/tmp_c"]
    assert_same(field(pack=[{"path": "s/tmp_c", "scale": 2}, {"path": "s/b"}]), np.c_[c * np.float32(2), b])
    assert_same(
        field(path="s/*", exclude=["tmp_*"], dtype="float32", bias=(1, 2, 3)), (np.c_[a, b] + [1, 2, 3]).astype("f4")
    )


def test_a_stated_integer_type_stays(field):
    assert_same(field(path="s/a", dtype="int64", bias=-1), ARRAYS["s/a"] - 1)
    with pytest.raises(DataError, match="-1"):
        field(path="s/a", dtype="uint8", bias=-1)
    with pytest.raises(ConfigError, match="float dtype"):
        field(path="s/a", dtype="uint8", scale=0.5)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"path": "image", "shape": (5, -1)}, "24 values"),
        ({"path": "image", "span": (0, 25)}, "too few"),
        ({"path": "image", "scale": (1, 2)}, "2 values"),
        ({"path": "image", "transpose": (1, 0)}, "no order"),
        ({"path": "s/*"}, "give it a dtype"),
        ({"path": "s/*", "exclude": ["*"]}, "nothing matches"),
    ],
)
def test_a_spec_that_does_not_fit(field, spec, cause):
    with pytest.raises(DataError, match=f'field "f".*{cause}'):
        field(**spec)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (256, "u1"),
        (-1, "u8"),
        (2.0**63, "i8"),
        (np.uint64(2**63), "i8"),
        (np.nan, "i4"),
        (70000, "f2"),
        (1e39, "f4"),
        (np.nan, "?"),
    ],
)
def test_a_cast_never_wraps(tmp_path, value, dtype):
    path = save(tmp_path / "a.h5", {"x": np.array([1, value], type(value))})
    files = Files(path, fields={"x": {"dtype": np.dtype(dtype).name}})
    assert_same(files.read([0])["x"], np.ones(1, dtype))
    with pytest.raises(DataError, match=r'field "x".*cannot hold'):
        files.read()


def test_a_place_in_a_pack_means_the_same_in_every_file(tmp_path):
    for name, order in {"0": "ba", "1": "ab", "2": "ac"}.items():
        with h5py.File(tmp_path / name, "w", track_order=True) as file:
            for key in order:
                file[key] = [ord(key)]
    fields = {"f": {"path": "*"}}
    assert Files(tmp_path / "0", tmp_path / "1", fields=fields).on_another_rank().read([1])["f"].tolist() == [[98, 97]]
    with pytest.raises(DataError, match='only one of the two has "b"'):
        Files(tmp_path / "0", tmp_path / "2", fields=fields)


def files_of(folder, types, shape, name="data", **options):
    paths = [save(folder / f"{number}.h5", {name: np.ones((1, *shape), dtype)}) for number, dtype in enumerate(types)]
    return Files(*paths, **options)


@pytest.mark.parametrize(
    ("types", "shape"),
    [("u1 u2", (2, 2)), ("u1 f4", (2, 2)), ("u2 i2", (2, 2)), ("u1 i4", (2, 2)), ("u1 u2", (4,)), ("u1 i8 u2", (4,))],
)
def test_pixels_of_mixed_depth_are_refused_in_any_order(tmp_path, types, shape):
    for order in permutations(types.split()):
        with pytest.raises(DataError, match=r"different scales.*dtype"):
            files_of(tmp_path, order, shape)
    with pytest.raises(DataError, match="different scales"):
        files_of(tmp_path, types.split(), shape, fields={"data": {"scale": 0.5}})
    assert files_of(tmp_path, types.split(), shape, fields={"data": {"dtype": "float32"}}).read()["data"].all()


def test_groups_of_mixed_depth_are_refused(tmp_path):
    path = save(tmp_path / "a.h5", {"a/x": np.ones((2, 2), "u2"), "b/x": np.ones((2, 2), "u1")})
    with pytest.raises(DataError, match=r'group "b".*different scales'):
        Files(path, sample="group").read()


@pytest.mark.parametrize(
    ("types", "shape", "name"),
    [
        ("i4 i8", (), "data"),
        ("u1 u2", (), "data"),
        ("u1 f4", (1,), "data"),
        ("f4 f8", (2, 2), "data"),
        ("u2 i4", (4,), "tokens"),
        ("u1 i2", (4,), "data"),
        ("u1 i8", (2, 2), "mask"),
        ("u1 u2", (2, 2), "label"),
    ],
)
def test_harmless_mixtures_are_widened(tmp_path, types, shape, name):
    found = files_of(tmp_path, types.split(), shape, name).read()[name]
    assert_same(found, np.ones((2, *shape), np.result_type(*types.split())))


@pytest.mark.parametrize("bad", [3, -1, np.nan, [0, 3]])
@pytest.mark.parametrize("sample", ["row", "group"])
def test_a_label_field_keeps_within_num_labels(tmp_path, bad, sample):
    good = np.full_like(bad, 2)
    if sample == "row":
        path, name = save(tmp_path / "a.h5", {"y": [good, bad]}), "a.h5:1"
    else:
        path, name = save(tmp_path / "a.h5", {"p/y": good.ravel()[:1], "q/y": np.ravel(bad)}), "a.h5:q"
    files = Files(path, sample=sample, fields={"label": {"path": "y"}}, num_labels=3)
    assert np.all(files.read([0])["label"][0] == 2)
    with pytest.raises(DataError, match=f'{name}" has the label {np.ravel(bad)[-1]} .*allows 0 to 2'):
        files.read()
