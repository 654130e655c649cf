"""`hpcreader list` with stores, shards, masks and columns."""

import csv
import json
from pathlib import Path

import made
import pytest

from hpcreader.catalog.indexing import build_catalog
from hpcreader.cli import main
from hpcreader.config import load_config


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def touch(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


@pytest.mark.parametrize(
    ("files", "options", "entries"),
    [
        (["a.zarr/x/0.0", "b/zarr.json", "b/x/c.png", "c/d/.zgroup"], ["--sample", "file"], ["a.zarr", "b", "c/d"]),
        (["a.nii.gz", "b.nii", "notes.txt.gz"], [], ["a.nii.gz", "b.nii"]),
        (["a.bin", "b.raw"], ["--sample", "file"], ["a.bin", "b.raw"]),
        (["a.nc", "b.cdf"], ["--sample", "file"], ["a.nc", "b.cdf"]),
        (["a.tar", "b/c.tar"], [], ["a.tar", "b/c.tar"]),
        (["a.jpg", "download.tar", "labels.bin"], [], ["a.jpg"]),
    ],
)
def test_what_a_folder_gives(files, options, entries):
    touch(*(f"d/{name}" for name in files))
    assert main(["list", "make", "d", "--out", "list.txt", *options]) == 0
    assert Path("list.txt").read_text().splitlines()[3:] == entries


def test_a_store_that_is_named_is_one_entry():
    touch("a.zarr/zarr.json", "b.zarr/zarr.json")
    assert main(["list", "make", "a.zarr/", "b*", "--sample", "row", "--out", "list.txt"]) == 0
    assert Path("list.txt").read_text() == "a.zarr\nb.zarr\n"


def rows(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


def test_masks_pair_by_name(capsys):
    touch("i/x/1.jpg", "i/y/1,2.jpg", "m/x/1.png", "m/y/1,2_mask.png", "m/y/spare.png")
    assert main(["list", "make", "i", "--masks", "m", "--classes", "i", "--out", "a.csv"]) == 0
    expected = [["image", "mask", "label"], ["i/x/1.jpg", "m/x/1.png", "0"], ["i/y/1,2.jpg", "m/y/1,2_mask.png", "1"]]
    assert rows("a.csv") == expected and "mask: {column: mask, kind: mask}" in capsys.readouterr().err

    touch("w/1.nii.gz", "w/1_seg.nii.gz", "w/10.nii.gz", "w/10_seg.nii.gz")
    assert main(["list", "make", "w", "--masks", "w/*_seg.nii.gz", "--out", "w/b.csv"]) == 0
    assert rows("w/b.csv")[1:] == [["1.nii.gz", "1_seg.nii.gz"], ["10.nii.gz", "10_seg.nii.gz"]]

    touch("k/a_x.npy", "k/a_y.npy", "k/b_0000.npy", "k/b_y.npy")
    assert main(["list", "make", "k", "--masks", "k/*_y.npy", "--sample", "file", "--out", "k/c.csv"]) == 0
    assert rows("k/c.csv")[1:] == [["a_x.npy", "a_y.npy"], ["b_0000.npy", "b_y.npy"]]

    touch("i/x/2.jpg", "m/y/1,2_depth.png")
    assert main(["list", "make", "i", "--masks", "m", "--out", "c.csv"]) == 1
    errors = capsys.readouterr().err
    assert '"x/2.jpg" has no mask' in errors and '"y/1,2.jpg" has the masks' in errors


def test_the_parts_of_a_table_join_it_by_name(capsys):
    Path("all.csv").write_text("mask,image,kind\n" + "".join(f"m {k}.png,i {k}.png,c{k}\n" for k in range(4)))
    fields = {"data": {"column": "image"}, "mask": {"column": "mask"}, "label": {"column": "kind", "kind": "class"}}
    reader = {"name": "image", "sample_list": "all.csv", "fields": fields}
    Path("config.json").write_text(json.dumps(made.config(reader)))
    assert main(["list", "split", "config.json", "--trainers", "2", "--out", "part.txt"]) == 0
    assert "label_filename" in capsys.readouterr().err
    found = set()
    for part in "t0_part.txt", "t1_part.txt":
        config = load_config(made.config(reader | {"sample_list": part, "label_filename": "all.csv"}))
        catalog = build_catalog(config.reader[0])
        names, masks, words = catalog.listing.entries, catalog.listing.columns.files["mask"], catalog.classes["label"]
        found |= {(names[k], masks[k], words[label]) for k, label in enumerate(catalog.labels)}
    assert found == {(f"i {k}.png", f"m {k}.png", f"c{k}") for k in range(4)}
