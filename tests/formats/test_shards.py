"""Tar shards of images."""

import gzip
import io
import json
import os
import tarfile

import launching
import made
import numpy as np
import pytest
from PIL import Image

import hpcreader
from hpcreader.cli import main
from hpcreader.core.errors import ConfigError, DataError, ListError

COUNTS = (5, 0, 7, 3)
NAMES = [f"s{shard}.tar:d/{sum(COUNTS[:shard]) + k:03}" for shard, count in enumerate(COUNTS) for k in range(count)]


def png(values):
    file = io.BytesIO()
    Image.fromarray(values).save(file, "PNG")
    return file.getvalue()


def pack(path, members, format=tarfile.PAX_FORMAT):
    with tarfile.open(path, "w", format=format) as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.LNKTYPE, content, b""
            member.size, member.mtime = len(content), 1.5
            archive.addfile(member, io.BytesIO(content))


def members_of(k):
    return [(f"d/{k:03}.cls", b"%d\n" % (k % 4)), (f"d/{k:03}.png", png(made.picture(k))), (f"d/{k:03}.json", b"{}")]


def shards(folder, members_of=members_of, **keys):
    for shard, count in enumerate(COUNTS):
        first = sum(COUNTS[:shard])
        pack(folder / f"s{shard}.tar", [member for k in range(first, first + count) for member in members_of(k)])
    (folder / "shards.txt").write_text("".join(f"s{shard}.tar\n" for shard in range(len(COUNTS))))
    return {"name": "image", "sample_list": str(folder / "shards.txt")} | keys


def epoch(config):
    """Each sample's name and fields, by id."""
    with hpcreader.open(config) as data:
        return {
            k: (batch.names[row], {name: column[row].numpy() for name, column in batch.items()})
            for batch in data["train"]
            for row, k in enumerate(batch.ids.tolist())
        }


EXPECTED = {k: (name, {"data": made.picture(k).transpose(2, 0, 1), "label": k % 4}) for k, name in enumerate(NAMES)}


@pytest.mark.parametrize("store", [{"hold": "decoded"}, {"hold": "encoded"}, {"max_mem": 0}])
def test_samples_names_and_labels(tmp_path, store):
    reader, before = shards(tmp_path), sorted(os.listdir(tmp_path))
    np.testing.assert_equal(epoch(made.config(reader, data_store=store)), EXPECTED)
    assert sorted(os.listdir(tmp_path)) == before


def test_order_replay_and_the_run_record(tmp_path, capfd):
    record = str(tmp_path / "run.json")
    config = made.config(shards(tmp_path, validation_fraction=0.2), run_record=record)
    with hpcreader.open(config) as data:
        batch = list(data["train"])[1]
    for source in config, record:
        assert made.samples_of(hpcreader.replay(source, epoch=0, step=1)) == made.samples_of(batch)
    assert main(["order", record, "--epoch", "0", "--name", batch.names[0]]) == 0
    assert capfd.readouterr().out.split()[-5:] == [
        "1",
        "0",
        str(int(batch.ids[0])),
        batch.names[0],
        str(int(batch["label"][0])),
    ]


def test_the_preload_makes_few_long_reads(tmp_path, monkeypatch):
    content, reads, preadv = png(made.picture(0)), [], os.preadv
    pack(tmp_path / "a.tar", [(f"{k}.png", content) for k in range(400)])
    monkeypatch.setattr(os, "preadv", lambda *args: reads.append(args[2]) or preadv(*args))
    with hpcreader.open(made.config({"name": "image", "data_filename": str(tmp_path / "a.tar")})):
        assert 0 < len(reads) <= 32 + 8  # the samples that are read for their sizes, and then the extents


def test_fields_choose_among_members_wherever_they_lie(tmp_path):
    masks = [(f"./{k}.seg.png", png(made.picture(k)[..., 0])) for k in (0, 1)]
    images = [(f"./{k}.PNG", png(made.picture(k))) for k in (1, 0)]
    clutter = [("README.md", b"text"), ("._0.png", b"junk"), ("LICENSE", b"text")]
    links = [("./2.png", "./0.PNG"), ("./2.seg.png", "./0.seg.png")]
    pack(tmp_path / "a.tar", masks + clutter + images + links, tarfile.GNU_FORMAT)
    (tmp_path / "y.csv").write_text("name,y\na.tar:2,2.5\na.tar:0,0.5\na.tar:1,1.5\n")
    reader = {"name": "image", "data_filedir": str(tmp_path), "data_file_pattern": "*.tar"}
    with pytest.raises(DataError, match=r'needs one image of "0", but 2 of its members fit \(seg.png, png\)'):
        epoch(made.config(reader))
    fields = {"data": {}, "seg": {"kind": "mask"}, "y": {"column": "y"}}
    samples = epoch(made.config(reader | {"fields": fields, "label_filename": str(tmp_path / "y.csv")}))
    for k, picture in enumerate(map(made.picture, (0, 1, 0))):
        expected = {"data": picture.transpose(2, 0, 1), "seg": picture[..., 0], "y": k + 0.5}
        np.testing.assert_equal(samples[k], (f"a.tar:{k}", expected))


def test_a_label_file_comes_before_the_members(tmp_path):
    (tmp_path / "labels.txt").write_text("s0.tar 9\ns2.tar 8\n" + "".join(f"{name} 7\n" for name in NAMES[12:]))
    samples = epoch(made.config(shards(tmp_path, label_filename=str(tmp_path / "labels.txt"))))
    assert [samples[k][1]["label"] for k in range(15)] == [9] * 5 + [8] * 7 + [7] * 3


def without(content, start, stop):
    return content[:start] + b"x" * (stop - start) + content[stop:]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (gzip.compress, "is compressed, so its samples cannot be read by position"),
        (lambda content: b"", "is not a whole tar file"),
        (lambda content: content[:3700], "is not a whole tar file"),
        (lambda content: content[:2048], "is truncated"),
        (lambda content: without(content, 2048, 2060), "is damaged after byte 2048"),
        (lambda content: content * 2, "several tar files joined"),
    ],
)
def test_shards_that_are_not_whole(tmp_path, change, message):
    reader, path = shards(tmp_path, max_bad_samples=99), tmp_path / "s2.tar"
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(DataError, match=f"shards.txt:3: .*s2.tar: .*{message}"):
        epoch(made.config(reader))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda members: members[1:], '"d/006" has no .cls member'),
        (lambda members: members[::2], 'needs one image of "d/006", but 0'),
        (lambda members: members * 2, 'has two members "d/006.cls"'),
        (lambda members: [(members[0][0], b"owl"), members[1]], '"d/006.cls" should be a whole number, but is "owl"'),
        (lambda members: [members[0], (members[1][0], members[1][1][:99])], 'sample "s2.tar:d/006": .*truncated'),
    ],
)
def test_faulty_samples(tmp_path, change, message):
    reader = shards(tmp_path, lambda k: change(members_of(k)) if k == 6 else members_of(k))
    with pytest.raises(DataError, match=f"shards.txt:3: .*{message}"):
        epoch(made.config(reader))


def test_faulty_lists(tmp_path):
    reader = shards(tmp_path)
    with pytest.raises(ListError, match=r'"s0.tar:d/003" has the label 3, but num_labels allows 0 to 2'):
        epoch(made.config(reader | {"num_labels": 3}))
    with pytest.raises(ConfigError, match="shares 15 of its samples"):
        epoch(made.config(reader, reader | {"role": "test"}))
    (tmp_path / "shards.txt").write_text("s0.tar\na.png\n")
    with pytest.raises(ListError, match=r'shards.txt:2: "a.png" is no tar shard'):
        epoch(made.config(reader))


def epochs_on_a_rank(configs):
    return list(map(epoch, configs))


def test_shards_and_columns_on_two_nodes(tmp_path):
    for k in range(4):
        np.save(tmp_path / f"{k}x.npy", np.full((k + 1, 2), k))
        np.save(tmp_path / f"{k}y.npy", np.full(k + 1, -k))
    (tmp_path / "a.csv").write_text("x,y,c\n" + "".join(f"{k}x.npy,{k}y.npy,{'dcba'[k]}\n" for k in range(4)))
    fields = {"x": {"column": "x"}, "y": {"column": "y"}, "c": {"column": "c", "kind": "class"}}
    arrays = {"name": "numpy", "sample_list": str(tmp_path / "a.csv"), "sample": "row", "fields": fields}
    results = launching.on_ranks(
        epochs_on_a_rank, [made.config(shards(tmp_path)), made.config(arrays)], ranks=2, nodes=2
    )
    images, rows = (first | second for first, second in zip(*results.results, strict=True))
    np.testing.assert_equal(images, EXPECTED)
    expected = [(f"{k}x.npy:{row}", {"x": [k, k], "y": -k, "c": 3 - k}) for k in range(4) for row in range(k + 1)]
    np.testing.assert_equal(rows, dict(enumerate(expected)))


def test_a_split_of_the_list_keeps_shards_whole(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(made.config(shards(tmp_path))))
    for source in "a.json", "shards.txt":
        options = ["--trainers", "2", "--out", str(tmp_path / "part.txt"), "--force"]
        assert main(["list", "split", str(tmp_path / source), *options]) == 0
        parts = [epoch(made.config({"name": "image", "sample_list": tmp_path / f"t{k}_part.txt"})) for k in range(2)]
        np.testing.assert_equal(dict(sample for part in parts for sample in part.values()), dict(EXPECTED.values()))
