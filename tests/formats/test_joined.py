"""Samples of several files: images with their masks, and array files side by side."""

import os

import h5py
import made
import numpy as np
import pytest
from PIL import Image

import hpcreader
from hpcreader.catalog.indexing import build_catalog
from hpcreader.cli import main
from hpcreader.config import load_config
from hpcreader.config.writing import to_yaml
from hpcreader.core.errors import ConfigError, DataError, StateError
from hpcreader.formats import make_source
from hpcreader.formats.numpy_files import NumpySource

COUNT = 6
PAIRED = {"data": {"column": "image"}, "mask": {"column": "mask", "kind": "mask"}}
HOLDS = [{"hold": "decoded"}, {"hold": "encoded"}, {"max_mem": 0}]


def ids_of(sample, size=None):
    return made.picture(sample + 100, size or made.picture(sample).shape[:2])[..., 0] // 80


def save_mask(path, ids):
    image = Image.fromarray(ids).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0])
    image.save(path)


def pairs(folder, size=None, **fields):
    lines = ["image,mask,other,species,weight"]
    for k in range(COUNT):
        Image.fromarray(made.picture(k, size)).save(folder / f"{k}.png")
        Image.fromarray(made.picture(k + 50, (40, 48))).save(folder / f"{k}.jpg")
        save_mask(folder / f"{k}_mask.png", ids_of(k, size))
        lines.append(f"{k}.png,{k}_mask.png,{k}.jpg,{'owl' if k % 2 else 'jay'},{k / 2}")
    (folder / "pairs.csv").write_text("\n".join(lines))
    return {"name": "image", "sample_list": str(folder / "pairs.csv"), "fields": fields or PAIRED}


def read_all(reader, **top):
    """The one batch of epoch 0, as arrays by id; it must also be what `replay` gives."""
    config = made.config(reader, batch=64, **top)
    with hpcreader.open(config) as data:
        [batch] = data["train"]
    again = hpcreader.replay(config, epoch=0, step=0)
    assert made.samples_of(again) == made.samples_of(batch)
    assert {name: type(column) for name, column in again.items()} == {n: type(c) for n, c in batch.items()}
    return {
        k: {name: column[row].numpy() for name, column in batch.items()} for row, k in enumerate(batch.ids.tolist())
    }


def pixels(path):
    return np.asarray(Image.open(path).convert("RGB")).transpose(2, 0, 1)


def assert_fault(reader, message, folder, capsys):
    """At `open`, and in `check`."""
    with pytest.raises(DataError, match=message):
        hpcreader.open(made.config(reader))
    (folder / "config.yaml").write_text(to_yaml(load_config(made.config(reader))))
    assert main(["check", str(folder / "config.yaml")]) == 1
    with pytest.raises(DataError, match=message):
        raise DataError(capsys.readouterr().err)


@pytest.mark.parametrize(("store", "size"), list(zip(HOLDS * 2, [None] * 3 + [(9, 11)] * 3, strict=True)))
def test_images_masks_and_values(tmp_path, store, size):
    more = {"other": {"column": 2}, "label": {"column": "species", "kind": "class"}, "weight": {"column": "weight"}}
    samples = read_all(pairs(tmp_path, size, **PAIRED, **more), data_store=store)
    assert len(samples) == COUNT
    for k, sample in samples.items():
        files = {"data": pixels(tmp_path / f"{k}.png"), "other": pixels(tmp_path / f"{k}.jpg"), "mask": ids_of(k, size)}
        np.testing.assert_equal(sample, files | {"label": k % 2, "weight": k / 2})
        assert (sample["mask"].dtype, sample["weight"].dtype) == (np.uint8, np.float32)


def test_crops_of_several_jpegs_are_the_same_however_they_are_held(tmp_path):
    reader = pairs(tmp_path, left={"column": "other"}, right={"column": "other"}, mask={"column": 1, "dtype": "int16"})
    crops = [{"random_crop": {"height": 8, "width": 8, "fields": [name]}} for name in ("left", "right")]
    first, *others = (read_all(reader | {"transforms": crops}, data_store=store) for store in HOLDS)
    np.testing.assert_equal(others, [first] * 2)
    assert (first[0]["left"].shape, first[0]["mask"].shape[0], first[0]["mask"].dtype) == ((3, 8, 8), 3, np.int16)


def test_masks_as_tools_save_them(tmp_path):
    reader = pairs(tmp_path, data={"column": 0}, label={"column": 1, "kind": "mask", "dtype": "int64"})
    masks = [ids_of(0) > 1, ids_of(1), ids_of(2).astype(np.uint16) * 1000, np.dstack([ids_of(3)] * 3)]
    for k, mask in enumerate(masks):
        Image.fromarray(mask).save(tmp_path / f"{k}_mask.png")
    samples = read_all(reader)
    for k, mask in enumerate([*masks[:3], ids_of(3)]):
        np.testing.assert_array_equal(samples[k]["label"], mask.astype(np.int64), strict=True)
    with pytest.raises(DataError, match=r"2_mask.png: it has the id \d000, which uint8 cannot hold"):
        read_all(reader | {"fields": PAIRED})
    Image.fromarray(made.picture(1)).save(tmp_path / "1_mask.png")
    with pytest.raises(DataError, match=r"1_mask.png: a mask has one id a pixel"):
        read_all(reader)


def test_faults_of_masks_name_line_field_and_file(tmp_path, capsys):
    reader = pairs(tmp_path)
    save_mask(tmp_path / "3_mask.png", ids_of(3, (5, 7)))
    where = r'pairs.csv:5: .*field "mask", .*/3_mask.png: '
    assert_fault(reader, where + 'the mask is 5 x 7, but field "data" is 23 x 24', tmp_path, capsys)
    assert read_all(reader | {"max_bad_samples": 1}).keys() == {0, 1, 2, 4, 5}
    os.remove(tmp_path / "3_mask.png")
    assert_fault(reader, where + "No such file", tmp_path, capsys)


@pytest.mark.parametrize(
    ("spec", "message"),
    [({"column": 1, "scale": 2}, 'takes no "scale"'), ({}, 'needs a "column"'), ({"column": 1, "path": "a"}, "shards")],
)
def test_keys_that_an_image_cannot_honour(tmp_path, spec, message):
    with pytest.raises(ConfigError, match=f'field "mask" .*{message}'):
        read_all(pairs(tmp_path, data={"column": 0}, mask=spec))


def test_a_run_record_notices_other_masks_and_a_reader_notices_leaks(tmp_path):
    reader, record = pairs(tmp_path), str(tmp_path / "run.json")
    read_all(reader, run_record=record)
    assert main(["replay", record, "--epoch", "0", "--step", "0", "--out", str(tmp_path / "sheet.png")]) == 0
    save_mask(tmp_path / "0_mask.png", 3 - ids_of(0))
    with pytest.raises(StateError, match="not what the run read"):
        hpcreader.replay(record, epoch=0, step=0)
    with pytest.raises(ConfigError, match="shares 6 of its samples"):
        hpcreader.open(made.config(reader, reader | {"role": "test"}))


def volumes(folder):
    for k in range(3):
        np.save(folder / f"{k}_x.npy", np.full((2, 3 + k, 4, 5), k, np.float32))
        np.save(folder / f"{k}_y.npy", np.full((1, 3 + k, 4, 5), k + 1, np.uint8))
    (folder / "list.txt").write_text("".join(f"{k}_x.npy {k}_y.npy\n" for k in range(3)))
    fields = {"image": {"column": 0}, "seg": {"column": 1, "kind": "mask"}}
    return {"name": "numpy", "sample_list": str(folder / "list.txt"), "sample": "file", "fields": fields}


@pytest.mark.parametrize("store", [{}, {"max_mem": 0}])
def test_pairs_of_npy_files(tmp_path, store):
    samples = read_all(volumes(tmp_path), data_store=store)
    expected = {k: {n: np.load(tmp_path / f"{k}_{e}.npy") for n, e in (("image", "x"), ("seg", "y"))} for k in range(3)}
    np.testing.assert_equal(samples, expected)


def test_an_array_mask_of_another_size(tmp_path, capsys):
    reader = volumes(tmp_path)
    np.save(tmp_path / "1_y.npy", np.zeros((1, 4, 5, 4), np.uint8))
    assert_fault(reader, r'list.txt:2: .*field "seg", .*1_y.npy: the mask is \(1, 4, 5, 4\)', tmp_path, capsys)


def test_a_second_file_that_changes_is_noticed(tmp_path):
    with hpcreader.open(made.config(volumes(tmp_path), data_store={"max_mem": 0})) as data:
        np.save(tmp_path / "new.npy", np.zeros((1, 4, 4, 5), np.uint8))
        os.replace(tmp_path / "new.npy", tmp_path / "1_y.npy")
        with pytest.raises(DataError, match=r"1_y.npy was changed"):
            for _ in range(5):
                list(data["train"])


def with_rain(folder, counts=(4, 1, 6)):
    reader = made.hdf5_rows(folder, (4, 1, 6), ragged=True)
    for number, count in enumerate(counts):
        with h5py.File(folder / f"rain{number}.h5", "w") as file:
            file["tp"], file["other"] = np.arange(count) + 10 * number, [0]
    (folder / "rows.txt").write_text("".join(f"part{k}.h5 rain{k}.h5 {1979 + k}\n" for k in range(3)))
    return reader | {"fields": {"rain": {"column": 1, "path": "tp"}, "data": {}, "ragged": {}, "year": {"column": 2}}}


@pytest.mark.parametrize("store", [{}, {"max_mem": 0}])
def test_parallel_hdf5_files(tmp_path, store):
    rain = [0, 1, 2, 3, 10, 20, 21, 22, 23, 24, 25]
    expected = {
        k: {"data": made.row(k), "ragged": made.ragged_row(k), "rain": amount, "year": 1979 + amount // 10}
        for k, amount in enumerate(rain)
    }
    np.testing.assert_equal(read_all(with_rain(tmp_path), data_store=store), expected)


def test_columns_of_unequal_rows(tmp_path, capsys):
    message = r'rows.txt:3: .*field "rain", .*rain2.h5, must line up, but they have 6 and 5 rows'
    assert_fault(with_rain(tmp_path, (4, 1, 5)), message, tmp_path, capsys)


def test_parallel_groups_pair_by_name_and_may_widen(tmp_path):
    for name, order in ("a", "pq"), ("b", "qp"):
        with h5py.File(tmp_path / f"{name}.h5", "w", track_order=True) as file:
            for group in order:
                file[f"{group}/v"] = np.full(2 + (name + group == "bq"), ord(name) + ord(group))
    (tmp_path / "list.txt").write_text("a.h5 b.h5\n")
    fields = {"a": {"column": 0, "path": "v"}, "b": {"column": 1, "path": "v"}}
    samples = read_all({"name": "hdf5", "sample_list": str(tmp_path / "list.txt"), "sample": "group", "fields": fields})
    np.testing.assert_equal(samples, {0: {"a": [209] * 2, "b": [210] * 2}, 1: {"a": [210] * 2, "b": [211] * 3}})


def test_a_part_is_read_from_each_file_that_can_give_one(tmp_path, monkeypatch):
    def read_part(self, catalog, entry, row, boxes):
        return {"image": np.load(self.listing.path(entry))[boxes["image"]]} if "image" in boxes else None

    [reader] = load_config(made.config(volumes(tmp_path))).reader
    catalog = build_catalog(reader)
    source, box = make_source(reader, catalog.listing), (slice(None), slice(1, 3), slice(0, 2), slice(2, 5))
    monkeypatch.setattr(NumpySource, "read_part", read_part)
    part = source.read_part(catalog, 2, 0, {"image": box, "seg": box})
    np.testing.assert_equal(part, {"image": np.full((2, 2, 2, 3), 2), "seg": np.full((1, 2, 2, 3), 3)})
    assert source.read_part(catalog, 2, 0, {"seg": box}) is None


def test_values_alone_leave_the_files_fields_as_they_are(tmp_path):
    reader = made.hdf5_rows(tmp_path, (2, 1))
    (tmp_path / "rows.txt").write_text("part0.h5 0.5\npart1.h5 1.5\n")
    samples = read_all(reader | {"fields": {"weight": {"column": 1}}})
    np.testing.assert_equal(samples, {k: {"data": made.row(k), "label": k, "weight": 0.5 + k // 2} for k in range(3)})


def test_weights_go_by_the_only_field_of_classes_where_there_is_no_label(tmp_path):
    reader = pairs(tmp_path, data={"column": "image"}, species={"column": "species", "kind": "class"})
    with hpcreader.open(made.config(reader | {"weights": {"jay": 1, "owl": 5}})) as data:
        [batch] = data["train"]
    assert sorted(batch["species"].tolist()) == [0, 1, 1, 1, 1, 1]
    assert hpcreader.replay(data.record, epoch=0, step=0).names == batch.names


def beside(folder, **changed):
    """Images with arrays: a mask in an `.npy`, and a depth map and a vector in an HDF5 file."""
    pairs(folder)
    for k in range(COUNT):
        arrays = {"z": ids_of(k) / 2, "vector": np.arange(4) + k} | (changed if k == 3 else {})
        np.save(folder / f"{k}.npy", arrays.get("mask", ids_of(k)))
        with h5py.File(folder / f"{k}.h5", "w") as file:
            file.update(arrays)
    (folder / "l.txt").write_text("".join(f"{k}.png {k}.npy {k}.h5\n" for k in range(COUNT)))
    fields = {"data": {"column": 0}, "mask": {"column": 1, "kind": "mask"}}
    fields |= {"depth": {"column": 2, "path": "z", "dtype": "float32"}, "vector": {"column": 2, "select": ["1:"]}}
    return {"name": "image", "sample_list": str(folder / "l.txt"), "fields": fields}


@pytest.mark.parametrize("store", HOLDS)
def test_images_may_have_array_files_beside_them(tmp_path, store):
    flip = {"transforms": [{"horizontal_flip": {"p": 1, "fields": ["data", "depth"]}}]}
    for k, sample in read_all(beside(tmp_path) | flip, data_store=store).items():
        flipped = {"data": pixels(tmp_path / f"{k}.png"), "mask": ids_of(k), "depth": ids_of(k) / 2}
        expected = {name: array[..., ::-1] for name, array in flipped.items()} | {"vector": np.arange(1, 4) + k}
        np.testing.assert_equal(sample, expected)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"vector": np.arange(5)}, r'field "vector", .*3.h5: it is int64 \(4\), but .* int64 \(3\)'),
        ({"mask": np.zeros((2, 3), "u1")}, 'field "mask", .*3.npy: the mask is 2 x 3'),
        ({"mask": np.zeros(3, "u1")}, "3.npy: an image's mask has a height and a width"),
    ],
)
def test_an_array_that_does_not_suit_its_image_is_named(tmp_path, capsys, changed, message):
    assert_fault(beside(tmp_path, **changed), message, tmp_path, capsys)


def test_arrays_of_one_size_beside_images_are_one_tensor(tmp_path):
    pairs(tmp_path, size=(9, 11))
    for k in range(COUNT):
        np.save(tmp_path / f"{k}.npy", np.full((9, 11), k / 2))
    (tmp_path / "l.txt").write_text("".join(f"{k}.png {k}.npy\n" for k in range(COUNT)))
    fields = {"data": {"column": 0}, "depth": {"column": 1}}
    config = made.config({"name": "image", "sample_list": str(tmp_path / "l.txt"), "fields": fields})
    with hpcreader.open(config) as data:
        for batch in *data["train"], hpcreader.replay(config, epoch=0, step=0):
            assert batch["depth"].mean((1, 2)).tolist() == (batch.ids / 2).tolist()


def with_points(sample, rng):
    return sample | {"points": np.zeros((2, 3))}


def test_a_field_that_a_call_adds_as_ragged_is_a_list_in_replay_too(tmp_path):
    call = {"call": {"function": with_points, "ragged": ["points"]}}
    config = made.config(pairs(tmp_path, size=(9, 11)) | {"transforms": [call]})
    with hpcreader.open(config) as data:
        for batch in *data["train"], hpcreader.replay(config, epoch=0, step=0):
            assert isinstance(batch["points"], list)


def test_a_column_may_be_in_another_array_format(tmp_path):
    beside(tmp_path)
    fields = {"data": {"column": 2, "path": "z"}, "mask": {"column": 1, "kind": "mask"}}
    reader = {"name": "hdf5", "sample_list": str(tmp_path / "l.txt"), "sample": "file", "fields": fields}
    np.testing.assert_equal(read_all(reader), {k: {"data": ids_of(k) / 2, "mask": ids_of(k)} for k in range(COUNT)})
