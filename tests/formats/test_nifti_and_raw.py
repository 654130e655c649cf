"""NIfTI files against nibabel, and headerless files against NumPy."""

import gzip
import os
import sys

import made
import nibabel
import numpy as np
import pytest
from array_tools import Files, assert_same, numbers, overwrite

import hpcreader
from hpcreader.core.errors import ConfigError, DamagedSample, DataError


def volumes(*paths, **options):
    return Files(*paths, name="nifti", sample="file", **options)


def write(path, values, stored=None, kind=nibabel.Nifti1Image, order="<"):
    image = kind(values, np.diag([-2, 1, 3, 1]), kind.header_class(endianness=order), dtype=stored or values.dtype)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"moves the data"))
    nibabel.save(image, path)
    return path


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
@pytest.mark.parametrize(
    ("kind", "order"), [(nibabel.Nifti1Image, "<"), (nibabel.Nifti1Image, ">"), (nibabel.Nifti2Image, ">")]
)
def test_values_and_axes_are_nibabels(tmp_path, suffix, kind, order):
    for dtype, stored, shape in ("u1", None, (3, 4, 5)), ("f4", None, (3, 4, 5, 2)), ("f4", "i2", (3, 4, 5)):
        path = write(tmp_path / f"a{suffix}", numbers(shape, dtype) + (0.3 if stored else 0), stored, kind, order)
        assert (nibabel.load(path).dataobj.slope != 1) == bool(stored)
        assert_same(volumes(path).read()["data"][0], np.asanyarray(nibabel.load(path).dataobj))


def test_a_mask_that_was_scaled_when_saved_gives_its_ids(tmp_path):
    ids, fields = np.arange(24).reshape(2, 3, 4) % 4, {"seg": {"path": "data", "kind": "mask"}}
    paths = write(tmp_path / "plain.nii", ids.astype("u1")), write(tmp_path / "scaled.nii", ids.astype("f8"), "i2")
    assert_same(volumes(*paths, fields=fields).read()["seg"], np.int32([ids, ids]))
    with pytest.raises(DataError, match="do not give whole numbers"):
        volumes(write(paths[1], ids / 2, "i2"), fields=fields).read()


def test_a_job_reads_volumes_of_varying_size(tmp_path):
    values = [numbers((3, 4, depth, 2), "i2") for depth in (2, 5)]
    for number, each in enumerate(values):
        packed = write(tmp_path / "plain.nii", each).read_bytes()
        (tmp_path / f"{number}.nii.gz").write_bytes(gzip.compress(packed[:99]) + gzip.compress(packed[99:]))
    reader = {
        "name": "nifti",
        "data_filedir": tmp_path,
        "data_file_pattern": "*.gz",
        "fields": {"data": {"channels": "last"}},
    }
    with hpcreader.open(made.config(reader)) as data:
        (batch,) = data["train"]
    for sample, ours in zip(batch.ids, batch["data"], strict=True):
        assert_same(ours.numpy(), np.moveaxis(values[sample], -1, 0))


def test_nifti_faults(tmp_path, monkeypatch):
    values = numbers((20, 20, 20))
    for name in ("a.nii", "a.nii.gz"):
        os.truncate(path := write(tmp_path / name, values), path.stat().st_size - 20)
        with pytest.raises(DataError, match="truncated"):
            volumes(path).read()
    overwrite(write(path, values), path.stat().st_size - 6, b"\0\0")
    with pytest.raises(DamagedSample, match="checksum"):
        volumes(path).read()
    overwrite(path := write(tmp_path / "a.nii", values), 70, b"\x07")
    with pytest.raises(DataError, match="header is damaged"):
        volumes(path)
    with pytest.raises(DataError, match=r"\.hdr and \.img pair"):
        volumes(write(tmp_path / "a.hdr", values, kind=nibabel.Nifti1Pair))
    with pytest.raises(DataError, match="is no NIfTI file"):
        volumes(tmp_path / "a.img")
    monkeypatch.setitem(sys.modules, "nibabel", None)
    with pytest.raises(ConfigError, match=r'needs nibabel.*"nifti" extra'):
        volumes(path)


def test_raw_files(tmp_path):
    def raw(*paths, **stored):
        return Files(*paths, name="raw", stored=stored)

    values, path = numbers((5, 3), ">u2"), tmp_path / "a.bin"
    values.tofile(path)
    (tmp_path / "empty.bin").touch()
    assert_same(raw(path, tmp_path / "empty.bin", dtype=">u2", shape=[3]).read()["data"], values)
    assert_same(raw(path, dtype=">u2", offset=6).read()["data"], values[1:].ravel())
    for stored in {"shape": [4]}, {"offset": 32}:
        with pytest.raises(DataError, match=r'has 30 bytes.*"stored" is wrong'):
            raw(path, dtype=">u2", **stored)
    for dtype in ("u3", "O", "S4", "(2,"):
        with pytest.raises(ConfigError, match="should be a NumPy number type"):
            raw(path, dtype=dtype)
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(DataError, match=r"is an \.npy file"):
        raw(tmp_path / "a.npy", dtype="u2")
