"""Rows and whole files, against plain h5py."""

import errno
import fcntl
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import hdf5plugin
import numpy as np
import pytest
from array_tools import Files, assert_same, few_descriptors, numbers, overwrite, save
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hpcreader.core.errors import ConfigError, DamagedSample, DataError
from hpcreader.formats.hdf5 import chunks, library_array

TYPES = ["u1", "<i2", ">i2", ">u4", "<i8", "<f2", ">f2", "<f4", ">f4", ">f8", "?", "<c8", ">c16"]
GZIP = {"compression": "gzip"}
STORAGE = [{}, GZIP, GZIP | {"shuffle": True}, {"shuffle": True}, {"compression": "lzf"}, GZIP | {"fletcher32": True}]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a b é.h5"


def assert_like_h5py(path, name="x"):
    with h5py.File(path) as file:
        expected = file[name][()]
    files = Files(path, fields=[name])
    assert_same(files.read()[name], expected)
    some = np.arange(len(expected))[1::3]
    assert_same(files.on_another_rank().read(some)[name], expected[some])
    assert_same(Files(path, sample="file", fields=[name]).read()[name], expected[None])


def test_caffes_files(outside):
    folder = outside / "caffe/src/caffe/test/test_data"
    data = Files(folder / "sample_data.h5", folder / "sample_data_2_gzip.h5").read()
    assert_same(data["data"], np.arange(4800, dtype="f4").reshape(20, 8, 6, 5))
    assert_same(data["label"], np.tile(np.arange(1, 11, dtype="f4"), 2)[:, None])
    assert_same(data["label2"], data["label"] + 1)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_any_layout_gives_h5pys_values(path, data):
    shape = (data.draw(st.integers(1, 90)), *data.draw(st.lists(st.integers(1, 6), max_size=3)))
    dtype = data.draw(st.sampled_from(TYPES))
    options = {}
    if data.draw(st.integers(0, 4)):
        options = data.draw(st.sampled_from(STORAGE)) | {
            "chunks": tuple(data.draw(st.just(n) | st.integers(1, n)) for n in shape),
            "maxshape": tuple(data.draw(st.sampled_from([n, n, None])) for n in shape),
        }
    written = data.draw(st.just(shape[0]) | st.integers(0, shape[0]))
    libver, block = data.draw(st.sampled_from(["earliest", "latest"])), data.draw(st.sampled_from([0, 512]))
    with h5py.File(path, "w", libver=libver, userblock_size=block) as file:
        fill = {"fillvalue": 1} if "c" not in dtype else {}
        dataset = file.create_dataset("x", shape, dtype, **fill, **options)
        if written:
            dataset[:written] = numbers(shape, dtype)[:written]
        expected = dataset[()]
    assert_like_h5py(path)
    rows = sorted(data.draw(st.sets(st.integers(0, shape[0] - 1), min_size=1)))
    assert_same(Files(path).read(rows)["x"], expected[rows])


@pytest.mark.parametrize("options", [{}, {"chunks": (7, 3)}, {"chunks": (7, 2)} | GZIP, {"compression": "lzf"}])
@pytest.mark.parametrize("share", [0.0005, 0.02, 0.5, 0.999])
def test_many_rows_with_gaps(path, options, share):
    values = np.arange(360_000, dtype=">i8").reshape(-1, 3)[: 20_000 if options else None]
    rows = np.flatnonzero(np.random.default_rng(0).random(len(values)) < share)
    assert_same(Files(save(path, {"x": values}, **options)).read(rows)["x"], values[rows])


@pytest.mark.parametrize(
    "plugin", [hdf5plugin.Zstd(), hdf5plugin.Blosc(), hdf5plugin.LZ4(), hdf5plugin.Bitshuffle(), {"scaleoffset": 0}]
)
def test_other_filters(path, plugin):
    assert_like_h5py(save(path, {"x": numbers((50, 64), "i4")}, chunks=(8, 64), **plugin))


def test_plugins_load_by_themselves_or_are_named(path, monkeypatch):
    monkeypatch.delenv("HDF5_PLUGIN_PATH", raising=False)  # netCDF4 sets it
    save(path, {"x": numbers((50, 64))}, **hdf5plugin.Zstd())
    script = f"""
import sys
from array_tools import Files, assert_same, numbers
sys.modules["hdf5plugin"] = None
try:
    Files({str(path)!r})
except Exception as error:
    print(error)
del sys.modules["hdf5plugin"]
assert_same(Files({str(path)!r}).read()["x"], numbers((50, 64)))
"""
    tests = os.path.dirname(os.path.dirname(__file__))
    said = subprocess.run([sys.executable, "-c", script], cwd=tests, capture_output=True, text=True, check=True).stdout
    assert all(word in said for word in ('"x"', "32015", "hdf5plugin", '"filters"'))


def test_a_chunk_that_skipped_its_filter(path):
    with h5py.File(save(path, {"x": numbers((12, 5))}, chunks=(4, 5), **GZIP), "r+") as file:
        file["x"].id.write_direct_chunk((4, 0), numbers((4, 5), seed=1).tobytes(), filter_mask=1)
    assert_like_h5py(path)


def test_each_chunk_is_inflated_once_a_call(path, monkeypatch):
    table = np.zeros(400, [("a", "f4", 4096), ("b", "i2")])
    save(path, {"t": table, "x": numbers((400, 8192))}, compression="gzip", compression_opts=1, chunks=None)
    with h5py.File(path) as file:
        count = file["t"].id.get_num_chunks() + file["x"].id.get_num_chunks()
    calls, inflate = [], chunks.deflate.zlib_decompress
    monkeypatch.setattr(chunks.deflate, "zlib_decompress", lambda *args: calls.append(1) or inflate(*args))
    Files(path, fields={"t/a": {}, "t/b": {}, "x": {"dtype": "float64"}}).read(np.arange(0, 400, 2))
    assert len(calls) == count


def test_chunks_too_many_to_map(path, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_MAPPED", 2)
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (30, 7), "f4", chunks=(4, 3), fillvalue=5, **GZIP)[:20] = numbers((20, 7))
    assert_like_h5py(path)


def test_odd_types(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("enum", data=[0, 42, 1], dtype=h5py.enum_dtype({"a": 0, "b": 1, "c": 42}, ">i2"))
        file.create_dataset("array", (3,), np.dtype((">f4", (2, 2))))[...] = numbers((3, 2, 2))
        narrow = h5py.h5t.STD_I16LE.copy()
        narrow.set_precision(12)
        narrow.set_offset(3)
        h5py.h5d.create(file.id, b"narrow", narrow, h5py.h5s.create_simple((3,)))
        file["narrow"][...] = [-5, 0, 2000]
        creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        creation.set_layout(h5py.h5d.COMPACT)
        file.create_dataset("compact", data=numbers((3, 2)), dcpl=creation)
        file["hollow"] = np.zeros((3, 0))
    for name in ("enum", "array", "narrow", "compact", "hollow"):
        assert_like_h5py(path, name)


@pytest.mark.parametrize("with_text", [False, True])
@pytest.mark.parametrize("options", [{}, GZIP])
def test_compound_members(path, with_text, options):
    text = [("text", h5py.string_dtype())] * with_text
    table = np.zeros(5, np.dtype([("n", ">i2"), *text, ("v", "f8", 3), ("in", [("z", "u1")])], align=True))
    table["n"], table["v"], table["in"]["z"] = range(5), numbers((5, 3)), 9
    if with_text:
        table["text"] = "hello"
    save(path, {"t": table}, **options)
    data = Files(path, fields=["t/n", "t/v", "t/in/z"] if with_text else None).read([1, 4])
    assert data.keys() == {"t/n", "t/v", "t/in/z"}
    assert_same(data["t/n"], table["n"][[1, 4]])
    assert_same(data["t/v"], table["v"][[1, 4]])
    with pytest.raises(DataError, match=r'compound.*"t/n"'):
        Files(path, fields=["t"])
    with pytest.raises(DataError, match='unknown member "w"'):
        Files(path, fields=["t/w"])


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "u1"])
def test_ragged_numbers(path, dtype):
    rows = [numbers(n, dtype) for n in (4, 0, 2, 6)]
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", (4,), h5py.vlen_dtype(np.dtype(dtype)))
        for index, row in enumerate(rows):
            dataset[index] = row
    files = Files(path, fields={"x": {}, "pairs": {"path": "x", "dtype": "float64", "shape": (-1, 2)}})
    assert files.catalog.fields["pairs"].shape == (None, 2)
    data = files.read([0, 1, 3])
    for ours, pairs, row in zip(data["x"], data["pairs"], [rows[0], rows[1], rows[3]], strict=True):
        assert_same(ours, row)
        assert_same(pairs, row.astype("f8").reshape(-1, 2))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.array([b"ab\xff"]), "text"),
        (np.array(["ab"], h5py.string_dtype()), "text"),
        (np.zeros(1, np.longdouble), "torch cannot hold"),
        (np.zeros(1, "V3"), "cannot hold"),
        (np.array([h5py.Reference()], h5py.ref_dtype), "cannot hold"),
        (h5py.Empty("f4"), "no values"),
        (3.0, "scalar"),
    ],
)
def test_what_a_tensor_cannot_hold_is_refused_by_name(path, values, cause):
    with pytest.raises(DataError, match=f'"odd".*{cause}'):
        Files(save(path, {"x": [1], "odd": values}))
    assert Files(path, fields=["x"]).read()["x"].tolist() == [1]


def test_files_that_differ(tmp_path):
    paths = [
        save(tmp_path / "0", {"x": np.array([[1, 2]], ">i2"), "y": [[1.0]]}),
        save(tmp_path / "1", {"x": [], "y": []}),
        save(tmp_path / "2", {}),
        save(tmp_path / "3", {"x": np.array([[3, 4.5]], "<f4"), "y": [[2.0, 3.0]]}),
    ]
    data = Files(*paths).read()
    assert_same(data["x"], np.array([[1, 2], [3, 4.5]], "f4"))
    assert [row.tolist() for row in data["y"]] == [[1], [2, 3]]


def test_whole_files_with_scalars(path):
    data = Files(save(path, {"g/x": numbers((2, 3)), "n": np.array(4, ">i4")}), sample="file").read()
    assert_same(data["g/x"], numbers((2, 3))[None])
    assert_same(data["n"], np.array([4], "i4"))


def test_messages_say_what_the_file_has(path):
    save(path, {"data": [1, 2], "g/label": [1]})
    with pytest.raises(DataError, match=r'"Data": did you mean "data".*data, g/label'):
        Files(path, fields=["Data"])
    with pytest.raises(DataError, match='"data" has 2, "g/label" has 1'):
        Files(path)
    with pytest.raises(DataError, match='"g" is a group'):
        Files(path, fields=["g"])
    with pytest.raises(ConfigError, match=r"sample: row.*sample: file.*sample: group"):
        Files(path, sample=None)


@pytest.mark.parametrize("options", [{}, GZIP, {"compression": "lzf"}])
def test_links(path, tmp_path, options):
    save(tmp_path / "other.h5", {"pad": numbers(999), "g/x": numbers((9, 2))}, **options)
    with h5py.File(path, "w") as file:
        file["far"] = h5py.ExternalLink("other.h5", "g")
        file["soft"] = h5py.SoftLink("/far/x")
        file["gone"] = h5py.ExternalLink("nowhere.h5", "x")
    assert_like_h5py(path, "far/x")
    assert_like_h5py(path, "soft")
    with pytest.raises(DataError, match=r'"gone" is a link to nowhere\.h5'):
        Files(path, fields=["gone"])


def test_an_old_hdf5_library_is_refused(path, monkeypatch):
    save(path, {"x": [1]})
    monkeypatch.setattr(h5py.version, "hdf5_version_tuple", (1, 14, 3))
    with pytest.raises(ConfigError, match=r"before 1\.14\.4.*pip install"):
        Files(path)
    monkeypatch.setattr(h5py.version, "hdf5_version_tuple", (1, 14, 4))
    assert Files(path).read()["x"].tolist() == [1]


@pytest.mark.parametrize("mark", ["MATLAB_empty", "MATLAB_object_decode"])
def test_matlabs_placeholders_are_no_values(path, mark):
    with h5py.File(save(path, {"x": np.uint64([0, 3])}), "r+") as file:
        file["x"].attrs[mark] = np.uint8(1)
    with pytest.raises(DataError, match='"x" is a MATLAB object or an empty array'):
        Files(path)


def test_enums_must_agree_across_files(tmp_path):
    def labels(name, **numbers):
        return save(tmp_path / name, {"label": [0]}, dtype=h5py.enum_dtype(numbers, "i1"))

    paths = labels("a", cat=0), labels("b", cat=0, dog=1)
    assert Files(*paths).read()["label"].tolist() == [0, 0]
    for other in (labels("c", dog=0, cat=1), labels("d", cat=0, owl=1)):
        with pytest.raises(DataError, match='in the enum of "label", '):
            Files(*paths, other)


def test_raw_storage_beside_the_file(path, tmp_path):
    raw = tmp_path / "raw"
    raw.touch()
    assert_like_h5py(save(path, {"x": numbers((9, 2))}, external=[(str(raw), 0, h5py.h5f.UNLIMITED)]))
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("x", data=numbers((9, 2)), external=[(str(raw), 0, 72)])
    assert_like_h5py(path)
    os.truncate(raw, 40)
    with pytest.raises(DataError, match="truncated"):
        Files(path)


@pytest.mark.parametrize("options", [GZIP, GZIP | {"shuffle": True}, {"fletcher32": True}])
def test_a_bad_chunk_damages_only_its_rows(path, options):
    values = numbers((12, 50))
    with h5py.File(save(path, {"x": values}, chunks=(4, 50), **options)) as file:
        chunk = file["x"].id.get_chunk_info(1)
    overwrite(path, chunk.byte_offset + 20, b"\x13" * 8)
    files = Files(path)
    with pytest.raises(DamagedSample, match='"x"'):
        files.read()
    assert_same(files.read([0, 3, 8])["x"], values[[0, 3, 8]])


def test_a_failed_read_is_not_damage(path, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    files = Files(save(path, {"x": numbers((12, 50))}, **GZIP))
    monkeypatch.setattr(os, "preadv", fail)
    with pytest.raises(OSError, match="Input/output"):
        files.read()


@pytest.mark.parametrize("options", [{}, {"chunks": (8, 500)}, GZIP, {"compression": "lzf"}, {"shuffle": True}])
@pytest.mark.parametrize("closed", [False, True])
def test_a_truncated_file_is_an_error(path, options, closed):
    files = Files(save(path, {"x": numbers((64, 500))}, **options))
    files.read([0])
    if closed:
        files.source.close()
    os.truncate(path, path.stat().st_size // 2)
    for attempt in (files.read, lambda: Files(path)):
        with pytest.raises(DataError, match="truncated") as caught:
            attempt()
        assert not isinstance(caught.value, DamagedSample)


def test_a_changed_file_is_an_error(path):
    os.utime(save(path, {"x": numbers((8, 5))}), (0, 0))
    files = Files(path)
    save(path, {"x": numbers((8, 5), seed=1)})
    with pytest.raises(DataError, match="changed"):
        files.read()
    save(path, {"x": numbers((9, 5))})
    with pytest.raises(DataError, match="had 8 samples, and now has 9"):
        files.on_another_rank().read()


def test_a_file_mended_after_an_error_is_read_afresh(path):
    with pytest.raises(DataError) as kept:
        Files(save(path, {"x": [1]}), fields=["y"])
    assert Files(save(path, {"y": [2, 3]}), fields=["y"]).read()["y"].tolist() == [2, 3]
    assert '"y"' in str(kept.value)


def test_files_that_are_not_hdf5(path):
    with pytest.raises(FileNotFoundError):
        Files(path)
    for content in (b"", b"not HDF5" * 100):
        path.write_bytes(content)
        with pytest.raises(DataError, match="cannot be opened as HDF5"):
            Files(path)


def test_no_lock_is_needed(path):
    with open(save(path, {"x": numbers(8)}, compression="lzf")) as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        assert_same(Files(path).read()["x"], numbers(8))


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("options", [{}, GZIP, {"compression": "lzf"}])
def test_the_users_handles_and_ours_do_not_meet(path, libver, options):
    with h5py.File(path, "w", libver=libver) as file:
        file.create_dataset("x", data=numbers((8, 3)), **options)  # and not flushed
        first = Files(path)
        for files in (first, Files(path), first):
            assert_same(files.read()["x"], numbers((8, 3)))
    with h5py.File(path):
        files = Files(path)
        files.read()
    for mode in ("r", "r+", "w"):
        h5py.File(path, mode).close()


def test_beyond_two_billion_elements(path):
    with h5py.File(path, "w") as file:
        for name, options in {"x": {}, "z": {"chunks": (1 << 16,)} | GZIP}.items():
            file.create_dataset(name, (5 << 30,), "u1", **options)[-3:] = [1, 2, 3]  # a sparse file
    data = Files(path).read([0, 1 << 31, (5 << 30) - 2, (5 << 30) - 1])
    assert data["x"].tolist() == data["z"].tolist() == [0, 0, 2, 3]


def test_threads_share_few_descriptors(tmp_path):
    storage = [{}, GZIP, {"compression": "lzf"}]
    paths = [save(tmp_path / f"{n}.h5", {"x": numbers((9, 4), seed=n)}, **storage[n % 3]) for n in range(90)]
    expected = np.concatenate([numbers((9, 4), seed=n) for n in range(90)])
    with few_descriptors() as count_open:
        files = Files(*paths).on_another_rank()
        with ThreadPoolExecutor(4) as pool:
            for first, data in enumerate(pool.map(lambda first: files.read(range(first, 810, 4)), range(4))):
                assert_same(data["x"], expected[first::4])
        files.source.close()
        assert count_open() <= 0


def test_a_known_layout_needs_no_opening(path, monkeypatch):
    files = Files(save(path, {"x": numbers((64, 5))}, **GZIP))
    files.read([0])
    monkeypatch.setattr(os, "open", None)
    monkeypatch.setattr(library_array.LibraryArray, "open", None)
    assert_same(files.read([5, 60])["x"], numbers((64, 5))[[5, 60]])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_children_read_the_right_rows(path):
    values = np.arange(60_000).reshape(-1, 200)
    files = Files(save(path, {"x": values}, chunks=(1, 200), compression="lzf"))
    files.read([0])
    children = []
    for first in range(2):
        if not (child := os.fork()):
            try:
                os._exit(not np.array_equal(files.read(range(first, 300, 2))["x"], values[first::2]))
            finally:
                os._exit(2)
        children.append(child)
    assert_same(files.read()["x"], values)
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0]
