"""Zarr stores, against zarr-python and xarray."""

import json
import shutil
import sys

import made
import numcodecs
import numpy as np
import pytest
import xarray
import zarr
from array_tools import Files, assert_same, members, numbers

import hpcreader
from hpcreader.core.errors import ConfigError, DamagedSample, DataError

pytestmark = pytest.mark.filterwarnings("ignore:.*(onsolidated|specification)")
versions = pytest.mark.parametrize("version", [2, 3])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.zarr"


def stores(*paths, **options):
    return Files(*paths, name="zarr", **options)


@versions
def test_every_type_and_compressor(path, version):
    group, codecs = zarr.open_group(path, mode="w", zarr_format=version), zarr.codecs
    compressors = {
        2: [
            None,
            numcodecs.Blosc("zstd"),
            numcodecs.Zstd(checksum=True),
            numcodecs.Zlib(),
            numcodecs.GZip(),
            numcodecs.BZ2(),
        ],
        3: [None, codecs.BloscCodec(), codecs.ZstdCodec(), [codecs.GzipCodec(), codecs.Crc32cCodec()]],
    }[version]
    for number, dtype in enumerate(["?", "i1", "u2", ">i4", "i8", "f2", ">f4", "f8", "c8"]):
        options = {"compressors": compressors[number % len(compressors)], "chunks": (2, 2), "fill_value": 1}
        group.create_array(f"g/{number}", shape=(5, 3), dtype=dtype, **options)[:4] = numbers((4, 3), dtype)
    group.create_array("scalar", data=np.array(2.5))
    data = stores(path, sample="file").read()
    assert len(data) == 10
    for name, values in data.items():
        assert_same(values[0, ...], group[name][...])


@versions
def test_xarrays_attributes(path, version):
    values = np.float32([[0, np.nan], [2.5, 3]])
    dataset = xarray.Dataset(dict.fromkeys(["packed", "marked", "plain"], (("time", "x"), values)), {"x": [0, 1]})
    encoding = {
        "packed": {"dtype": "i2", "scale_factor": 0.5, "add_offset": 1, "_FillValue": -9},
        "marked": {"_FillValue": -1.5},
    }
    dataset.to_zarr(path, zarr_format=version, encoding=encoding)
    for name, ours in stores(path, fields=list(dataset)).read().items():
        np.testing.assert_array_equal(ours, xarray.open_zarr(path, chunks=None)[name])
    assert stores(path, fields=["marked"], unpack=False).read()["marked"][0].tolist() == [0, -1.5]
    with pytest.raises(DataError, match='rows of "x" run along "x"'):
        stores(path)
    dataset.transpose().to_zarr(other := path.with_name("b.zarr"), zarr_format=5 - version)
    with pytest.raises(DataError, match='the dimension "time" of "plain" is axis 1'):
        stores(path, other, fields=["plain"])


@versions
def test_anemois_layout(path, version):
    values, dates = numbers((4, 5, 1, 6)), np.datetime64("2020-01-01T00:00:00") + np.timedelta64(6, "h") * np.arange(4)
    group = zarr.open_group(path, mode="w", zarr_format=version, attributes={"missing_dates": [str(dates[2])]})
    group.create_array("data", data=values, chunks=(1, 5, 1, 6))
    group.create_array("dates", data=dates)
    files = stores(path, sample="window", window={"time": "dates"}, fields={"data": {"select": [[3, 0], 0]}})
    assert_same(files.read()["data"], values[:, [3, 0], 0])
    assert files.catalog.fields["data"].chosen_channels == (5, (3, 0))
    dates[2] = "NaT"
    assert_same(files.contents[0].times, dates.astype("M8[us]"))


@versions
def test_groups_are_samples(path, version):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    values = {f"runs/{name}": numbers((length, 2), seed=length) for name, length in {"b": 3, "a": 2, "c": 3}.items()}
    for name, each in values.items():
        group.create_array(f"{name}/x", data=each)
    for listed, order in (
        (None, "abc"),
        (members(["runs/c", "/runs/a"]), "ca"),
        (members(["runs/a"], included=[2], exclude=True), "bc"),
    ):
        files = stores(path, sample="group", fields=["x"], members=listed)
        assert [each.tolist() for each in files.read()["x"]] == [values[f"runs/{name}"].tolist() for name in order]


def test_filters_are_undone_or_named(path):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    group.create_array("rounded", data=numbers(9) / 7, filters=[numcodecs.BitRound(3)])
    group.create_array("delta", data=np.arange(9), filters=[numcodecs.Delta("i8")])
    group.create_array("lzma", data=np.arange(9), compressors=numcodecs.LZMA())
    group.create_array("text", shape=(9,), dtype=str)
    assert_same(stores(path, fields=["rounded"]).read()["rounded"], group["rounded"][:])
    for name, cause in {"delta": "filter", "lzma": "lzma.*zstd", "text": "holds text"}.items():
        with pytest.raises(DataError, match=f'"{name}".*{cause}'):
            stores(path, fields=[name])


@pytest.mark.parametrize("options", [{"zarr_format": 2}, {}, {"shards": (2, 50)}], ids=str)
def test_a_damaged_chunk_takes_only_its_rows(path, options):
    values = numbers((6, 50))
    zarr.create_array(path, data=values, chunks=(2, 50), **options)
    chunk = path / ("1.0" if "zarr_format" in options else "c/1/0")
    chunk.write_bytes(chunk.read_bytes()[:-9])
    with pytest.raises(DamagedSample, match='a chunk of "data"'):
        stores(path).read([3])
    reader = {
        "name": "zarr",
        "data_filedir": path.parent,
        "data_file_pattern": "*.zarr",
        "sample": "row",
        "max_bad_samples": 2,
    }
    with hpcreader.open(made.config(reader)) as data:
        (batch,) = data["train"]
    assert sorted(batch.ids.tolist()) == [0, 1, 4, 5]
    assert_same(batch["data"].numpy(), values[batch.ids])


def test_a_failed_read_is_not_damage(path):
    zarr.create_array(path, data=numbers(4), chunks=(2,))
    (path / "c/1").unlink()
    (path / "c/1").symlink_to("1")
    with pytest.raises(DataError, match="cannot be read") as caught:
        stores(path).read()
    assert not isinstance(caught.value, DamagedSample)


@versions
def test_a_store_that_is_removed_or_rewritten_never_gives_fill_values(path, version):
    def write():
        zarr.open_group(path, mode="w", zarr_format=version).create_array("x", data=numbers(4))

    for change in write, lambda: shutil.rmtree(path):
        write()
        files = stores(path)
        change()
        with pytest.raises(DataError, match="while the job was reading it"):
            files.read()


def test_what_is_no_store_is_told(path, monkeypatch):
    with pytest.raises(FileNotFoundError):
        stores(path)
    with pytest.raises(DataError, match="only local"):
        stores("s3://bucket/a.zarr")
    path.mkdir()
    with pytest.raises(DataError, match="is no Zarr store"):
        stores(path)
    (path / "zarr.json").write_text("{")
    with pytest.raises(DataError, match=r"zarr\.json is truncated"):
        stores(path)
    (path / "zarr.json").write_text(json.dumps({"node_type": "array"}))
    with pytest.raises(DataError, match='cannot read "data"'):
        stores(path)
    with pytest.raises(DataError, match="is a file"):
        stores(path / "zarr.json")
    monkeypatch.setitem(sys.modules, "tensorstore", None)
    with pytest.raises(ConfigError, match=r'needs tensorstore.*"zarr" extra'):
        stores(path)
