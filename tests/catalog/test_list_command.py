import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from torchvision.datasets import ImageFolder

from hpcreader.catalog.lists import fingerprint
from hpcreader.catalog.lists.writing import Output, write_lists
from hpcreader.cli import lists
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ListError, ReaderError
from hpcreader.core.listing import Listing
from hpcreader.core.strings import Strings


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("out")


@pytest.fixture
def read(load):
    return lambda path, name="image", **keys: load(None, name, sample_list=os.path.abspath(path), **keys)


def run(words):
    parser = argparse.ArgumentParser()
    lists.add_arguments(parser)
    lists.main(parser.parse_args(shlex.split(words)))


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def samples(catalog):
    """Name, file and label of each."""
    ids = np.arange(len(catalog))
    labels = [None] * len(ids) if catalog.labels is None else catalog.labels.tolist()
    return list(zip(catalog.names(ids), map(catalog.listing.path, catalog.locate(ids)[0]), labels, strict=True))


def make_groups(path, names):
    with h5py.File(path, "w") as file:
        for name in names:
            file[f"{name}/x"] = [1.0, 2.0]


def write_config(**reader):
    Path("c.yaml").write_text(yaml.safe_dump({"data_reader": {"mini_batch_size": 1, "reader": [reader]}}))


def test_class_folders_are_numbered_as_torchvision_does(read):
    touch("d/tit/2.JPEG", "d/owl/my owl 1.jpg", "d/owl/deep/é.png", "d/Zebra/1.jpg", "d/owl/notes.txt")
    expected = sorted(ImageFolder(os.path.abspath("d")).samples)
    touch("d/owl/._1.jpg", "d/.cache/1.jpg")
    os.symlink("..", "d/tit/loop")
    run("make d --out out/train.txt --labels labels.txt")
    assert [(path, label) for _, path, label in samples(read("out/train.txt"))] == expected

    touch("val/tit/9.jpg")
    Path("classes.txt").write_text("tit\r\nowl\r\n")
    run("make val --out by_folder.txt --classes d")
    run("make val --out by_file.txt --classes classes.txt")
    assert (read("by_folder.txt").labels, read("by_file.txt").labels) == ([2], [0])


@pytest.mark.parametrize("source", ["d", "d/**/*.jpg --prefix d"])
def test_clutter_is_neither_class_nor_sample(read, source):
    touch(
        "d/cat/1.jpg", "d/dog/1.jpg", "d/__MACOSX/cat/._1.jpg", "d/@eaDir/t.jpg", "d/cat/@eaDir/t.jpg", "d/zips/a.zip"
    )
    run(f"make {source} --out l.txt --labels y.txt")
    assert [(name, label) for name, _, label in samples(read("l.txt"))] == [("cat/1.jpg", 0), ("dog/1.jpg", 1)]


@pytest.mark.parametrize("stray", ["d/docs/notes.txt", "d/boxes/1.npy"])
def test_a_folder_with_no_samples_shifts_no_class(read, stray):
    touch("d/cat/1.jpg", "d/dog/1.jpg", stray, "empty/ant/.keep", "empty/cat/.keep", "empty/dog/.keep")
    with pytest.raises(ListError, match=f"{os.path.dirname(stray)}: holds no samples"):
        run("make d/*/*.jpg --out l.txt --labels y.txt")
    run("make d/*/*.jpg --out l.txt --classes empty")
    assert read("l.txt").labels.tolist() == [1, 2]


def test_a_set_that_lacks_a_class_is_not_numbered_anew(read):
    touch("train/ant/1.jpg", "train/bee/1.jpg", "train/cat/1.jpg", "val/ant/1.jpg", "val/cat/1.jpg", "test/ant/1.jpg")
    with pytest.raises(ListError, match=r'"cat" class 1, but .*train make it class 2'):
        run("make val --out l.txt --labels y.txt")
    run("make val --out l.txt --classes train")
    run("make val --out own.txt --classes val")
    run("make test --out t.txt --labels t_labels.txt")
    assert [read(path).labels.tolist() for path in ("l.txt", "own.txt", "t.txt")] == [[0, 2], [0, 1], [0]]


def test_the_names_of_one_file_go_to_one_part(load, read):
    touch(*(f"d/{i}.jpg" for i in range(10)))
    os.symlink("d", "link")
    load("".join(f"d/{i}.jpg\nlink/{i}.jpg\n" for i in range(10)))
    run("split list.txt --fractions 0.5 0.5 --out a.txt b.txt")
    first, second = ([os.path.realpath(path) for _, path, _ in samples(read(part))] for part in ("a.txt", "b.txt"))
    assert len(first) == len(second) == 10 and set(first).isdisjoint(second)


def test_globs_and_rows(read):
    touch("d/a/1.h5", "d/b/2.h5", "d/b/3.jpg")
    run("make d/**/*.h5 --sample row --out out/rows.txt")
    run("make d/a/1.h5 d/b/2.h5 --sample file --out out/files.txt.gz")
    rows, files = read("out/rows.txt", "hdf5"), read("out/files.txt.gz", "hdf5")
    assert (rows.listing.sample, files.listing.sample) == (None, "file")
    for catalog in rows, files:
        assert [path for _, path, _ in samples(catalog)] == [os.path.abspath(p) for p in ("d/a/1.h5", "d/b/2.h5")]


def test_groups(read):
    make_groups("a 1.h5", ["RUN/1", "RUN/0", "meta/z"])
    make_groups("b.h5", ["RUN/5"])
    make_groups("empty.h5", [])
    run("make . --groups RUN/* --out l.txt")
    assert [name for name, _, _ in samples(read("l.txt", "hdf5"))] == ["a 1.h5:RUN/0", "a 1.h5:RUN/1", "b.h5:RUN/5"]
    make_groups("c.h5", ["RUN/two words"])
    with pytest.raises(ListError, match=r"cannot hold the name 'c\.h5:RUN/two words'"):
        run("make . --groups RUN/* --out m.txt")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("make absent --out o.txt", "no file matches"),
        ("make out --out o.txt", "holds no images"),
        ("make d --out o.txt", "one reader cannot read"),
        ("make d/b.h5 l.txt --out o.txt", r"such as .*\*\.h5"),
        ("make d/*.jpg --out ''", "name is empty"),
        ("make d/*.h5 --out o.txt", "--sample"),
        ("make d/*.h5 --sample group --out o.txt", "cannot be read as HDF5"),
        ("make d/*.jpg --out o.txt --labels p.txt", "not in the folder of any class"),
        ("make d/*.jpg --out o.txt --prefix out", "not below the prefix"),
        ("make d/*.jpg --out d/a.jpg --force", "one of the inputs"),
        ("write l.txt --out l.txt --force", "one of the inputs"),
        ("write l.txt --out link.txt --force", "one of the inputs"),
        ("write l.txt --out taken.txt", "exists already"),
        ("write l.txt --out o.txt --labels taken.txt", "exists already"),
        ("write l.txt --out o.txt --labels o.txt", "two of the outputs"),
        ("write l.txt --out out --force", "no name for a list"),
        ("write l.txt --out absent/o.txt", "cannot be written"),
        ("write l.txt --out o.txt --role test", "for a config"),
        ("split l.txt --fractions .5 .5 --out o.txt absent/p.txt", "cannot be written"),
        ("split l.txt --fractions .5 .6 --out o.txt p.txt", "adding up to 1"),
        ("split l.txt --fractions nan x --out o.txt p.txt", "adding up to 1"),
        ("split l.txt --fractions .99 .01 --out o.txt p.txt", "would get none"),
        ("split l.txt --trainers 3 --out o.txt", "from 1 to 2"),
    ],
)
def test_a_refusal_changes_nothing(words, message):
    touch("d/a.jpg", "d/b.h5", "taken.txt")
    Path("l.txt").write_text("a.jpg 0\nb.jpg 1\n")
    os.symlink("l.txt", "link.txt")

    def snapshot():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = snapshot()
    with pytest.raises(ReaderError, match=message):
        run(words)
    assert snapshot() == before


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("image", "b.jpg 1\nmy a 2.jpg 0\n"),
        ("image", "b.jpg\n./a.jpg\n"),
        ("image", "/x/b.jpg 1\n/y/a.jpg 0\n"),
        ("image", "OLD\n2 0 2\n/my data\n/b.jpg\na.jpg\n"),
        ("hdf5", "MULTI-SAMPLE_INCLUSION_V2\n5 3\n/d\n/b.bundle 4 9 2 ... 4\ne.h5 0\na.bundle 1 r/1\n"),
        ("hdf5", "/x/a.h5\n/x/b.h5\n"),
        ("video", "v/a 17 3\nmy b.avi 2\nv/a 1 3\n"),
        ("detection", "my a.jpg my a.xml\nb.jpg b.xml\n"),
    ],
)
@pytest.mark.parametrize("out", ["copy.txt", "out/copy.txt.gz"])
def test_write_loads_to_the_same_samples(load, read, name, content, out):
    original = load(content, name)
    Path(out).write_text("to be replaced")
    run(f"write list.txt --out {out} --force")
    copy = read(out, name)
    assert samples(copy) == samples(original)
    assert fingerprint(copy) == fingerprint(original)
    assert name != "detection" or copy.listing.annotations[0] == "my a.xml"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("written")


WORDS = st.sampled_from(["a", "1", " ", "\t", "\n", "/", ".jpg", "\ufeff", "é", "\udcff", "#", "SINGLE-SAMPLE", ".txt"])


@given(
    st.lists(st.lists(WORDS, min_size=1, max_size=4).map("".join), min_size=1, max_size=3), st.booleans(), st.booleans()
)
def test_any_name_is_kept_or_refused(load_in, folder, names, header, labelled):
    listing = Listing("made", str(folder), Strings.of(names), np.zeros(len(names), np.uint32), rooted=header)
    catalog, path = Catalog(listing, {}, labels=np.arange(len(names)) if labelled else None), str(folder / "o.txt")
    try:
        write_lists("image", [Output(path, catalog)], [], overwrite=True)
    except ListError:
        assert not list(folder.glob(".*"))
    else:
        assert samples(load_in(folder, None, sample_list=path)) == samples(catalog)


def test_split(load, read):
    whole = samples(load("".join(f"{i}.jpg {i % 7}\n" for i in range(100))))
    run("split list.txt --fractions 0.7 0.2 0.1 --out a.txt b.txt c.txt")
    run("split list.txt --fractions 7/10 3/10 --out same.txt rest.txt")
    run("split list.txt --fractions 0.7 0.3 --out other.txt rest.txt --seed 1 --force")
    run("split list.txt --trainers 3 --out out/train.txt")
    for paths, sizes in (
        (["a.txt", "b.txt", "c.txt"], [70, 20, 10]),
        (sorted(Path("out").glob("t?_train.txt")), [33, 34, 33]),
    ):
        parts = [[whole.index(sample) for sample in samples(read(path))] for path in paths]
        assert list(map(len, parts)) == sizes
        assert all(part == sorted(part) for part in parts)
        assert sorted(np.concatenate(parts)) == list(range(100))
    assert samples(read("a.txt")) == samples(read("same.txt")) != samples(read("other.txt"))


def test_the_clips_of_a_video_stay_together(load, read):
    load("".join(f"v{i % 10} {i + 1} 0\n" for i in range(50)), "video")
    run("split list.txt --trainers 2 --out o.txt")
    first, second = ({path for _, path, _ in samples(read(f"t{i}_o.txt", "video"))} for i in range(2))
    assert (len(first), len(second), first & second) == (5, 5, set())


def test_exclusion_becomes_inclusion():
    make_groups("a.h5", ["s0", "s1", "s2"])
    Path("l.txt").write_text("CONDUIT_HDF5_EXCLUSION\n2 1 1\n.\n/a.h5 2 1 s1\n")
    run("write l.txt --out o.txt")
    assert Path("o.txt").read_text() == f"CONDUIT_HDF5_INCLUSION\n2 0 1\n{os.getcwd()}\n/a.h5 2 0 s0 s2\n"


def test_the_roles_of_a_config(load, read):
    whole = samples(load("".join(f"{i}.jpg {i}\n" for i in range(10))))
    write_config(name="image", data_filename="list.txt", validation_fraction=0.3)
    run("write c.yaml --out train.txt")
    run("write c.yaml --role validate --out validate.txt")
    train, validate = samples(read("train.txt")), samples(read("validate.txt"))
    assert (len(validate), sorted(train + validate)) == (3, whole)


def test_every_kind_of_prototext_is_a_config(load, read):
    whole = samples(load("a.jpg 1\n"))
    Path("c.textproto").write_text('data_reader { reader { name: "imagenet" data_filename: "list.txt" } }')
    run("write c.textproto --set mini_batch_size=1 --out o.txt")
    assert samples(read("o.txt")) == whole


def test_a_list_written_through_a_link_finds_its_labels(load, read):
    whole = samples(load("a.jpg 1\n"))
    os.mkdir("out/deep")
    os.symlink("out/deep", "link")
    run("write list.txt --out link/o.txt --labels y.txt")
    Path("out/y.txt").write_text("a.jpg 2\n")
    assert samples(read("link/o.txt")) == whole


def test_rows_of_a_config_keep_their_labels_and_their_files_whole(read):
    np.save("a.npy", np.zeros((3, 2)))
    Path("l.txt").write_text("a.npy\n")
    Path("y.txt").write_text("a.npy:2 7\na.npy:0 5\na.npy:1 6\n")
    write_config(name="numpy", sample="row", sample_list="l.txt", label_filename="y.txt")
    run("write c.yaml --out o.txt")
    assert read("o.txt", "numpy", starts=np.array([0, 3])).labels.tolist() == [5, 6, 7]
    with pytest.raises(ListError, match="only some rows"):
        run("write c.yaml --out p.txt --set absolute_sample_count=2")


def test_names_are_printed_as_utf_8_whatever_the_locale(tmp_path):
    (tmp_path / "a.jpg").touch()
    command = [sys.executable, "-m", "hpcreader", "list", "make", ".", "--out", "猫.txt"]
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, cwd=tmp_path, env=ascii_only, capture_output=True, check=True, timeout=60)
    assert done.stdout.decode().startswith("猫.txt: 1 ")
