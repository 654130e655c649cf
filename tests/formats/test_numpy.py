""".npy and .npz files, against the arrays that were saved."""

import os
import shutil
import tracemalloc
import zipfile

import numpy as np
import psutil
import pytest
from array_tools import Files, assert_same, numbers, overwrite
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hpcreader.core.errors import ConfigError, DamagedSample, DataError, ReaderError
from hpcreader.formats.arrays import checksums, source, stored_arrays, zipped

SAVERS = {
    "npy": np.save,
    "stored": lambda file, values: np.savez(file, data=values),
    "deflated": lambda file, values: np.savez_compressed(file, data=values),
}
many_examples = settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "values.bin"


@pytest.fixture(params=["usual sizes", "tiny blocks"])
def sizes(request, monkeypatch):
    """Small files then take the paths that large ones do."""
    if request.param == "tiny blocks":
        monkeypatch.setattr(zipped, "AT_ONCE", 0)
        monkeypatch.setattr(zipped, "BLOCK", 256)
        monkeypatch.setattr(checksums, "BLOCK", 256)
        monkeypatch.setattr(stored_arrays, "SCRATCH_BYTES", 128)


def saved(path, values, form, **options):
    with open(path, "wb") as file:
        SAVERS[form](file, values)
    return Files(path, name="numpy", **options)


@many_examples
@given(st.data())
def test_any_array_arrives(path, sizes, data):
    shape = (data.draw(st.integers(1, 200)), *data.draw(st.lists(st.integers(0, 6), max_size=3)))
    values = numbers(shape, data.draw(st.sampled_from(["u1", ">i2", "<f2", "<f4", ">f8", "?", ">c8"])))
    values = np.asarray(values, order=data.draw(st.sampled_from("CF")))
    form = data.draw(st.sampled_from(list(SAVERS)))
    files = saved(path, values, form, fields=data.draw(st.sampled_from([None, ["data"]])))
    for rows in (sorted(data.draw(st.sets(st.integers(0, len(values) - 1), min_size=1))), range(len(values))):
        assert_same(files.read(rows)["data"], values[rows])
    assert_same(Files(path, name="numpy", sample="file").read()["data"], values[None])


def test_keys_scalars_and_records(path):
    table = np.array([(1, 2.5), (3, 4.5)], [("n", ">i4"), ("温度", "f4")])
    with open(path, "wb") as file, pytest.warns(UserWarning, match="format 3.0"):
        np.savez(file, table=table, **{"a b": np.int16(7), "a b/c": 8})
    data = Files(path, name="numpy", sample="file").read()
    assert {name: values.tolist() for name, values in data.items()} == {
        "a b": [7],
        "a b/c": [8],
        "table/n": [[1, 3]],
        "table/温度": [[2.5, 4.5]],
    }
    with pytest.raises(DataError, match='did you mean "table"'):
        Files(path, name="numpy", fields=["tabel"])
    with pytest.raises(ConfigError, match=r'cannot read "sample: group".*sample: row.*sample: file'):
        Files(path, name="numpy", sample="group")


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a data file was unpickled",)


@pytest.mark.parametrize("form", SAVERS)
@pytest.mark.parametrize(
    ("values", "cause"), [([Trap()], "pickled"), (["text"], "text"), (np.zeros(2, "M8[s]"), "datetime")]
)
def test_what_a_tensor_cannot_hold_is_refused(path, form, values, cause):
    with pytest.raises(DataError, match=f'"data".*{cause}'):
        saved(path, np.array(values), form)


def test_unread_keys_may_hold_anything(path):
    with open(path, "wb") as file:
        np.savez(file, x=[1, 2], notes=np.array([Trap()]))
    assert Files(path, name="numpy", fields=["x"]).read()["x"].tolist() == [1, 2]


@pytest.mark.parametrize("form", SAVERS)
@pytest.mark.parametrize("kept", [0, 0.002, 0.5])
def test_a_truncated_file_is_an_error(path, sizes, form, kept):
    files = saved(path, numbers((100, 40)), form)
    os.truncate(path, int(path.stat().st_size * kept))
    for attempt in (files.read, lambda: Files(path, name="numpy")):
        with pytest.raises(DataError, match=r"truncated|empty") as caught:
            attempt()
        assert not isinstance(caught.value, DamagedSample)


@pytest.mark.parametrize("form", ["stored", "deflated"])
def test_a_failed_checksum_damages_the_whole_member(path, sizes, form):
    saved(path, numbers((400, 40)), form)
    overwrite(path, path.stat().st_size // 2, b"\x13\x13")
    files = Files(path, name="numpy")
    for rows in (None, [0], [399], [1, 5], range(200, 400)):
        for rank in (files.on_another_rank(), files):
            with pytest.raises(DamagedSample, match=r"data\.npy"):
                rank.read(rows)


@pytest.mark.parametrize("first", [range(4000), range(1000, 2000), [7, 3000]])
def test_a_stored_member_is_checked_once_and_in_one_pass(path, monkeypatch, first):
    monkeypatch.setattr(source, "LAYOUT_MEMORY", 0)
    values = numbers((4000, 200))
    saved(path, values, "stored")
    files, process = Files(path, shutil.copy(path, path.with_name("other")), name="numpy"), psutil.Process()
    files.read([4000])
    for rows, share in ((first, 1), ([4001], 0), ([9], 0)):
        before = process.io_counters().read_chars
        assert_same(files.read(rows)["data"], values[np.array(rows) % 4000])
        assert (process.io_counters().read_chars - before) / values.nbytes == pytest.approx(share, abs=0.02)


@many_examples
@given(st.sampled_from(list(SAVERS)), st.integers(0, 10**6), st.binary(min_size=1, max_size=3))
@pytest.mark.filterwarnings("ignore")
def test_any_damage_gives_a_readers_error_or_the_values(path, form, place, junk):
    values = numbers((4, 3))
    saved(path, values, form)
    overwrite(path, place % path.stat().st_size, junk)
    try:
        data = Files(path, name="numpy", fields=["data"]).read()
    except ReaderError:
        return
    if form != "npy":  # which has no checksum
        assert_same(data["data"], values)


def test_other_compressions_are_named(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_BZIP2) as archive, archive.open("x.npy", "w") as member:
        np.save(member, [1])
    with pytest.raises(DataError, match="savez_compressed"):
        Files(path, name="numpy")


@pytest.mark.parametrize("form", SAVERS)
@pytest.mark.parametrize("order", "CF")
def test_a_large_file_is_never_loaded_whole(path, form, order):
    values = np.zeros((12_000, 1024), "f4", order)
    values[:, 5] = range(len(values))
    files = saved(path, values, form)
    tracemalloc.start()
    try:
        data = files.read([3, 7000, 11_999])["data"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_same(data, values[[3, 7000, 11_999]])
    assert peak < values.nbytes / 2


def test_beyond_two_billion_elements(path):
    np.lib.format.open_memmap(path, "w+", "u1", (5 << 28, 4))[-1] = 9  # a sparse file
    assert Files(path, name="numpy").read([0, (5 << 28) - 1])["data"].tolist() == [[0] * 4, [9] * 4]
