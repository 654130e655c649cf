import builtins
import gzip

import numpy as np
import pytest
import yaml

from hpcreader.catalog.lists import members, read_listing, text
from hpcreader.config import load_config
from hpcreader.core.errors import ConfigError, ListError

ENTRIES = ["owl/1.jpg", "tit/my cat 2.JPEG", "été/鳥.png"]
BODY = "".join(f"{entry}\n" for entry in ENTRIES)
SINGLE = f"SINGLE-SAMPLE\n3\n/data/my birds\n{BODY}"


def names(catalog):
    return catalog.names(np.arange(len(catalog)))


def faults(load, *args, **keys):
    with pytest.raises(ListError) as caught:
        load(*args, **keys)
    return [line.split("/", 1)[1].partition("list.txt")[2] for line in str(caught.value).splitlines()]


@pytest.mark.parametrize(
    "content",
    [
        SINGLE,
        SINGLE.rstrip(),
        SINGLE.replace("\n", "\r\n"),
        SINGLE.replace("\n", "\r"),
        SINGLE.replace("\n", " \t\n\n  "),
        "\ufeff" + SINGLE,
        SINGLE.replace("SINGLE-SAMPLE\n3", "single_sample\n3 0"),
        SINGLE.replace("SINGLE-SAMPLE\n3", "CONDUIT_HDF5_INCLUSION\n3 0 3"),
        SINGLE.replace("SINGLE-SAMPLE\n3", "ImageNet\n3\t0\t3"),
        SINGLE.replace("1.jpg", "1.jpg more words"),
        gzip.compress(SINGLE.encode(), mtime=0),
    ],
)
def test_every_spelling_of_a_list_gives_the_same_samples(load, content):
    catalog = load(content)
    assert names(catalog) == ENTRIES
    assert catalog.listing.path(0) == "/data/my birds/owl/1.jpg"
    assert catalog.listing.sample == "file"
    assert catalog.labels is None


def test_lines_are_counted_across_pieces_and_blank_lines(load, monkeypatch):
    monkeypatch.setattr(text, "PIECE", 7)
    listing = load("\r\n" + BODY.replace("\n", "\r\n\r\n")).listing
    assert listing.lines.tolist() == [2, 4, 6]
    assert listing.where(1).endswith("list.txt:4")


def test_prefixes(load, tmp_path):
    assert load("a.jpg\n/x/b.jpg").listing.path(0) == f"{tmp_path}/a.jpg"
    assert load("a.jpg\n/x/b.jpg", data_filedir="/d").listing.path(1) == "/x/b.jpg"
    assert load("SINGLE-SAMPLE\n1\n../up\n/a.jpg").listing.path(0) == f"{tmp_path.parent}/up/a.jpg"
    assert load("SINGLE-SAMPLE\n1\n/old\n/a.jpg", data_filedir="/new").listing.path(0) == "/new/a.jpg"
    (tmp_path / "pasted.jpg").touch()
    assert load("/pasted.jpg 1", data_filedir=str(tmp_path)).listing.path(0) == f"{tmp_path}/pasted.jpg"


def test_spaces_in_names_and_missing_labels(load, tmp_path):
    (tmp_path / "a.jpg b").mkdir()
    (tmp_path / "a.jpg b/c.jpg").touch()
    catalog = load("my cat.jpg 3\nimg 2.jpg\t4\nscan 7 5\na.jpg b/c.jpg 6 unused\n\n\n")
    assert names(catalog) == ["my cat.jpg", "img 2.jpg", "scan 7", "a.jpg b/c.jpg"]
    assert catalog.labels.tolist() == [3, 4, 5, 6]
    found = faults(load, "my cat.jpg 3\nimg 2.jpg\n123.jpg\nb.jpg 2.9\nc.jpg 99999999999999999999\n")
    assert [line[:3] for line in found] == [":2:", ":3:", ":4:", ":5:"]
    assert "has no label" in found[1]
    assert "whole number" in found[2]


@pytest.mark.parametrize(
    "head",
    [
        "MULTI-SAMPLE_INCLUSION\n3 2 2\n/d\nnone",
        "MULTI-SAMPLE_INCLUSION\n3 2 2\n/d\n/dev/null",
        "MULTI-SAMPLE_INCLUSION\n3 0 2\n/d",
        "conduit_hdf5_inclusion\n3 0 2\n/d",
        "ANY_WORD\n3 0 2\n/d",
        "MULTI-SAMPLE_INCLUSION_V2\n3 2\n/d",
    ],
)
def test_inclusion(load, head):
    excluded = "" if "V2" in head else "1"
    catalog = load(f"{head}\n/run 1 2 x.h5 2 {excluded} runs/7  runs/3\nb.bundle\t1 {excluded} runs/7\n", "hdf5")
    assert names(catalog) == ["/run 1 2 x.h5:runs/7", "/run 1 2 x.h5:runs/3", "b.bundle:runs/7"]
    assert (catalog.listing.sample, catalog.listing.path(0), catalog.labels) == ("group", "/d/run 1 2 x.h5", None)


@pytest.mark.parametrize("head", ["MULTI-SAMPLE_EXCLUSION\n7 1 2\n/d\nx.txt", "CONDUIT_HDF5_EXCLUSION\n7 1 2\n/d"])
def test_exclusion(load, head):
    found = load(f"{head}\n/a.h5 3 1 shot2\n/b.h5 4 0\n", "hdf5").listing.members
    assert (found.exclude, found.of(0), found.of(1), found.included.tolist()) == (True, ["shot2"], [], [3, 4])


def test_one_sample_a_file_is_told_from_the_form_of_2019(load):
    head = "CONDUIT_HDF5_INCLUSION\n1 0 1\n/d\n"
    assert names(load(head + "run 2 3 a.h5", "hdf5")) == ["run 2 3 a.h5"]
    assert names(load(head + "a.h5 1 0 x.png", "hdf5")) == ["a.h5:x.png"]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("2 ... 5 9 11", "2 3 4 5 9 11"),
        ("... 3 x", "1 2 3 x"),
        ("0 ... 2 ... 3 ... 3", "0 1 2 3"),
        ("098 ... 101 8 ... 10", "098 099 100 101 8 9 10"),
    ],
)
def test_ranges(load, written, meant):
    count = len(meant.split())
    catalog = load(f"MULTI-SAMPLE_INCLUSION_V2\n{count + 1} 2\n/d\na.h5 1 77\nb.h5 {count} {written}", "hdf5")
    assert catalog.listing.members.of(1) == meant.split()


@pytest.mark.parametrize("written", ["5 ... 3", "3 ...", "a ... b", "... 0", "1 ... ... 3", "-1 ... 1"])
def test_bad_ranges(load, written):
    (found,) = faults(load, f"MULTI-SAMPLE_INCLUSION_V2\n4 2\n/d\na.h5 3 {written}\nb.h5 1 9", "hdf5")
    assert found.startswith(':4: "..." must stand between')


def test_all_faults_of_a_multi_sample_list_come_at_once(load):
    assert faults(load, "CONDUIT_HDF5_INCLUSION\n9 0 4\n/d\na.h5 2 0 x\nb.h5 2 0 y y\n/a.h5 1 0 x\n", "hdf5") == [
        ":2: the header counts 4 files, but the list has 3",
        ":4: the line counts 2 included samples, but names 1",
        ":2: the header counts 9 included samples, the lines 5",
        ':5: "b.h5:y" is listed twice',
        ':6: "/a.h5:x" is listed twice: it is also on line 4',
    ]


def test_duplicates_are_found_in_any_spelling_and_counted(load):
    found = faults(load, "SINGLE-SAMPLE\n9\n/d\na.jpg\n./a.jpg\n/a.jpg\n" + "a.jpg\n" * 6)
    assert found[0] == ':5: "./a.jpg" is listed twice: it is also on line 4'
    assert len(found) == 5
    assert found[-1].endswith("(and 3 more like it)")


@pytest.mark.parametrize("other", ["d//a.jpg", "d/./a.jpg", "d/../d/a.jpg", "././d/a.jpg", "../{}/d/a.jpg", "d/a.jpg/"])
def test_a_detour_is_the_same_file(load, tmp_path, other):
    [found] = faults(load, f"d/a.jpg\na.jpg\nd/.a.jpg\n../a.jpg\n{other.format(tmp_path.name)}")
    assert found.startswith(":5: ") and found.endswith("is listed twice: it is also on line 1")


def test_a_detour_through_a_link_may_be_another_file(load, tmp_path):
    (tmp_path / "far/deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to("far/deep")
    assert len(load("a.jpg\nlink/../a.jpg")) == 2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("numpy", "x.npy y.npy"),
        ("numpy", "a.npy\nx.npy\ty.NPZ"),
        ("hdf5", "x.h5 y.h5 z.h5"),
        ("hdf5", "SINGLE-SAMPLE\n1\n/d\nx.h5 y.h5"),
        ("image", "x.jpg mask.png 3"),
        ("image", "x.jpg 3 mask.png"),
        ("video", "rgb.avi flow.avi 1 3"),
    ],
)
def test_several_files_on_a_line_are_refused(load, name, content):
    [found] = faults(load, content, name)
    assert "names several files" in found


@pytest.mark.parametrize("name", ["caffe_hdf5", "lbann_numpy"])
def test_caffe_and_lbann_take_several_files_on_a_line(load, name):
    assert names(load("a.h5 b.h5\nc.npz d.npz", name)) == ["a.h5", "b.h5", "c.npz", "d.npz"]


def test_a_path_with_two_meanings_is_refused(load, tmp_path):
    for path in "a.h5", "copy/a.h5", f"copy/{tmp_path}/a.h5", "take/1.png", "take 2/1.png":
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    for content, keys in (f"{tmp_path}/a.h5", {}), (None, {"data_filename": f"{tmp_path}/a.h5"}):
        with pytest.raises(ListError, match="since both exist"):
            load(content, "hdf5", data_filedir=f"{tmp_path}/copy", **keys)
        assert load(content, "hdf5", data_filedir=str(tmp_path), **keys).listing.path(0) == f"{tmp_path}/a.h5"
    [found] = faults(load, "take 7\ntake 2 7\ntake 3 7", "video")
    assert 'write "take/ 2" for the first, or "take 2/" for the second' in found
    assert names(load("take 7\ntake/ 2 7\ntake 2/ 7", "video")) == ["take", "take/:2", "take 2/"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the list is empty"),
        (" \n\r\n", "the list is empty"),
        ("SINGLE-SAMPLE\n0\n/d\n", "no entries"),
        ("SINGLE-SAMPLE\n3\n", ":2: the list ends within its header"),
        ("SINGLE-SAMPLE\nthree\n/d\na.jpg", ':2: "three" should be the counts'),
        ("SINGLE-SAMPEL\n1\n/d\na.jpg", 'did you mean "single-sample"'),
        ("SINGLE-SAMPLE\n1\n/d\na.png\nb.jpg", "counts 1 files, but the list has 2"),
        ("SINGLE-SAMPLE\n1\n/d\nscan_a\nscan_b", "counts 1 files, but the list has 2"),
        ("SINGLE-SAMPLE\n2\n/d\nlabels.txt\nb.jpg", "counts 2 files, but the list has 1"),
        ("CONDUIT_HDF5_INCLUSION\n2 0 1\n/d\na.h5 2 0 x y", "one sample from each file"),
        (b"a.jpg\ncaf\xe9.jpg\n", ":2: this is not UTF-8"),
        (BODY.encode("utf-16"), ":1: this is not UTF-8"),
        (gzip.compress(BODY.encode(), mtime=0)[:-9], "cannot be read"),
        ("file,class\na.jpg,1\n", ":2: there is no file .* not a comma"),
        ('"a.jpg"\t"1"\n', "a list has no quotes"),
        ("a" * 5000, ":1: a name is longer than the limit"),
    ],
)
def test_bad_lists(load, content, message):
    with pytest.raises(ListError, match=message):
        load(content)


@pytest.mark.parametrize(
    ("module", "limit"), [(text, "MAX_BYTES"), (text, "MAX_LINE_BYTES"), (text, "MAX_WORDS"), (members, "MAX_NAMES")]
)
def test_limits(load, monkeypatch, module, limit):
    monkeypatch.setattr(text, "PIECE", 16)
    monkeypatch.setattr(module, limit, 50)
    content = "MULTI-SAMPLE_INCLUSION_V2\n60 1\n/d\na.h5 60 " + " ".join(map(str, range(60)))
    with pytest.raises(ListError, match="limit"):
        load(gzip.compress(content.encode(), mtime=0), "hdf5")


def test_a_vast_range_is_refused_before_it_is_written_out(load):
    with pytest.raises(ListError, match="limit"):
        load(f"MULTI-SAMPLE_INCLUSION_V2\n{10**17} 1\n/d\na.h5 {10**17} ... {10**17}", "hdf5")


def test_video(load):
    catalog = load("v/a 1 0\nmy clip 2.avi 7\nv/a 17 0\nmy clip 2.avi 33 7\n", "video")
    assert names(catalog) == ["v/a:1", "my clip 2.avi", "v/a:17", "my clip 2.avi:33"]
    assert (catalog.listing.first_use.tolist(), catalog.labels.tolist()) == ([0, 1, 0, 1], [0, 7, 0, 7])
    found = faults(load, "a.avi 0 1\nb.avi 1 2 3\nc.avi 1 2\nc.avi 1 2\nd.avi\n", "video")
    assert sorted(line[:3] for line in found) == [":1:", ":2:", ":4:", ":5:"]


def test_detection(load):
    listing = load("img/a.jpg ann/a.xml\nmy img/b 1.png\tmy ann/b 1.json\nc d\n", "detection").listing
    assert [listing.entries[i] for i in range(3)] == ["img/a.jpg", "my img/b 1.png", "c"]
    assert [listing.annotations[i] for i in range(3)] == ["ann/a.xml", "my ann/b 1.json", "d"]
    assert len(faults(load, "a.jpg\nb.jpg 3\nmy c.jpg\nd.jpg d.xml\n", "detection")) == 3


def test_files_in_place_of_a_list(load, tmp_path):
    for name in "b.h5", "a.h5", "c.txt", ".hidden.h5":
        (tmp_path / name).touch()
    assert names(load(None, "hdf5", data_filedir=str(tmp_path), data_file_pattern="*.h5")) == ["a.h5", "b.h5"]
    single = load(None, "numpy", data_filename="/d/x.NPZ")
    assert (len(single), single.listing.path(0), single.labels) == (1, "/d/x.NPZ", None)
    with pytest.raises(ListError, match="no file matches"):
        load(None, "hdf5", data_filedir=str(tmp_path), data_file_pattern="*.nc")
    with pytest.raises(ListError, match="No such file"):
        load(None, sample_list=str(tmp_path / "absent.txt"))
    with pytest.raises(ConfigError, match="needs a sample_list"):
        load(None)


def test_a_list_that_is_also_the_label_file_is_opened_once(load, tmp_path, monkeypatch):
    path, opened, real_open = tmp_path / "both.txt", [], open
    path.write_text("a.jpg 1\nb.jpg 0\n")
    monkeypatch.setattr(builtins, "open", lambda file, *args: opened.append(file) or real_open(file, *args))
    assert load(None, data_filename=str(path), label_filename=str(path)).labels.tolist() == [1, 0]
    assert opened == [str(path)]


def test_published_multi_sample_lists(load, outside):
    paths = sorted(outside.rglob("*.sample_list"))
    assert len(paths) >= 3
    for path in paths:
        kind, counts, (prefix,), *rows = map(str.split, path.read_text().splitlines())
        listing = load(None, "hdf5", sample_list=str(path)).listing
        assert listing.members.exclude == ("EXCLUSION" in kind[0])
        assert listing.members.included.sum() == int(counts[0])
        assert [listing.members.of(i) for i in range(len(listing))] == [row[3:] for row in rows]
        assert listing.path(0) == f"{prefix}/{rows[0][0]}".replace("//", "/")


def test_published_caffe_lists(load, outside):
    root = outside / "caffe"
    path = root / "src/caffe/test/test_data/sample_data_list.txt"
    listing = load(None, "hdf5", sample_list=str(path), data_filedir=str(root)).listing
    assert [listing.path(0), listing.path(1)] == sorted(map(str, path.parent.glob("*.h5")))

    path = outside / "video-caffe/c3d_ucf101_test_split1.txt.gz"
    rows = [line.split() for line in gzip.decompress(path.read_bytes()).decode().splitlines()]
    catalog = load(None, "video", sample_list=str(path), num_labels=101)
    assert names(catalog) == [f"{video}:{start}" for video, start, _ in rows]
    assert catalog.labels.tolist() == [int(row[2]) for row in rows]
    assert len(set(catalog.listing.first_use)) == len({row[0] for row in rows})


@pytest.mark.parametrize(
    "keys",
    [
        {"sample_list": "bare.txt", "data_filedir": "../data"},
        {"sample_list": "../data/bare.txt"},
        {"sample_list": "header.txt"},
        {"data_filedir": "../data", "data_file_pattern": "*.h5"},
        {"data_filename": "../data/a.h5"},
    ],
)
def test_the_parent_of_a_linked_folder_is_that_of_its_target(tmp_path, keys):
    for folder in "project/configs", "project/data", "data":
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "bare.txt").write_text("a.h5\n")
        (tmp_path / folder / "a.h5").touch()
    (link := tmp_path / "configs").symlink_to("project/configs")
    (link / "header.txt").write_text("SINGLE-SAMPLE\n1\n../data\na.h5\n")
    (link / "c.yaml").write_text(yaml.safe_dump({"mini_batch_size": 1, "reader": [{"name": "hdf5", **keys}]}))
    assert (tmp_path / "project/data/a.h5").samefile(read_listing(load_config(link / "c.yaml").reader[0]).path(0))
