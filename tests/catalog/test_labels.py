import numpy as np
import pytest

import hpcreader
from hpcreader.core.errors import ConfigError, ListError

LIST = "SINGLE-SAMPLE\n2\n/data\nowl/a.jpg\n/my b.jpg\n"
ROWS = np.array([0, 2, 2, 5])


@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        ("/my b.jpg 7\nunlisted.jpg 1\nunlisted.jpg 99\nowl/a.jpg 3\nowl/a.jpg 3", {"num_labels": 8}),
        ("\ufeffmy b.jpg\t7\r\n\r\n./owl/a.jpg  03 owl \r\n", {}),
        ("/data//my b.jpg 7\n/data/owl/a.jpg 3", {}),
        ("/data/my b.jpg 7\n/new/owl/a.jpg 3", {"data_filedir": "/new"}),
        ("/old/my b.jpg 7\n/old/owl/a.jpg 3", {"label_prefix": "/old"}),
        ("/old/my b.jpg 7\n/old/owl/a.jpg 3", {"label_prefix": "/old/"}),
    ],
)
def test_labels_follow_names(load, labels, keys):
    found = load(LIST, labels=labels, **keys).labels
    assert (found.tolist(), found.dtype) == ([3, 7], np.int64)


def test_label_prefix_is_stripped_from_the_label_lines_alone(load):
    catalog = load("a.jpg\nold/a.jpg", labels="old/old/a.jpg 2\nold/a.jpg 1", label_prefix="old")
    assert catalog.labels.tolist() == [1, 2]
    assert load("/old/a.jpg 1", label_prefix="/old", data_filedir="/new").listing.path(0) == "/new/a.jpg"


def test_precedence(load, tmp_path):
    for label, name in enumerate(["line.txt", "data.txt"], start=1):
        (tmp_path / name).write_text(f"a.jpg {label}")
    listed, data = "SINGLE-SAMPLE\n1\n/d\nline.txt\na.jpg 0", str(tmp_path / "data.txt")
    assert load(listed.replace("line.txt\n", "")).labels == [0]
    assert load(listed).labels == [1]
    assert load(listed, data_filename=data).labels == [2]
    assert load(listed, data_filename=data, labels="a.jpg 3").labels == [3]
    assert load(None, data_filename=data, labels="a.jpg 3").labels == [3]


def test_all_faults_come_at_once(load, tmp_path):
    with pytest.raises(ListError) as caught:
        load("a.jpg\nb.jpg\nc.jpg\n", labels="a.jpg 1\nc.jpg 10\nz.jpg\na.jpg 2\n", num_labels=10)
    assert str(caught.value).replace(f"{tmp_path}/", "").splitlines() == [
        'labels.txt:3: "z.jpg" has no label: write a space and a number after the name',
        'labels.txt:4: "a.jpg" has the label 2, but line 1 gives it 1',
        'list.txt:2: "b.jpg" has no label in labels.txt',
        'labels.txt:2: "c.jpg" has the label 10, but num_labels allows 0 to 9',
    ]


@pytest.mark.parametrize(
    ("content", "labels", "message"),
    [
        (LIST, "/old/x/owl/a.jpg 3\n/old/x/my b.jpg 7", 'label_prefix: "/old/x/"'),
        (LIST, "\n", "the label file is empty"),
        (LIST, "owl/a.jpg,3", "write a space and a number"),
        ("SINGLE-SAMPLE\n1\n/d\ngone.txt\na.jpg", None, "its label line names .*gone.txt"),
        ("scan_a", "scan_a 0 1 0", "keep only one number"),
        ("a.jpg 1\nb.jpg -1", None, 'list.txt:2: "b.jpg" has the label -1'),
    ],
)
def test_messages(load, content, labels, message):
    with pytest.raises(ListError, match=message):
        load(content, labels=labels, num_labels=10)


@pytest.mark.parametrize("rest", ["0 1 0", "3 0.5", "3 owl 5 tit", "3\t-1e-3", "3 [0,1]", "3 7:1", "3 NaN", "0.1 0.9"])
def test_a_second_number_is_never_dropped(load, rest):
    for content, labels in (f"a.jpg 1\nmy b.jpg {rest}", None), ("a.jpg\nmy b.jpg", f"a.jpg 1\nmy b.jpg {rest}"):
        with pytest.raises(ListError, match=r"txt:2: .* has several numbers"):
            load(content, labels=labels)
    assert load(f"a.jpg {rest}", labels="a.jpg 4 n01440764 great tit").labels == [4]


@pytest.mark.parametrize(
    ("name", "line"), [("image", "a.jpg 0 1 0"), ("image", "a.jpg 0.5"), ("image", "a.jpg 3 owl"), ("hdf5", "a.h5 3")]
)
def test_numbers_under_a_header_are_never_dropped(load, tmp_path, name, line):
    content = f"SINGLE-SAMPLE\n1\n/d\n{line}"
    with pytest.raises(ListError, match=r":4: .* would be dropped"):
        load(content, name)
    if " 3" in line:
        assert load(content, name, label_filename=str(tmp_path / "list.txt")).labels == [3]


def test_rows_are_labelled_by_name_or_by_file(load):
    def labels(text):
        return load("a.h5\nempty.h5\nb.h5", "hdf5", text, ROWS).labels.tolist()

    assert labels("b.h5 2\na.h5 1") == [1, 1, 2, 2, 2]
    assert labels("b.h5:2 9\na.h5 1\nb.h5:0 7\nb.h5:1 8\na.h5:1 1") == [1, 1, 7, 8, 9]
    assert load("a.h5 1\nempty.h5 0\nb.h5 2", "hdf5", starts=ROWS).labels.tolist() == [1, 1, 2, 2, 2]
    with pytest.raises(ListError, match=r'list\.txt:3: "b\.h5:1" has no label'):
        labels("a.h5 1\nb.h5:0 7\nb.h5:2 7")
    with pytest.raises(ListError, match=r'"a\.h5:1" has the label 5, but line 1 gives it 1'):
        labels("a.h5 1\nb.h5 2\na.h5:1 5")


def test_groups_are_labelled_through_the_label_line(load, tmp_path):
    (tmp_path / "groups.txt").write_text("/d/a.h5:r/2 5\na.h5:r/1 4\n")
    assert load("MULTI-SAMPLE_INCLUSION\n2 0 1\n/d\ngroups.txt\n/a.h5 2 0 r/1 r/2", "hdf5").labels.tolist() == [4, 5]


@pytest.mark.parametrize("labels", ["a 17 6\nb 7\na 1 5", "a:17 6\nb 7\na:1 5"])
def test_a_clips_start_is_never_taken_for_its_label(load, labels):
    assert load("a 1 0\na 17 0\nb 1 0", "video", labels).labels.tolist() == [5, 6, 7]


def test_detection_takes_no_label_file(load):
    with pytest.raises(ConfigError, match="from the annotations"):
        load("a.jpg a.xml", "detection", "a.jpg 1")


def test_each_delivered_sample_has_its_own_label(tmp_path):
    for shard in range(2):
        np.savez(tmp_path / f"part {shard}.npz", x=np.arange(4) + 4 * shard, label=np.zeros(4))
    (tmp_path / "list.txt").write_bytes(b"part 1.npz\r\npart 0.npz\r\n")
    (tmp_path / "y.txt").write_text("".join(f"part {i // 4}.npz:{i % 4} {10 * i}\n" for i in (5, 2, 7, 0, 3, 6, 1, 4)))
    reader = {
        "name": "numpy",
        "sample": "row",
        "sample_list": f"{tmp_path}/list.txt",
        "label_filename": f"{tmp_path}/y.txt",
    }

    def opened(fields):
        return hpcreader.open({"data_reader": {"mini_batch_size": 8, "reader": [reader | {"fields": fields}]}})

    with opened(["x"]) as data:
        (batch,) = data["train"]
    assert sorted(batch["x"].tolist()) == list(range(8))
    assert batch["label"].tolist() == (10 * batch["x"]).tolist()
    with pytest.raises(ConfigError, match='"label" would be both'):
        opened(["x", "label"])
