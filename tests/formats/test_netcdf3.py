"""netCDF-3 files, against netCDF4-python."""

import os

import netCDF4
import numpy as np
import pytest
from array_tools import Files, assert_same, numbers, overwrite
from scipy.io import netcdf_file

from hpcreader.core.errors import DataError, ReaderError

FORMATS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.nc"


def write(path, form=FORMATS[0], types=("i1", "i2", "f8"), records=5, title="é"):
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.title = title
        time, x = file.createDimension("time", None), file.createDimension("x", 3)
        for seed, dtype in enumerate(types):
            for name, axes, shape in ("scalar", (), ()), ("fixed", (x, x), (3, 3)), ("rows", (time, x), (records, 3)):
                file.createVariable(f"{name}_{dtype}", dtype, axes)[...] = numbers(shape, dtype, seed)
    return path


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    "types", [["i1"], ["i2"], ["i1", "i2", "i4", "f4", "f8"]], ids=str
)  # a lone one has no padding
def test_every_type_in_and_out_of_records(path, form, types):
    types = types + ["u1", "u2", "u4", "i8", "u8"] * (form == FORMATS[2] and len(types) > 1)
    whole = Files(write(path, form, types, title="é" * 9000), sample="file").read()
    rows = Files(path, name="netcdf", fields=[f"rows_{dtype}" for dtype in types]).read([0, 3, 4])
    with netCDF4.Dataset(path) as file:
        assert whole.keys() == file.variables.keys()
        for name, variable in file.variables.items():
            assert_same(whole[name][0, ...], variable[...])
        for name, values in rows.items():
            assert_same(values, file[name][[0, 3, 4]])


@pytest.mark.parametrize("form", FORMATS)
def test_attributes_and_dimensions_count_as_in_netcdf4(path, tmp_path, form):
    with netCDF4.Dataset(path, "w", format=form) as file:
        time, x = file.createDimension("time", None), file.createDimension("x", 2)
        packed = file.createVariable("packed", "i2", (time, x), fill_value=-9)
        packed.setncatts({"scale_factor": np.float32(0.5), "add_offset": np.float32(3)})
        packed[:] = np.ma.masked_equal([[4, 0], [5, 6.5]], 0)
        file.createVariable("unwritten", "f4", (time,))[0] = 1
        file.createVariable("byte", "i1", (time,))._Unsigned = "true"
        file["byte"][:] = np.uint8([200, 1])
        file.createVariable("x", "f4", (x,))[:] = 1
    data = Files(path, fields=["packed", "unwritten", "byte"]).read()
    assert_same(data["packed"], np.float32([[4, np.nan], [5, 6.5]]))
    assert_same(data["unwritten"], np.float32([1, np.nan]))
    assert_same(data["byte"], np.uint8([200, 1]))
    assert_same(Files(path, fields=["packed"], unpack=False).read([0])["packed"], np.int16([[2, -9]]))
    with pytest.raises(DataError, match='rows of "x" run along "x"'):
        Files(path)


def test_files_from_scipy_streams_and_no_records(path, tmp_path):
    with netcdf_file(path, "w") as file:
        file.createDimension("time", None)
        file.createVariable("rows_i2", "i2", ("time",))[:] = [1, 2, 3]
    assert Files(path).read()["rows_i2"].tolist() == [1, 2, 3]
    for types in ["i2"], ["i2", "i1"]:
        overwrite(write(path, types=types), 4, b"\xff" * 4)
        files = Files(write(tmp_path / "empty.nc", records=0), path, fields=["rows_i2"])
        assert_same(files.read()["rows_i2"], numbers((5, 3), "i2"))


@pytest.mark.parametrize("lost", [1, 200, 500])
def test_a_truncated_file_is_an_error(path, lost):
    os.truncate(write(path), path.stat().st_size - lost)
    with pytest.raises(DataError, match="truncated"):
        Files(path, sample="file")


def test_any_damage_gives_a_readers_error(path):
    rng, sound = np.random.default_rng(0), write(path, FORMATS[2]).read_bytes()
    for place in rng.integers(4, len(sound), 150):
        path.write_bytes(sound[:place] + rng.bytes(1) + sound[place + 1 :])
        try:
            assert Files(path, sample="file").read()
        except ReaderError as error:
            assert "HDF5" not in str(error)


@pytest.mark.parametrize("name", ["hdf5", "netcdf"])
def test_what_is_not_there_is_named(path, name):
    with pytest.raises(DataError, match="has no groups: for variables at its top"):
        Files(write(path), name=name, sample="group")
    path.write_bytes(b"\x0e\x03\x13\x01" + bytes(2000))
    with pytest.raises(DataError, match="is an HDF4 file"):
        Files(path, name=name)
