"""One group a sample, against plain h5py."""

import h5py
import numpy as np
import pytest
from array_tools import Files, assert_same, members, numbers, overwrite, save
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hpcreader.core.errors import ConfigError, DamagedSample, DataError
from hpcreader.formats.hdf5.group_samples import GroupSamples


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.h5"


def compact():
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_layout(h5py.h5d.COMPACT)
    return {"dcpl": creation}


def runs(path, names, **options):
    with h5py.File(path, "w", **options) as file:
        for number, name in enumerate(names):
            file[f"{name}/in/x"] = number
    return path


def groups(path, **options):
    files = Files(path, sample="group", **options)
    return dict(zip(files.groups, files.on_another_rank().read()["in/x"].tolist(), strict=True))


@settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_groups_that_differ_in_any_way_give_h5pys_values(path, data):
    storage = st.sampled_from([dict, compact, lambda: {"compression": "gzip"}, lambda: {"track_times": True}])
    kinds = st.tuples(st.sampled_from(["<f4", ">f4", "<i4", "<f8"]), st.sampled_from([(2, 3), (3, 2), (0, 3)]), storage)
    usual, options = data.draw(kinds), {"libver": data.draw(st.sampled_from(["earliest", "latest"]))}
    options |= {"userblock_size": data.draw(st.sampled_from([0, 512])), "track_order": data.draw(st.booleans())}
    count = data.draw(st.integers(1, 30))
    with h5py.File(path, "w", **options) as file:
        for number in range(count):
            dtype, shape, how = usual if data.draw(st.integers(0, 5)) else data.draw(kinds)
            dataset = file.create_dataset(f"s{number:02}/a/x", shape, dtype, **how())
            if data.draw(st.integers(0, 9)):
                dataset[...] = numbers(shape, dtype, number)
            file[f"s{number:02}/n"] = number
        expected = [file[f"s{number:02}/a/x"][()] for number in range(count)]
    files = Files(path, sample="group")
    if data.draw(st.booleans()):
        files.on_another_rank().read([count - 1])
    found = files.read()
    assert found["n"].tolist() == list(range(count))
    for ours, theirs in zip(found["a/x"], expected, strict=True):
        assert_same(ours, theirs.astype(np.result_type(*expected)))


@pytest.mark.parametrize("how", [dict, compact])
@pytest.mark.parametrize("options", [{}, {"libver": "latest"}, {"userblock_size": 1024, "track_order": True}])
def test_like_datasets_are_read_without_opening_them(path, monkeypatch, how, options):
    with h5py.File(path, "w", **options) as file:
        for number in range(600):
            dataset = file.create_dataset(f"s{number:03}/x", data=numbers(3, ">f4", number), track_times=True, **how())
            dataset.attrs["units"] = f"m{number}"
    monkeypatch.setattr(GroupSamples, "_load_one", None)
    assert_same(Files(path, sample="group").read()["x"], [numbers(3, "f4", number) for number in range(600)])


def test_all_groups_in_the_files_order(path):
    assert list(groups(runs(path, ["b", "é c", "a"])).items()) == [("a", 2), ("b", 0), ("é c", 1)]
    with h5py.File(runs(path, ["b", "c", "a"], track_order=True), "r+") as file:
        file["notes"] = "no sample"
    assert list(groups(path)) == ["b", "c", "a"]


def test_the_fields_tell_the_depth(path):
    assert groups(runs(path, ["r/1", "r/0", "s/0"]), fields=["in/x"]) == {"r/0": 1, "r/1": 0, "s/0": 2}


def test_inclusion_keeps_the_listed_order(path):
    runs(path, ["r/0", "r/1", "r/2"])
    assert list(groups(path, members=members(["r/2", "/r/0/"])).items()) == [("r/2", 2), ("/r/0/", 0)]
    for name in ("r/7", "q/7", "r/0/in/x"):
        with pytest.raises(DataError, match=f'no group "{name}"'):
            groups(path, members=members(["r/0", name]))
    with pytest.raises(ConfigError, match="names groups"):
        Files(path, members=members(["r/0"]))


def test_exclusion(path):
    def excluding(*names, leaving, **options):
        return list(groups(path, members=members(names, included=[leaving], exclude=True), **options))

    runs(path, ["c", "b", "a"], track_order=True)
    assert excluding("b", leaving=2) == ["c", "a"]
    runs(path, ["r/2", "r/1", "s/0"])
    assert excluding("r/1", leaving=2) == ["r/2", "s/0"]
    assert excluding(leaving=3) == excluding(leaving=3, fields=["in/x"]) == ["r/1", "r/2", "s/0"]
    with pytest.raises(DataError, match="has 2 groups besides the 1 excluded, but the list says 3"):
        excluding("r/1", leaving=3)
    with pytest.raises(DataError, match='no group "q/9"'):
        excluding("q/9", leaving=3)
    with pytest.raises(DataError, match="one depth"):
        excluding("r/1", "s", leaving=1)


def test_linked_groups_and_datasets(path, tmp_path):
    runs(tmp_path / "other.h5", ["q", "p"])
    with h5py.File(runs(path, ["a", "b"]), "r+") as file:
        file["c"] = h5py.ExternalLink("other.h5", "q")
        file["d/in"] = h5py.ExternalLink("other.h5", "p/in")
        file["e/in/x"] = h5py.SoftLink("/b/in/x")
        file["a/in/x"][()], file["b/in/x"][()] = 10, 11
    assert groups(path) == {"a": 10, "b": 11, "c": 0, "d": 1, "e": 11}
    assert groups(path, members=members(["c", "a", "b"])) == {"c": 0, "a": 10, "b": 11}


@pytest.mark.parametrize("fields", [None, ["x", "y"], {"all": {"path": "*"}}])
def test_a_group_that_lacks_a_dataset_is_named(path, fields):
    save(path, {"a/x": 1, "a/y": 2, "b/x": 3, "b/z": 4})
    with pytest.raises(DataError, match=r'group "b".*y'):
        Files(path, sample="group", fields=fields).read()


def test_a_group_with_one_more_dataset_is_named(path):
    save(path, {"a/g/x": 1, "b/g/x": 3, "b/g/z": 4})
    with pytest.raises(DataError, match=r'group "b".*g/z'):
        Files(path, sample="group").read()
    assert Files(path, sample="group", fields={"g": {"path": "g/*", "exclude": ["z"]}}).read()["g"].tolist() == [
        [1],
        [3],
    ]


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_each_group_is_unpacked_by_its_own_attributes(path, libver):
    with h5py.File(path, "w", libver=libver) as file:
        file.update({f"{name}/x": np.int16([1, 2]) for name in "abcd"})
        for name, scale in zip("abc", np.float32([2, 2, 3]), strict=True):
            file[f"{name}/x"].attrs["scale_factor"] = scale
    assert Files(path, sample="group").read()["x"].tolist() == [[2, 4], [2, 4], [3, 6], [1, 2]]


def test_compounds_and_sequences(path):
    with h5py.File(path, "w") as file:
        for number in range(3):
            file[f"s{number}/t"] = np.array((number, 0.5), [("n", ">i2"), ("f", "f4")])
            file.create_dataset(f"s{number}/v", (1,), h5py.vlen_dtype(np.dtype("i4")))[0] = np.arange(number + 2)
    data = Files(path, sample="group").read()
    assert_same(data["t/n"], np.int16([0, 1, 2]))
    assert [row.tolist() for row in data["v"]] == [[0, 1], [0, 1, 2], [0, 1, 2, 3]]


def test_a_bad_chunk_damages_only_its_group(path):
    with h5py.File(save(path, {f"{name}/x": numbers(200) for name in "abc"}, compression="gzip")) as file:
        offset = file["b/x"].id.get_chunk_info(0).byte_offset
    overwrite(path, offset + 20, b"\x13" * 8)
    files = Files(path, sample="group")
    with pytest.raises(DamagedSample):
        files.read([1])
    assert_same(files.read([0, 2])["x"], [numbers(200)] * 2)


def test_files_with_no_groups(path, tmp_path):
    assert Files(save(tmp_path / "empty.h5", {}), runs(path, ["a"]), sample="group").groups == ["a"]
    with pytest.raises(DataError, match="sample: row"):
        Files(save(path, {"x": [1]}), sample="group")
