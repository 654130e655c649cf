import copy
import json
import pickle
from pathlib import Path

import made
import numpy as np
import pytest
from media_tools import PHOTO, assert_declared, listing_of
from PIL import ExifTags, Image, ImageOps

import hpcreader
from hpcreader.catalog.lists.subsets import subset
from hpcreader.cli import main
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import DamagedSample, DataError, ListError
from hpcreader.formats.detection import DetectionSource, coco, yolo

READER = Reader(name="detection")
SET = {
    "images": [
        {"id": 30, "file_name": "a.png", "width": 80, "height": 60},
        {"id": "4", "file_name": "more\\b.png", "width": 160, "height": 120},
        {"id": 5, "file_name": "c.png"},
    ],
    "annotations": [
        {"image_id": 30, "category_id": 18, "bbox": [10, 5, 21.5, 35], "segmentation": [[1, 2, 3, 4, 5, 6]]},
        {"image_id": 4, "category_id": 1, "bbox": [20, 20, 40, 200], "iscrowd": 0},
        {"image_id": 30, "category_id": 1, "bbox": [7, 7, 3, 0]},
        {"image_id": 30, "category_id": 1.0, "bbox": [40, 20, 40, 40], "iscrowd": 1, "segmentation": {"counts": "x"}},
    ],
    "categories": [{"id": 1, "name": "person"}, {"id": 18, "name": "dog"}, {"id": 90, "name": "toothbrush"}],
}
EXPECTED = {
    "a.png": ([[10, 5, 31.5, 40], [40, 20, 80, 60]], [18, 1], [False, True]),
    "more/b.png": ([[10, 10, 30, 60]], [1], [False]),
    "c.png": ([], [], []),
}


def save(path, content=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        (content or Image.new("RGB", (80, 60))).save(path, **options)
    return str(path)


def boxes_of(listing, entry, reader=READER):
    source = DetectionSource(reader, listing)
    encoded = source.load(entry)
    sample = source.decode(encoded)
    assert_declared(sample, source.fields)
    assert_declared(encoded, source.encoded_fields)
    np.testing.assert_equal(source.extract(encoded, entry, None), sample)
    return tuple(sample[name].tolist() for name in ("boxes", "label", "difficult"))


@pytest.fixture
def listed(tmp_path):
    for name in EXPECTED:
        save(tmp_path / "train" / name)

    def listed(content=SET, label_map=None, reader=READER):
        path = save(tmp_path / "set.json", content if isinstance(content, str) else json.dumps(content))
        return coco.list_images(reader, path, str(tmp_path / "train"), label_map)

    return listed


def changed(key, place, **values):
    content = copy.deepcopy(SET)
    content[key][place] |= values
    return content


def test_a_coco_file_is_a_list_that_no_other_rank_opens(listed, tmp_path):
    buffers = []
    skeleton = pickle.dumps(listed(), protocol=5, buffer_callback=buffers.append)
    listing = pickle.loads(skeleton, buffers=[bytes(buffer) for buffer in buffers])
    (tmp_path / "set.json").unlink()
    assert {listing.entries[entry]: boxes_of(listing, entry) for entry in range(len(listing))} == EXPECTED


def test_boxes_follow_the_names_of_a_list(listed, tmp_path):
    path = listed().origin
    listing = coco.join(READER, path, listing_of(tmp_path, ["train/c.png", "./train/more/b.png", "train/a.png"]))
    assert [boxes_of(listing, entry) for entry in range(3)] == list(EXPECTED.values())[::-1]
    with pytest.raises(ListError, match=r'list.txt:2: "b.png" is not among the images'):
        coco.join(READER, path, listing_of(tmp_path, ["a.png", "b.png"]))
    with pytest.raises(ListError, match=r'"x/a.png" and "y/a.png" would both have the boxes of "a.png"'):
        coco.join(READER, path, listing_of(tmp_path, ["x/a.png", "y/a.png"]))


def test_any_set_equals_a_plain_reading(listed):
    rng = np.random.default_rng(0)
    images = [{"id": int(n), "file_name": f"{n}.png"} for n in rng.permutation(50)]
    annotations = [
        {"image_id": int(rng.integers(50)), "category_id": int(rng.integers(9)), "bbox": rng.integers(1, 9, 4).tolist()}
        for _ in range(120)
    ]
    table = listed({"images": images, "annotations": annotations}).table
    for entry, image in enumerate(images):
        own = [(item["category_id"], *item["bbox"]) for item in annotations if item["image_id"] == image["id"]]
        assert table.of(entry)["boxes"].tolist() == [[x, y, x + w, y + h] for _, x, y, w, h in own]
        assert table.of(entry)["label"].tolist() == [label for label, *_ in own]


def test_a_label_map_knows_categories_by_name_or_by_id(listed):
    for label_map in {"Person": 0, "dog": 16}, {"1": 0, "18": 16}:
        assert boxes_of(listed(label_map=label_map), 0)[1] == [16, 0]
    digits = SET | {"categories": [{"id": 1, "name": "18"}, {"id": 18, "name": "1"}]}
    assert boxes_of(listed(digits, {"1": 1, "18": 18}), 0)[1] == [1, 18]
    with pytest.raises(DataError, match='category 18: unknown class "dog"'):
        listed(label_map={"person": 0})
    with pytest.raises(DataError, match="the label is 18, but num_labels is 3"):
        listed(reader=Reader(name="detection", num_labels=3))


def test_a_test_set_has_no_annotations(listed):
    assert boxes_of(listed({"images": SET["images"]}), 0) == ([], [], [])


def test_a_bad_box_damages_only_its_image(listed):
    listing = listed(changed("annotations", 1, bbox=[20, 20, -5, 5]))
    assert boxes_of(listing, 0) == EXPECTED["a.png"]
    with pytest.raises(DamagedSample, match=r"set.json: a box of images\[1\] has a negative width"):
        boxes_of(listing, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(SET)[:-9], "bad JSON"),
        ([], 'needs a list of "images"'),
        (SET | {"annotations": {"a": 1}}, "should be a list"),
        (changed("images", 1, id=30.0), r"images\[0\] and images\[1\] have the same id"),
        (changed("images", 2, file_name="./a.png"), "the same file_name"),
        (changed("images", 2, file_name=None), r"images\[2\] needs"),
        (changed("annotations", 1, bbox=[1, 2, 3]), r"annotations\[1\] needs"),
        (changed("annotations", 1, bbox=[1, 2, 3, float("nan")]), r"annotations\[1\] needs"),
        (changed("annotations", 1, iscrowd=2), "0 or 1"),
        (changed("annotations", 1, image_id=6), "image_id 6, which no image has"),
        (changed("annotations", 1, category_id=2), "category_id 2, which is not among"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_coco_files(listed, content, message):
    with pytest.raises(ListError, match=message):
        listed(content)


@pytest.mark.parametrize(
    ("image", "labels"),
    [
        ("images/train/a.1.jpg", "labels/train/a.1.txt"),
        ("images/set/train/images/a.jpg", "images/set/train/labels/a.txt"),
        ("JPEGImages/a.jpg", "labels/a.txt"),
        ("images/a.jpg", "images/a.txt"),
        ("obj/a.jpg", "obj/a.txt"),
    ],
)
def test_yolo_label_files_are_found(tmp_path, image, labels):
    listing = listing_of(tmp_path, ["none.jpg", image])
    save(tmp_path / "none.jpg")
    save(tmp_path / image)
    with pytest.raises(ListError, match=r"none of its images has a YOLO label file, such as .*none.txt"):
        yolo.require_labels(listing)
    save(tmp_path / labels, "3 0.25 0.5 0.25 0.5\r\n\n0.0 0.5 0.5 1 1\n1 0.9375 .5 2.5e-1 1\n2 0.5 0.5 0 0.1")
    yolo.require_labels(listing)
    assert boxes_of(listing, 1) == ([[10, 15, 30, 45], [0, 0, 80, 60], [65, 0, 80, 60]], [3, 0, 1], [False] * 3)
    assert boxes_of(listing, 0) == ([], [], [])
    save(tmp_path / labels, "")
    assert boxes_of(listing, 1) == ([], [], [])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_yolo_boxes_are_drawn_on_the_upright_image(tmp_path, orientation, format):
    image = Image.new("RGB", (80, 60))
    image.paste("white", (10, 5, 30, 40))
    image.getexif()[ExifTags.Base.Orientation] = orientation
    save(tmp_path / "a.img", image, format=format, exif=image.getexif())
    upright = ImageOps.exif_transpose(image)
    low, high = np.reshape(upright.getbbox(), (2, 2)) / upright.size
    save(tmp_path / "a.txt", " ".join(map(str, [0, *(low + high) / 2, *high - low])))
    np.testing.assert_allclose(boxes_of(listing_of(tmp_path, ["a.img"]), 0)[0], [[10, 5, 30, 40]], atol=1e-4)


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("0 0.5 0.5 0.2", DamagedSample, "a.txt:1: expected YOLO's"),
        ("0 0.5 0.5 -0.2 0.2", DamagedSample, "ends before it begins"),
        ("0 0.5 nan 0.2 0.2", DamagedSample, 'y is "nan"'),
        ("0 1.5 0.5 0.2 0.2", DamagedSample, "outside the image"),
        ("0 40 30 20 20", DataError, "fractions of the image"),
        ("0 0.1 0.1 0.5 0.1 0.5 0.5", DataError, "outlines"),
    ],
)
def test_bad_yolo_labels(tmp_path, text, kind, message):
    save(tmp_path / "a.png")
    save(tmp_path / "a.txt", text)
    with pytest.raises(kind, match=message) as caught:
        boxes_of(listing_of(tmp_path, ["a.png"]), 0)
    assert caught.type is kind


def delivered(hold="auto", **keys):
    config = made.config({"name": "detection"} | {k: str(v) if isinstance(v, Path) else v for k, v in keys.items()})
    with hpcreader.open(config | {"data_store": {"hold": hold}}) as data:
        [batch] = data["train"]
    assert made.samples_of(hpcreader.replay(config, epoch=0, step=0)) == made.samples_of(batch)
    fields = ("boxes", "label", "difficult")
    return {name: tuple(batch[field][row].tolist() for field in fields) for row, name in enumerate(batch.names)}


def test_a_config_names_the_coco_file(listed, tmp_path, capsys):
    listed()
    whole, images, some = tmp_path / "set.json", tmp_path / "train", save(tmp_path / "some.txt", "c.png\na.png\n")
    assert delivered(data_filename=whole, data_filedir=images) == EXPECTED
    assert delivered(data_file_pattern="**/*.png", data_filedir=images, label_filename=whole) == EXPECTED
    for keys in {"data_filename": some, "label_filename": whole}, {"sample_list": some, "data_filename": whole}:
        assert delivered(data_filedir=images, **keys) == {name: EXPECTED[name] for name in ("a.png", "c.png")}
    label_map = save(tmp_path / "map.txt", 'item { name: "dog" label: 2 } item { name: "person" label: 3 }')
    beside = save(images / "set.json", whole.read_text())
    assert delivered(data_filename=beside, label_map_file=label_map)["a.png"][1] == [2, 3]

    config = save(tmp_path / "a.json", json.dumps(made.config({"name": "detection", "data_filename": beside})))
    parts = [str(tmp_path / f"part{k}.txt") for k in range(2)]
    assert main(["list", "split", config, "--fractions", "2/3", "1/3", "--out", *parts]) == 0
    assert f"label_filename: {beside}" in capsys.readouterr().err
    first, second = (delivered(sample_list=part, label_filename=beside) for part in parts)
    assert (len(first), first | second) == (2, EXPECTED)
    part = subset(Catalog(listed(), {}), np.array([1]))
    assert boxes_of(part.listing, 0) == EXPECTED["more/b.png"]


def test_a_config_names_images_with_yolo_labels(tmp_path):
    for name in "a 1.png", "b.png":
        save(tmp_path / "images" / name)
    keys = {"data_filedir": tmp_path / "images", "data_file_pattern": "*.png"}
    with pytest.raises(ListError, match="none of its images has a YOLO label file"):
        delivered(**keys)
    save(tmp_path / "labels" / "a 1.txt", "2 0.5 0.5 0.25 0.5\n")
    expected = {"a 1.png": ([[30, 15, 50, 45]], [2], [False]), "b.png": ([], [], [])}
    assert delivered(**keys) == expected
    assert delivered(sample_list=save(tmp_path / "images" / "list.txt", "a 1.png\nb.png\n")) == expected
    with pytest.raises(ListError, match=r'list.txt:2: "b.png" has no annotation, but line 1 has one'):
        delivered(sample_list=save(tmp_path / "images" / "list.txt", "a 1.png a.xml\nb.png\n"))


@pytest.mark.parametrize("step", [{"random_crop": {"height": 20, "width": 30}}, {"ssd_crop": {}}])
def test_jpegs_that_are_held_encoded_give_the_same_crops(tmp_path, step):
    for k in range(8):
        save(tmp_path / f"{k}.jpg", Image.fromarray(PHOTO[k:]))
        save(tmp_path / f"{k}.txt", "0 0.2 0.2 0.3 0.3\n")
    keys = {"data_filedir": tmp_path, "data_file_pattern": "*.jpg", "transforms": [step]}
    assert delivered("encoded", **keys) == delivered("decoded", **keys)
