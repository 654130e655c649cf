"""Array files that another process is writing, or that change while they are in use."""

import fcntl
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import h5py
import numpy as np
import pytest
from array_tools import Files, assert_same, numbers, overwrite, save

from hpcreader.core.errors import DataError
from hpcreader.formats.arrays import writers
from hpcreader.formats.arrays.lru_cache import LruCache

WRITER = """
import sys, h5py, netCDF4, numpy as np
options = {"locked": {}, "unlocked": {"locking": False}, "block": {"userblock_size": 1024}}
options["swmr"] = {"libver": "latest"}
files = {name: h5py.File(name, "w", **each) for name, each in options.items()}
for file in files.values():
    file.create_dataset("x", (8,), "i4")[:4] = 1
    file.flush()
files["swmr"].swmr_mode = True
netcdf = netCDF4.Dataset("netcdf", "w")
netcdf.createVariable("x", "f4", netcdf.createDimension("time", 8))[:4] = 1
netcdf.sync()
mapped = np.lib.format.open_memmap("npy", "w+", "i4", (8,))
mapped[:4] = 1
print(flush=True)
sys.stdin.read()
for file in (*files.values(), netcdf):
    file["x"][4:] = 1
    file.close()
mapped[4:] = 1
"""


@contextmanager
def being_written(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER], cwd=folder, **pipes) as writer:
        writer.stdout.readline()
        yield


def test_a_file_is_refused_until_its_writer_closes_it(tmp_path):
    def read(name):
        return Files(tmp_path / name, name="numpy" if name == "npy" else "hdf5").read()[
            "data" if name == "npy" else "x"
        ]

    with h5py.File(tmp_path / "link", "w") as file:
        file["x"] = h5py.ExternalLink("locked", "x")
    layout = h5py.VirtualLayout((8,), "i4")
    layout[:] = h5py.VirtualSource("unlocked", "x", (8,))
    with h5py.File(tmp_path / "virtual", "w") as file:
        file.create_virtual_dataset("x", layout)
    names = ["locked", "unlocked", "block", "swmr", "netcdf", "npy", "link", "virtual"]
    with being_written(tmp_path):
        for name in names:
            with pytest.raises(DataError, match="still being written"):
                read(name)
    assert [read(name).tolist() for name in names] == [[1] * 8] * len(names)


@pytest.mark.parametrize("sample", ["file", "group"])
@pytest.mark.parametrize(("chunks", "written"), [((1024,), 4096), (None, 0), (None, 4096)])
def test_a_file_that_was_never_closed_must_be_complete(tmp_path, sample, chunks, written):
    """A copy of an open file is like one whose writer died, or is on another node and takes no locks."""
    values = numbers(60_000) + 1
    with h5py.File(tmp_path / "open.h5", "w") as file:
        file.create_dataset("a/x", data=values, chunks=chunks)
        dataset = file.create_dataset("b/x", values.shape, values.dtype, chunks=chunks)
        for name, count in (("partial.h5", written), ("complete.h5", len(values))):
            dataset[:count] = values[:count]
            file.flush()
            subprocess.run(["cp", "--sparse=always", "open.h5", name], cwd=tmp_path, check=True)
    with pytest.raises(DataError, match=r'parts of "b/x" were never written.*never closed.*h5clear'):
        Files(tmp_path / "partial.h5", sample=sample).read()
    for column in Files(tmp_path / "complete.h5", sample=sample).read().values():
        assert_same(column[-1], values)


def test_the_flags_that_old_libraries_left_are_no_mark(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (2,), "i4", fillvalue=5)
    overwrite(path, 20, b"\x03")
    assert Files(path).read()["x"].tolist() == [5, 5]


def test_the_script_may_write_its_own_memory_map(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "i4", (2,))
    mapped[:] = 7
    assert Files(tmp_path / "a.npy", name="numpy").read()["data"].tolist() == [7, 7]


def test_a_file_system_that_grants_no_leases_is_asked_once(tmp_path, monkeypatch):
    def refuse(*arguments):
        calls.append(arguments)
        raise BlockingIOError

    calls = []
    monkeypatch.setattr(writers, "_devices_without_leases", set())
    monkeypatch.setattr(fcntl, "fcntl", refuse)
    np.save(path := tmp_path / "a.npy", [7])
    assert Files(path, path, name="numpy").read()["data"].tolist() == [7, 7]
    assert len(calls) == 1


def put(path, values, how):
    """Write the file that holds the values."""
    if how == "raw":
        values.tofile(path)
    elif how == "npy":
        with open(path, "wb") as file:
            np.save(file, values)
    else:
        save(path, {"g/x": values, "h/x": values}, compression="lzf" if "lzf" in how else None)


def lead_to(held, how):
    """Open a file whose values are in `held`."""
    if how in ("npy", "listed", "listed lzf", "listed groups"):
        return Files(held, name="numpy" if how == "npy" else "hdf5", sample="group" if "groups" in how else "row")
    with h5py.File(path := held.with_name("top.h5"), "w") as file:
        if how == "raw":
            file.create_dataset("x", (4, 2), "f4", external=[(str(held), 0, 32)])
        elif "virtual" in how:
            layout = h5py.VirtualLayout((4, 3 if "wider" in how else 2), "f4")
            layout[:, :2] = h5py.VirtualSource(held.name, "g/x", (4, 2))
            file.create_virtual_dataset("x", layout)
        else:
            file["g/x"], file["h/x"] = numbers((4, 2)), h5py.ExternalLink(held.name, "h/x")
    return Files(path, sample="group" if "groups" in how else "row")


@pytest.mark.parametrize("forgotten", [False, True])
@pytest.mark.parametrize("change", ["rewritten", "replaced", "removed"])
@pytest.mark.parametrize(
    "how",
    [
        "npy",
        "listed",
        "listed lzf",
        "listed groups",
        "link",
        "link lzf",
        "link groups",
        "virtual",
        "virtual wider",
        "raw",
    ],
)
def test_every_file_that_is_read_again_must_be_unchanged(tmp_path, how, change, forgotten):
    put(held := tmp_path / "held", numbers((4, 2)), how)
    os.utime(held, (0, 0))
    files = lead_to(held, how)
    files.read()
    if forgotten:  # as when there are more files than the caches hold
        files.source.close()
        for cache in vars(files.source).values():
            if isinstance(cache, LruCache):
                cache.clear()

    put(new := tmp_path / "new", numbers((4, 2), seed=1), how)
    os.utime(new, (0, 0))
    {"rewritten": shutil.copyfile, "replaced": os.replace, "removed": lambda _, old: os.remove(old)}[change](new, held)
    with pytest.raises(DataError, match="removed|missing|cannot be opened" if change == "removed" else "was changed"):
        files.read()


def test_a_link_must_go_on_leading_to_the_same_dataset(tmp_path):
    def point(name, file_name, path):
        with h5py.File(tmp_path / name, "w") as file:
            file["x"] = h5py.ExternalLink(file_name, path)

    save(tmp_path / "held", {"x": numbers(4), "y": numbers(4, seed=1)}, compression="lzf")
    point("middle", "held", "x")
    point("top", "middle", "x")
    files = Files(tmp_path / "top")
    point("middle", "held", "y")
    with pytest.raises(DataError, match='the link "x" was changed'):
        files.read()


def test_a_linked_file_that_is_mended_after_an_error_is_read_afresh(tmp_path):
    save(tmp_path / "held", {"x": [b"text"]})
    with h5py.File(path := tmp_path / "top", "w") as file:
        file["x"] = h5py.ExternalLink("held", "x")
    with pytest.raises(DataError) as kept:
        Files(path)
    save(tmp_path / "held", {"x": numbers(999)})
    assert_same(Files(path).read()["x"], numbers(999))
    assert "text" in str(kept.value)
