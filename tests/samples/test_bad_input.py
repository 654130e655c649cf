"""Bad input is named by `open` and by `check`, and sound input that looks like it is taken."""

import json
import re
from random import Random

import made
import numpy as np
import psutil
import pytest
from order.kinds import command
from PIL import Image
from samples import forms, random_data

import hpcreader
from hpcreader.comm.waiting import wait_until

X = np.random.default_rng(0).random((12, 4, 9, 11), "f4")
TWO = {"d": {"path": "x", "select": [[0, 2]]}}
GRAPHS = {"data_filename": "graphs.h5"}
NODES = {"counts": "nodes", "collate": "concat"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("input")
    forms.write(folder / "a.h5", x=X, small=np.zeros((12, 5, 11), "u1"), n=np.arange(12))
    forms.write(folder / "short.h5", y=X[:5])
    forms.write(folder / "stats.h5", three=np.ones(3), four=[1.0, 2, 4, 8], zero=[1.0, 0, 1, 1], nan=[1, np.nan, 2, 1])
    edges = np.array([[0, 0]] * 7 + [[0, 2]])
    forms.write(folder / "graphs.h5", p=np.zeros((16, 3)), nodes=[2] * 8, few=[1] * 8, e=edges, t=edges.T)
    np.save(folder / "ground.npy", X[0, 0])
    for name, mode, size in ("i.png", "RGB", (8, 8)), ("mask.png", "L", (8, 7)):
        Image.new(mode, size).save(folder / name)
    forms.listed(folder, "unequal.txt", ["a.h5 short.h5"])
    forms.listed(folder, "pairs.txt", ["i.png mask.png"])
    return folder


def written(folder, keys):
    rows = {"name": "hdf5", "data_filename": "a.h5", "sample": "row", "fields": {"d": "x"}, "shuffle": False}
    (folder / "c.yaml").write_text(json.dumps(made.config({k: v for k, v in (rows | keys).items() if v is not None})))
    return folder / "c.yaml"


def normalized(means, stddevs):
    return {"transforms": [{"normalize": {"means": f"stats.h5:{means}", "stddevs": f"stats.h5:{stddevs}"}}]}


def padded(fill):
    return {"fields": ["small"], "transforms": [{"random_crop": {"height": 6, "width": 6, "pad": fill}}]}


IMAGES = {"name": "image", "data_filename": "pairs.txt", "sample": None}
FAULTS = [
    ({"sample": "window", "fields": {"x": {"offsets": "0:13"}}}, "c.yaml:1: offsets 0 to 12 fit nowhere .* 12 rows"),
    ({"fields": {"x": {"select": [[0, 4]]}}}, r'a.h5: the "select" of field "x" has \[0, 4\] .* out of range'),
    (normalized("three", "three"), 'c.yaml:1: normalize: 3 values are given, one a channel, but field "d" has 4'),
    (normalized("four", "zero"), "stddevs must be above 0, but that of channel 1 in .*stats.h5:zero is 0"),
    (normalized("nan", "four"), "means must be finite, but that of channel 1 in .*stats.h5:nan is nan"),
    ({"data_filename": "unequal.txt", "fields": {"x": {}, "y": {"column": 1}}}, "unequal.txt:1: .* 12 and 5 rows"),
    ({"fields": {"x": {}, "small": {"kind": "mask"}}}, r'a.h5: field "small": the mask is \(5, 11\), but field "x"'),
    (IMAGES | {"fields": {"data": {"column": 0}, "m": {"column": 1, "kind": "mask"}}}, "pairs.txt:1: .* is 7 x 8"),
    (GRAPHS | {"fields": {"p": {"counts": "few"}}}, 'graphs.h5: the counts "few" add up to 8, but "p" has 16 rows'),
    (GRAPHS | {"fields": {"t": {"counts": "few"}}}, r"it is \(2, 8\), and samples can lie end to end only along its"),
    ({"fields": {"n": {"kind": "class"}}}, 'needs a "column" of words'),
    ({"fields": {"x": {}, "ground": {"file": "i.png"}}}, "cannot be an image"),
    ({"sample": "window", "fields": {"n": {"offsets": "0:4"}}, "shard": {"grid": [1]}}, "c.yaml:1: shard: .* each row"),
    ({"shard": {"grid": [1], "sizes": [[10]]}}, r"c.yaml:1: shard: the sizes \[10\] do not add up to 11"),
    ({"exclude": ["a.h5"], "last_batch": "pad"}, "all of them are excluded or damaged"),
    ({"exclude": "a.h5:3"}, r'a text file of names, or else a list of them, such as \["a.h5:3"\]'),
    (padded(-1), 'field "small" is uint8, which cannot hold the pad -1'),
    (padded(0.5), "cannot hold the pad 0.5"),
    ({"weights": "balanced"}, 'for classes is "label": unknown field "label"'),
]


@pytest.mark.parametrize(("keys", "message"), FAULTS, ids=range(len(FAULTS)))
def test_open_and_check_name_the_fault(folder, keys, message):
    with pytest.raises(hpcreader.ReaderError, match=message):
        hpcreader.open(config := written(folder, keys))
    assert re.search(message, command("check", config).err)


def test_a_deep_check_looks_at_every_graphs_row_numbers(folder):
    edges = {"counts": "few", "collate": "concat", "index_into": "p"}
    checked = command("check", written(folder, GRAPHS | {"fields": {"p": NODES, "e": edges}}), "--deep")
    assert 'sample "graphs.h5:7": "e" must count from 0 within the sample\'s 2 rows' in checked.err


def test_statistics_of_channels_that_are_left_out_may_be_anything(folder):
    batch = hpcreader.replay(written(folder, {"fields": TWO} | normalized("nan", "zero")), epoch=0, step=0)
    np.testing.assert_allclose(batch["d"], X[:8, [0, 2]] - np.float32([1, 2])[:, None, None], 1e-6)


def test_a_plane_has_one_mean(folder, tmp_path):
    for k, fields in enumerate([{"d": {"path": "x", "select": [2]}}, {"x": {}, "d": {"file": "ground.npy"}}]):
        assert command("stats", written(folder, {"fields": fields}), "--out", tmp_path / f"{k}.npz").status == 0
        plane = X[0, 0] if k else X[:, 2]
        with np.load(tmp_path / f"{k}.npz") as found:
            np.testing.assert_allclose([found["d/mean"], found["d/std"]], [[plane.mean()], [plane.std()]], 1e-5)


def test_statistics_need_the_parts_of_a_mix_to_be_alike(folder, tmp_path):
    config = written(folder, {"mix": [{}, {"fields": TWO}]})
    assert "each part needs its own statistics" in command("stats", config, "--out", tmp_path / "s.npz").err


def test_an_epoch_of_only_holes_is_padded_with_a_sound_sample(folder):
    keys = {"samples_per_epoch": 2, "exclude": ["a.h5:0", "a.h5:1"], "last_batch": "pad"}
    batch = hpcreader.replay(written(folder, keys), epoch=0, step=0)
    assert batch.ids.tolist() == [2] * 8 and not batch.valid.any()


def test_an_image_that_is_excluded_may_be_gone(folder):
    keys = IMAGES | {"data_filename": forms.listed(folder, "gone.txt", ["i.png", "gone.png"]), "fields": None}
    with hpcreader.open(written(folder, keys | {"exclude": ["gone.png"]})) as data:
        assert [batch.names for batch in data["train"]] == [["i.png"]]


def test_a_sample_whose_class_cannot_be_read_is_in_no_class(tmp_path):
    name = random_data.save(Random(0), tmp_path / "a", "hdf5", {"label": np.array([1, 2, 2, 2])}, {"label": (3,)})
    reader = {"name": "hdf5", "data_filename": str(tmp_path / name), "sample": "row", "max_bad_samples": 1}
    with hpcreader.open(made.config(reader | {"weights": "balanced"})) as data:
        assert sorted(next(iter(data["train"])).ids.tolist()) == [0, 0, 1, 2]


def test_a_graphs_features_each_have_their_own_statistics(tmp_path):
    reader, ids, expected = forms.graphs(tmp_path)
    (tmp_path / "config.yaml").write_text(json.dumps(made.config(reader)))
    assert command("stats", tmp_path / "config.yaml", "--out", tmp_path / "s.npz").status == 0
    step = {"means": f"{tmp_path}/s.npz:pos/mean", "stddevs": f"{tmp_path}/s.npz:pos/std", "fields": ["pos"]}
    with hpcreader.open(made.config(reader | {"transforms": [{"normalize": step}]})) as data:
        found = dict(sample for batch in data["train"] for sample in forms.samples_in(batch))
    atoms = np.concatenate([expected(sample)["pos"] for sample in ids])
    ours = np.concatenate([found[sample]["pos"] for sample in ids])
    np.testing.assert_allclose(ours, (atoms - atoms.mean(0)) / atoms.std(0), atol=1e-5)
    with pytest.raises(hpcreader.ConfigError, match='2 values are given, one a column, but field "pos" has 3'):
        hpcreader.open(made.config(reader | {"transforms": [{"subtract_mean": {"means": [1, 2], "fields": ["pos"]}}]}))


def test_graphs_in_groups_load_in_the_background(tmp_path):
    reader, ids, expected = forms.graphs(tmp_path)
    with hpcreader.open(made.config(reader, data_store={"preload": "background"})) as data:
        found = dict(sample for batch in data["train"] for sample in forms.samples_in(batch))
    np.testing.assert_equal(found, {sample: expected(sample) for sample in ids})


@pytest.mark.parametrize("preload", ["whole", "background"])
def test_beyond_memory_only_the_patch_is_read_again(tmp_path, logged, preload):
    for k in range(2):
        np.save(tmp_path / f"{k}_x.npy", volume := np.ones((1, 64 + k, 64, 128), "f4"))
        np.save(tmp_path / f"{k}_y.npy", np.arange(volume.size).reshape(volume.shape) == 300_040)
    reader = {"name": "numpy", "sample_list": forms.listed(tmp_path, "l.txt", ["0_x.npy 0_y.npy", "1_x.npy 1_y.npy"])}
    reader |= {"sample": "file", "fields": {"data": {"column": 0}, "seg": {"column": 1, "kind": "mask"}}}
    reader["transforms"] = [
        {"random_crop": {"depth": 4, "height": 4, "width": 4, "foreground": {"field": "seg", "p": 1}}}
    ]
    with hpcreader.open(made.config(reader, data_store={"max_mem": 0, "preload": preload})) as data:
        wait_until(lambda: preload == "whole" or any("the preload ended" in line for line in logged))
        list(data["train"])
        before = psutil.Process().io_counters().read_chars
        assert all(batch["seg"][:, 0, 2, 2, 2].all() for _ in range(20) for batch in data["train"])
        assert psutil.Process().io_counters().read_chars - before < 40 * volume.nbytes / 5


GEOMETRY = {
    "resize": {"size": 61},
    "center_crop": {"height": 50, "width": 31},
    "resized_center_crop": {"height": 60, "width": 70, "crop_height": 50, "crop_width": 51},
    "random_resized_crop": {"height": 60, "width": 70},
    "random_resized_crop_with_fixed_aspect_ratio": {"height": 60, "width": 70, "crop_height": 50, "crop_width": 51},
    "pad": {"pad": 3},
    "random_affine": {"rotate_min": 10, "rotate_max": 40, "interpolation": "bilinear", "p": 0.7},
    "ssd_expand": {},
}


@pytest.mark.parametrize("name", GEOMETRY)
def test_a_mask_follows_each_geometric_transform_and_keeps_its_ids(tmp_path, name):
    ids = np.random.default_rng(0).integers(0, 4, (6, 3, 4)).repeat(12, 1).repeat(12, 2) * 50
    forms.write(tmp_path / "a.h5", data=ids[:, None].astype("u1"), mask=ids)
    keys = {"fields": {"data": {}, "mask": {"kind": "mask"}}, "transforms": [{name: GEOMETRY[name]}]}
    batch = hpcreader.replay(written(tmp_path, keys), epoch=0, step=0)
    for image, mask in zip(batch["data"], batch["mask"], strict=True):
        assert set(mask.unique().tolist()) <= {0, 50, 100, 150} and ((image[0] - mask).abs() < 25).float().mean() > 0.9


def test_a_static_field_and_a_column_default_to_the_array_of_their_name(folder):
    fields = {"x": {"column": 0}, "four": {"file": "stats.h5"}}
    batch = hpcreader.replay(written(folder, {"data_filename": "unequal.txt", "fields": fields}), epoch=0, step=0)
    assert np.array_equal(batch["x"], X[:8]) and batch["four"].tolist() == [[1, 2, 4, 8]] * 8
