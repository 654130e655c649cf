"""The rows of windows: their times, and the steps of trajectories."""

import os
import tracemalloc

import cftime
import h5py
import netCDF4
import numpy as np
import pytest
import xarray
from array_tools import Files, assert_same, numbers, save

from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.calendars import instant

DATES = np.datetime64("1999-12-31T12", "us") + np.timedelta64(6, "h") * np.arange(4)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "values"


def windows(*paths, fields=("x",), name="hdf5", **window):
    return Files(
        *paths, name=name, sample="window", window=window, fields=fields if isinstance(fields, dict) else list(fields)
    )


def with_time(path, values, **attributes):
    with h5py.File(save(path, {"x": np.zeros(len(values)), "t": values}), "r+") as file:
        file["t"].attrs.update(attributes)
    return path


def times_of(path, values, **attributes):
    return windows(with_time(path, values, **attributes), time="t").contents[0].times


@pytest.mark.parametrize(
    ("units", "dtype"),
    [
        ("hours since 1900-01-01 00:00:00.0", "i4"),
        ("hours since 1-1-1 00:00:0.0", "f8"),  # a Julian date, as NCEP's reanalysis has it
        ("days since 1850-1-1", "f8"),
        ("seconds since 1970-01-01T00:00:00Z", "i8"),
        ("minutes since 1999-12-31 23:30 -06:00", "i2"),
        ("days since 1999-12-01", "f4"),
    ],
)
def test_cf_times_are_cftimes(path, units, dtype):
    dates = DATES[0] + np.timedelta64(1, "h") * np.arange(50)
    assert_same(times_of(path, cftime.date2num(dates.tolist(), units, "standard").astype(dtype), units=units), dates)


def test_nanoseconds_stay_exact(path):
    dates = DATES + np.timedelta64(1, "us")
    assert_same(times_of(path, dates.astype("M8[ns]").view("i8"), units="nanoseconds since 1970-01-01"), dates)


@pytest.mark.parametrize("calendar", ["noleap", "365_day", "all_leap", "360_day", "julian", "proleptic_gregorian"])
def test_equal_steps_stay_equal_across_files_in_any_calendar(tmp_path, calendar):
    dates = cftime.num2date(np.arange(800), "days since 1999-11-05", calendar)
    paths = [
        with_time(tmp_path / units, cftime.date2num(part, units, calendar), units=units, calendar=calendar)
        for part, units in zip(
            np.split(dates, 2), ["days since 0001-01-01", "hours since 2004-02-28 06:00"], strict=True
        )
    ]
    files = windows(*paths, time="t")
    times = np.concatenate([contents.times for contents in files.contents])
    assert np.unique(np.diff(times) / np.timedelta64(1, "D")).tolist() == [1]
    assert times[500] == instant(str(dates[500]), files.contents[0].calendar)
    if calendar != "julian":
        assert times[0].astype("i8") == cftime.date2num(dates[0], "microseconds since 1970-01-01", calendar)


def test_files_in_different_calendars_are_refused(tmp_path):
    paths = [
        with_time(tmp_path / name, [1], units="days since 2000-1-1", calendar=name)
        for name in ("julian", "gregorian", "noleap")
    ]
    assert len(windows(*paths[:2], time="t").catalog) == 2
    with pytest.raises(DataError, match='"t" is dates of the noleap calendar, but real dates in other'):
        windows(*paths, time="t")


def test_numbers_and_missing_times(path):
    assert_same(times_of(path, np.int32([3, 5]), units="s"), [3.0, 5.0])
    assert_same(times_of(path, np.int16([3, -1]), scale_factor=0.5, _FillValue=np.int16(-1)), [1.5, np.nan])
    assert_same(times_of(path, [0, 1], units="months since 2000-01-01"), [0.0, 1.0])
    assert_same(times_of(path, [0, np.nan], units="days since 2000-01-01"), np.array(["2000", "NaT"], "M8[us]"))


@pytest.mark.filterwarnings("ignore:.*(onsolidated|specification)")
def test_dates_and_text_in_each_format(tmp_path):
    text, x = DATES.astype("M8[s]").astype("U19"), np.zeros(4)
    np.savez(tmp_path / "a.npz", x=x, dates=DATES.astype("M8[h]"), text=text)
    save(tmp_path / "a.h5", {"x": x, "dates": DATES.astype(h5py.opaque_dtype(DATES.dtype)), "text": text.astype("S")})
    save(tmp_path / "b.h5", {"x": x, "dates": [f"{word}+00:00" for word in text.tolist()], "text": text.tolist()})
    dataset = xarray.Dataset({"x": ("dates", x), "text": ("dates", text)}, {"dates": DATES})
    dataset.to_netcdf(tmp_path / "a.nc", format="NETCDF3_64BIT", engine="netcdf4")
    dataset.to_netcdf(tmp_path / "b.nc", engine="netcdf4")
    for version in (2, 3):
        dataset.to_zarr(tmp_path / f"{version}.zarr", zarr_format=version, encoding={"text": {"chunks": 3}})
    for path in tmp_path.iterdir():
        for time in ("dates", "text"):
            name = {".npz": "numpy", ".zarr": "zarr"}.get(path.suffix, "netcdf")
            assert_same(windows(path, name=name, time=time).contents[0].times, DATES)


@pytest.mark.parametrize(
    ("values", "attributes", "message"),
    [
        (["2001-02-29"], {}, '"2001-02-29" is no date'),
        ([1], {"units": "days since the start"}, '"the start" is no date'),
        ([1], {"units": "days since 2000-1-1", "calendar": "lunar"}, 'calendar "lunar"'),
        ([1e30], {"units": "days since 2000-1-1"}, "reaches further"),
        ([[1, 2], [3, 4]], {}, r"shape \(2, 2\), but the fields have 2 rows"),
    ],
)
def test_bad_times(path, values, attributes, message):
    with pytest.raises(DataError, match=f'the time "t".*{message}'):
        times_of(path, values, **attributes)


def test_billions_of_tokens_cost_no_memory_and_a_run_is_one_read(path, monkeypatch):
    with open(path, "wb") as file:
        file.seek(2 * (3 * 10**9 - 2049))  # a sparse file
        file.write(np.arange(2049, dtype="<u2").tobytes())
    tracemalloc.start()
    try:
        files = Files(path, name="raw", sample="window", stored={"dtype": "<u2"})
        reads, preadv = [], os.preadv
        monkeypatch.setattr(os, "preadv", lambda *arguments: reads.append(1) or preadv(*arguments))
        assert_same(files.read(range(3 * 10**9 - 2049, 3 * 10**9))["data"], np.arange(2049, dtype="u2"))
        assert (len(reads), tracemalloc.get_traced_memory()[1] < 2**22) == (1, True)
    finally:
        tracemalloc.stop()


def test_the_wells_layout(path):
    """Every length is 3, so only the attributes tell the axes."""
    arrays = {  # with whether each varies by trajectory, and in time
        "t0_fields/density": (numbers((3, 3, 3, 3)), True, True),
        "t0_fields/wall": (numbers((3, 3, 3), seed=1), True, False),
        "t0_fields/forcing": (numbers((3, 3, 3), seed=2), False, True),
        "scalars/gamma": (np.float32(1.4), False, False),
        "dimensions/time": (np.float32([0, 0.5, 1]), False, True),
    }
    with h5py.File(path, "w") as file:
        for name, (values, by_trajectory, in_time) in arrays.items():
            file.create_dataset(name, data=values).attrs.update(sample_varying=by_trajectory, time_varying=in_time)
    density, wall, forcing, *_ = (values for values, *_ in arrays.values())
    fields = {name.partition("/")[2]: {"path": name} for name in arrays} | {"all": {"path": "t0_fields/*"}}
    files = windows(path, fields=fields, axis=1, time="dimensions/time")
    (contents,), data = files.contents, files.read([1, 2, 3, 8])
    assert (contents.count, contents.sequence, contents.per_sequence) == (9, 3, ("wall", "gamma"))
    assert_same(contents.times, [0, 0.5, 1] * 3)
    assert data.keys() == {"density", "forcing", "time", "all"}
    assert_same(data["density"], density[[0, 0, 1, 2], [1, 2, 0, 2]])
    assert_same(data["forcing"], forcing[[1, 2, 0, 2]])
    assert_same(data["all"][2], np.concatenate([density[1, 0], forcing[0], wall[1]], axis=None))
    others = Files(path, fields={name: fields[name] for name in contents.per_sequence}).read()
    assert_same(others["wall"], wall)
    assert_same(others["gamma"], np.float32([1.4] * 3))


def test_shapes_tell_where_nothing_else_does(path):
    arrays = {"u": numbers((2, 5, 4)), "grid": numbers((2, 4)), "nu": numbers(2), "e": numbers((2, 5))}
    save(path, arrays | {"big": numbers((2, 4, 4, 4)), "t": np.arange(10).reshape(2, 5), "x": numbers(4)})
    (contents,) = windows(path, fields=list(arrays), axis=1).contents
    assert (contents.count, contents.sequence, contents.per_sequence) == (10, 5, ("grid", "nu"))
    (contents,) = windows(path, fields=["big", "e"], axis=1, time="t").contents
    assert (contents.per_sequence, contents.times.tolist()) == (("big",), list(range(10)))
    with pytest.raises(DataError, match='none of "nu" has a time axis'):
        windows(path, fields=["nu"], axis=1)
    with pytest.raises(DataError, match=r'"x" has the shape \(4,\), but "u" has 2 trajectories'):
        windows(path, fields=["u", "x"], axis=1)


def test_an_axis_that_may_be_time_or_space(path):
    save(path, {"u": numbers((2, 4, 4)), "v": numbers((2, 4))})
    with pytest.raises(DataError, match=r'"v".*may be time or space'):
        windows(path, fields=["u", "v"], axis=1)
    assert windows(path, fields={"u": {}, "v": {"offsets": 1}}, axis=1).contents[0].per_sequence == ()
    with netCDF4.Dataset(path, "w") as file:
        run, time, x = (file.createDimension(name, 4) for name in ("run", "time", "x"))
        for name, dimensions in {"u": (run, time, x), "v": (run, x), "w": (run, time)}.items():
            file.createVariable(name, "f4", dimensions)[:] = 1
    assert windows(path, fields=["u", "v", "w"], axis=1).contents[0].per_sequence == ("v",)
