"""netCDF4 files, against netCDF4-python."""

import h5py
import netCDF4
import numpy as np
import pytest
from array_tools import Files, assert_same, save

from hpcreader.core.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")  # netCDF4's, on attributes
TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.nc"


def add(group, name, dimensions, values, fill=None, **attributes):
    """Store exactly these numbers and attributes."""
    for dimension, length in zip(dimensions, values.shape, strict=True):
        if dimension not in group.dimensions:
            group.createDimension(dimension, length)
    variable = group.createVariable(name, values.dtype, dimensions, fill_value=fill)
    variable.set_auto_maskandscale(False)
    variable.setncatts(attributes)
    variable[...] = values
    return variable


def write(path, values, name="v", dimensions=("time",), **attributes):
    with netCDF4.Dataset(path, "w") as file:
        add(file, name, dimensions, values, **attributes)
    return path


def random_variable(rng, group, name, dimensions, lengths):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    dtype = np.dtype(pick(*TYPES))
    pool = np.array([*rng.integers(-50, 100, 6).astype(dtype), netCDF4.default_fillvals[dtype.str[1:]]], dtype)
    low, high = np.sort(rng.choice(pool[:-1], 2))
    attributes = {
        "scale_factor": pick(np.float32(0.25), 0.1, 1.0),
        "add_offset": pick(np.float32(3), -273.15, 0.0),
        "missing_value": pick(pool[1], pool[1:3], "none", 1e300, 0.5),
        "valid_range": pick(np.array([low, high]), "any", np.array([low])),
        "valid_min": low,
        "valid_max": high,
        "_Unsigned": pick("true", "True", "false"),
    }
    options = pick({}, {"zlib": True}, {"endian": "big"}) if dimensions else {}
    fill = pick(None, None, False, pool[0], np.nan if dtype.kind == "f" else pool[0])
    stored = dtype.newbyteorder(">") if "endian" in options else dtype
    variable = group.createVariable(name, stored, dimensions, fill_value=fill, **options)
    variable.set_auto_maskandscale(False)
    variable.setncatts({key: value for key, value in attributes.items() if rng.random() < 0.25})
    shape = [lengths[dimension] for dimension in dimensions]
    if fill is not False and shape and name != "full":
        shape[0] = pick(shape[0], rng.integers(shape[0] + 1))  # the rest is never written
    if all(shape):
        variable[tuple(map(slice, shape)) or ...] = rng.choice(pool, shape)


def random_group(rng, group):
    lengths = {"time": 5, "y": 3, "x": 3}
    for name, length in lengths.items():
        group.createDimension(name, None if name == "time" and rng.random() < 0.5 else length)
    random_variable(rng, group, "full", ("time",), lengths)
    for name, dimensions in {"a": "time y x", "b": "time x", "time": "time", "x": "time x", "y": "time"}.items():
        random_variable(rng, group, name, dimensions.split(), lengths)
    random_variable(rng, group, "scalar", (), lengths)


def assert_like_netcdf4(ours, variable):
    expected = np.ma.filled(np.ma.asarray(variable[...]).astype("f8"), np.nan)
    np.testing.assert_allclose(ours, expected, rtol=1e-6, atol=1e-4, strict=True, err_msg=str(variable))


@pytest.mark.parametrize("seed", range(20))
def test_random_variables_give_netcdf4s_values(path, seed):
    rng = np.random.default_rng(seed)
    with netCDF4.Dataset(path, "w") as file:
        for name in "pq":
            random_group(rng, file.createGroup(name))
    with netCDF4.Dataset(path) as file:
        names = list(file["p"].variables)
        paths = [f"{group}/{name}" for group in "pq" for name in names]
        whole = Files(path, sample="file", fields={name: {"dtype": "float64"} for name in paths}).read()
        groups = Files(path, sample="group", fields={name: {"dtype": "float64"} for name in names}).read()
        rows = Files(path, fields={name: {"dtype": "float64"} for name in paths if "scalar" not in name}).read()
        stored = Files(path, sample="file", unpack=False).read()
        assert stored.keys() == set(paths)
        for name in paths:
            assert_like_netcdf4(whole[name][0], file[name])
            assert_like_netcdf4(groups[name[2:]]["pq".index(name[0])], file[name])
            if name in rows:
                assert_like_netcdf4(rows[name], file[name])
            file[name].set_auto_maskandscale(False)
            assert_same(stored[name][0, ...], file[name][...])


def test_each_file_is_unpacked_by_its_own_attributes(tmp_path):
    paths = [tmp_path / "0.nc", tmp_path / "1.nc"]
    for path, scale in zip(paths, np.float32([0.5, 0.01]), strict=True):
        with netCDF4.Dataset(path, "w") as file:
            file.createDimension("time", None)
            file.createDimension("x", 3)
            packed = file.createVariable("t", "i2", ("time", "x"), fill_value=-999, zlib=True)
            packed.setncatts({"scale_factor": scale, "add_offset": 100 * scale})
            plain = file.createVariable("f", "f4", ("time",), fill_value=1e20)
            byte = file.createVariable("b", "i1", ("time",), fill_value=-1)
            byte.setncatts({"_Unsigned": "true", "scale_factor": scale})
            label = file.createVariable("label", "i4", ("time",), fill_value=-1)
            file.set_auto_maskandscale(False)
            packed[:], plain[:], byte[:], label[:] = [[1, -999, 3], [4, 5, 6]], [1e20, 2], [-2, -1], [-1, 3]
    data = Files(*paths).read()
    assert data.keys() == {"t", "f", "b", "label"}
    for name in "tfb":
        expected = []
        for path in paths:
            with netCDF4.Dataset(path) as file:
                expected.append(file[name][:].filled(np.nan))
        assert_same(data[name], np.concatenate(expected))
    assert_same(data["label"], np.array([-1, 3, -1, 3], "i4"))
    assert Files(*paths, unpack=False).read()["t"][0].tolist() == [1, -999, 3]


@pytest.mark.parametrize("marks", [{"fill": -999}, {"missing_value": np.int16(-999)}, {"valid_min": np.int16(0)}])
def test_missing_integers_never_pass_for_numbers(path, marks):
    write(path, np.int16([1, -999, 3]), **marks)

    def read(rows=None, **spec):
        return Files(path, fields={"f": spec}).read(rows)["f"]

    assert_same(read([0, 2], path="v"), np.int16([1, 3]))
    for spec in ({"path": "v"}, {"path": "*"}, {"path": "v", "dtype": "bool"}):
        with pytest.raises(DataError, match=r'missing cells, stored as -999.*"dtype: float32".*"dtype: int16"'):
            read(**spec)
    assert_same(read(path="v", dtype="int64"), np.int64([1, -999, 3]))
    assert_same(read(path="v", scale=2), np.float32([2, np.nan, 6]))
    assert_same(read(path="*", dtype="float16"), np.float16([[1], [np.nan], [3]]))


def test_a_label_that_was_never_written_is_no_class(path):
    with netCDF4.Dataset(path, "w") as file:
        file.createVariable("label", "i4", file.createDimension("time", 3))[:2] = 1
    with pytest.raises(DataError, match='"label" has missing cells'):
        Files(path).read()


@pytest.mark.parametrize("mark", ["-999", "-1, -999.0", [-999, 1e300]])
def test_marks_that_netcdf4_only_warns_of_are_understood(path, mark):
    write(path, np.float32([1, -999, 1e20]), missing_value=mark, valid_max=1e19)
    assert_same(Files(path).read()["v"], np.float32([1, np.nan, np.nan]))


def test_default_fills_are_for_netcdf_alone(path):
    fields = {"v": {"dtype": "float32"}}
    with h5py.File(save(path, {"v": np.uint16([1, 65535]), "time": [0, 1]}), "r+") as file:
        file["v"].dims[0].attach_scale(file["time"])
    assert_same(Files(path, fields=fields).read()["v"], np.float32([1, 65535]))

    with h5py.File(write(path, np.uint16([1, 65535]), fill=False), "r+") as file:  # as old versions of netCDF wrote it
        del file.attrs["_NCProperties"], file["v"].attrs["_Netcdf4Coordinates"]
        file["v"].attrs.pop("_Netcdf4Dimid", None)
    assert_same(Files(path, fields=fields).read()["v"], np.float32([1, np.nan]))


def test_sequences_are_unpacked(path):
    with netCDF4.Dataset(path, "w") as file:
        variable = file.createVariable("v", file.createVLType("i2", "sequence"), file.createDimension("time", 2))
        variable[0], variable[1] = np.int16([2, 4]), np.int16([6])
        variable.scale_factor = 0.5
    assert [row.tolist() for row in Files(path).read()["v"]] == [[1, 2], [3]]


def test_a_dimension_without_a_variable_has_no_values(path):
    with pytest.raises(DataError, match='"time" is a netCDF dimension with no variable'):
        Files(write(path, np.ones(3)), fields=["time"])
    with netCDF4.Dataset(path, "w") as file:
        add(file.createGroup("p"), "time", ("time",), np.ones(3, "f4"))
        add(file.createGroup("q"), "v", ("time",), np.ones(3, "f4"))
    with pytest.raises(DataError, match='group "q": "time" is a netCDF dimension'):
        Files(path, sample="group", fields=["time"]).read()


def test_a_variable_is_as_long_as_each_unlimited_dimension(path):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", None), file.createDimension("cell", None)
        file.createVariable("long", "f4", ("time", "cell"))[:3, :2] = 1
        file.createVariable("short", "f4", ("time", "cell"))[:2, :1] = 2
    assert_same(Files(path, fields=["short"]).read([1, 2])["short"], np.float32([[2, np.nan], [np.nan, np.nan]]))


@pytest.mark.parametrize("name", ["v", "time"])
@pytest.mark.parametrize("sample", ["row", "file"])
@pytest.mark.parametrize("other", ["time lon lat", "lat time lon", "time x lat", "time Longitude Latitude"])
def test_dimensions_in_another_order_are_refused(tmp_path, name, sample, other):
    orders = ["t y x2", "time lat lon", other]
    paths = [write(tmp_path / f"{n}.nc", np.ones((2, 2, 2)), name, order.split()) for n, order in enumerate(orders)]
    assert Files(*paths[:2], sample=sample).read()[name].all()
    for fields in (None, {"f": {"pack": [{"path": name}], "dtype": "float32"}}):
        with pytest.raises(DataError, match=rf'the dimension "lat" of "{name}" is axis [02], but axis 1 in other'):
            Files(*paths, sample=sample, fields=fields)


def test_groups_with_dimensions_in_another_order_are_refused(path):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("lat", 2), file.createDimension("lon", 2)
        for name, order in {"p": "lat lon", "q": "lat lon", "r": "lon lat"}.items():
            file.createGroup(name).createVariable("v", "f4", order.split())[:] = 1
    files = Files(path, sample="group")
    assert files.read([0, 1])["v"].all()
    for reading in (files.read, lambda: files.on_another_rank().read([2])):
        with pytest.raises(DataError, match='the dimension "lat"'):
            reading()


def test_rows_of_different_dimensions_are_not_paired(path):
    with netCDF4.Dataset(path, "w") as file:
        add(file, "v", ("time", "lat"), np.ones((3, 3)))
        add(file, "lat", ("lat",), np.ones(3))
        add(file, "target", ("case",), np.ones(3))
    with pytest.raises(DataError, match=r'the rows of "lat" run along "lat", but "v" has the dimensions \(time, lat'):
        Files(path)
    assert len(Files(path, fields=["v", "target"]).catalog) == 3


def test_a_variable_copied_without_its_dimensions_still_reads(path, tmp_path):
    write(path, np.float32([[1, -9]]), dimensions=("time", "x"), fill=-9)
    with h5py.File(path) as file, h5py.File(tmp_path / "copy.h5", "w") as copy:
        copy["other"] = np.arange(999)
        file.copy("v", copy)
    assert_same(Files(tmp_path / "copy.h5", fields=["v"]).read()["v"], np.float32([[1, np.nan]]))
