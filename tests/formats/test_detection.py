import json
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

import hpcreader
from hpcreader.catalog.lists import read_listing
from hpcreader.compat.label_map import read_label_map
from hpcreader.config.model import Reader
from hpcreader.core.errors import ConfigError, DamagedSample, DataError, ReaderError
from hpcreader.formats.detection import DetectionSource, annotations

LABEL_MAP = """
item { name: "dog" label: 12 display_name: "Dog" }
item { name: "tv monitor" label: 20 }  # COCO's names are its category ids
item { name: "18" label: 12 } item { name: "72" label: 20 }
"""
XML = """<?xml version="1.0"?>
<annotation>
  <owner><name>nobody</name></owner>
  <size><width>80</width><height>60</height></size>
  <object>
    <part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>
    <name>dog</name>
    <bndbox><xmin>10</xmin><ymin>5</ymin><xmax>31.5</xmax><ymax>40</ymax></bndbox>
  </object>
  <object>
    <bndbox><ymax>60</ymax><xmax>80</xmax><ymin>20</ymin><xmin>40</xmin></bndbox>
    <difficult>1</difficult>
    <name>tv monitor</name>
  </object>
</annotation>
"""
JSON = json.dumps(
    {
        "image": {"width": 80, "height": 60},
        "annotation": [
            {"category_id": 18, "bbox": [10, 5, 21.5, 35]},
            {"category_id": 72, "bbox": [40, 20, 40, 40], "iscrowd": 1},
        ],
    },
    indent=1,
)
TEXT = "12 10 5 31.5 40\n20 40 20 80 60\n"
BOXES = [[10, 5, 31.5, 40], [40, 20, 80, 60]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detection")
    (folder / "map.prototxt").write_text(LABEL_MAP)

    def read(annotation, name="boxes", image=None, exif=b"", **config):
        (image or Image.new("RGB", (80, 60))).save(folder / "image.png", exif=exif)
        if annotation is not None:
            (folder / name).write_bytes(annotation if isinstance(annotation, bytes) else annotation.encode())
        (folder / "list.txt").write_text(f"image.png {name}")
        files = {"data_filename": str(folder / "list.txt"), "label_map_file": str(folder / "map.prototxt")}
        reader = Reader(name="detection", **files | config)
        source = DetectionSource(reader, read_listing(reader))
        sample = source.extract(source.load(0), 0, None)
        assert {name: array.dtype for name, array in sample.items()} == {n: f.dtype for n, f in source.fields.items()}
        return sample

    return read


def voc(size, *boxes):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = "".join(f"<object><name>dog</name><bndbox>{corners.format(*box)}</bndbox></object>" for box in boxes)
    return "<annotation><size><width>{}</width><height>{}</height></size>{}</annotation>".format(*size, objects)


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff\r\n" + text.replace("\n", " \t\r\n\r\n"), str.upper])
@pytest.mark.parametrize("text", [XML, JSON, TEXT], ids=["xml", "json", "text"])
def test_the_three_formats_however_they_are_saved(read, text, saved):
    sample = read(saved(text).replace("<?XML VERSION", "<?xml version"))
    assert sample["data"].shape == (3, 60, 80)
    assert sample["boxes"].tolist() == BOXES
    assert sample["label"].tolist() == [12, 20]
    assert sample["difficult"].tolist() == [False, text != TEXT]


def test_xml_agrees_with_torchvision(read):
    from torchvision.datasets import VOCDetection

    objects = VOCDetection.parse_voc_xml(ElementTree.fromstring(XML))["annotation"]["object"]
    expected = [[float(item["bndbox"][key]) for key in ("xmin", "ymin", "xmax", "ymax")] for item in objects]
    assert read(XML)["boxes"].tolist() == expected


def test_other_spellings_of_text(read):
    for text in (TEXT.replace("\n", " "), "# boxes\n" + TEXT.replace("12", "dog"), TEXT.replace("12", "1.200e+01")):
        assert read(text)["label"].tolist() == [12, 20]


def test_other_spellings_of_names_and_flags(read):
    assert read(XML.replace("tv monitor", "TV\xa0 monitor"))["label"].tolist() == [12, 20]
    assert read(JSON.replace('"iscrowd": 1', '"iscrowd": 1.0'))["difficult"].tolist() == [False, True]


def test_without_a_label_map_classes_are_numbers(read):
    assert read(JSON, label_map_file=None)["label"].tolist() == [18, 72]
    with pytest.raises(DataError, match=r'boxes:5: the class "dog" is not a number: give a label_map_file'):
        read(XML, label_map_file=None)


@pytest.mark.parametrize("text", ["", "\n", "<annotation/>", '{"annotation": []}', '{"image": {"width": 80}}'])
def test_an_image_with_no_boxes(read, text):
    sample = read(text)
    assert [sample[name].shape for name in ("boxes", "label", "difficult")] == [(0, 4), (0,), (0,)]


def test_a_missing_annotation_is_a_failed_read(read):
    with pytest.raises(FileNotFoundError, match=r"absent\.xml"):
        read(None, "absent.xml")


@pytest.mark.parametrize("name", ["a.xml", "a.JSON"])
def test_an_empty_document_is_damaged(read, name):
    with pytest.raises(DamagedSample, match="is empty"):
        read("", name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (XML[:-20], r"boxes:14: bad XML"),
        ("\n\n" + XML.replace("31.5", "31,5"), r'boxes:7: xmax is "31,5"'),
        (XML.replace("31.5", "nan"), 'xmax is "nan"'),
        (XML.replace("31.5", "9"), "boxes:5: the box ends before it begins"),
        (XML.replace("<ymin>5</ymin>", ""), 'ymin is ""'),
        (XML.replace("<name>dog</name>", ""), "no class"),
        (XML.replace("<name>dog</name>", "<name>dog</name><name>cat</name>"), "<name> is given twice"),
        (XML.replace("<difficult>1", "<difficult>2"), "should be 0 or 1"),
        (XML.replace("annotation>", "html>"), "the root is <html>"),
        ("<annotation><objects><object/></objects></annotation>", "not in <objects>"),
        (XML.replace('"1.0"', '"1.0" encoding="gbk"'), "save it as UTF-8"),
        (JSON[:-5], "bad JSON.*line"),
        ("[" * 100_000, "bad JSON"),
        (JSON.replace('"iscrowd"', '"bbox"'), "a key twice"),
        (JSON.replace("21.5,", ""), r'annotation\[0\]: needs "bbox"'),
        (JSON.replace("21.5", "-1"), "ends before it begins"),
        (TEXT + "12 1 2 3\n", r"boxes:3: expected"),
        (TEXT.encode("utf-16"), "not UTF-8"),
        ("12 80 0 90 10", "80 0 90 10 lies outside the image, which is 80x60"),
        (voc((60, 80), (1, 1, 5, 5)), "for an image of 60x80, but this one is 80x60"),
        (voc((300, 300), (1, 1, 5, 5)), "no scaled copy"),
        (voc((-80, -60), (1, 1, 5, 5)), "no scaled copy"),
    ],
    ids=lambda value: value[:25],
)
def test_damaged_annotations(read, text, message):
    with pytest.raises(DamagedSample, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "config", "message"),
    [
        (XML.replace("dog", "dogs"), {}, 'boxes:5: unknown class "dogs": did you mean "dog"'),
        (TEXT, {"num_labels": 20}, "boxes:2: the label is 20, but num_labels is 20"),
        ("-1 1 1 5 5", {}, "the label is -1"),
        ("3 0.1 0.3 0.4 0.5", {}, "boxes:1: these fractions look like corners"),
        (TEXT + "3 0.2 0.3 0.4 0.5", {}, "boxes:3: these look like YOLO's"),
        ('{"images": [], "annotations": []}', {}, "COCO"),
    ],
    ids=["class", "num_labels", "negative", "corners", "yolo", "coco"],
)
def test_faults_of_the_set_up_are_never_skipped_as_damage(read, text, config, message):
    with pytest.raises(DataError, match=message) as caught:
        read(text, **config)
    assert not isinstance(caught.value, DamagedSample)


def test_entities_are_refused_before_any_expands(read, tmp_path):
    bomb = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(12))
    (tmp_path / "name").write_text("dog")
    for entities in (bomb, f'<!ENTITY e12 SYSTEM "{tmp_path / "name"}">'):
        with pytest.raises(DamagedSample, match="entities are not accepted"):
            read(f"<!DOCTYPE annotation [{entities}]>" + voc((80, 60), (1, 1, 5, 5)).replace("dog", "&e12;"))


def test_an_annotation_past_the_limit(read, monkeypatch):
    monkeypatch.setattr(annotations, "MAX_BYTES", len(TEXT) - 1)
    with pytest.raises(DataError, match="MiB long"):
        read(TEXT)


def test_boxes_are_clipped_to_the_image(read):
    assert read("1 -3 10 81 70")["boxes"].tolist() == [[0, 10, 80, 60]]


def test_boxes_with_no_area_are_left_out(read):
    sample = read("1 80 5 80 9\n2 1 2 3 4\n3 40 20 44 20\n4 99 99 99 99\n5 9 9 9.00000001 12")
    assert [sample[name].tolist() for name in ("boxes", "label", "difficult")] == [[[1, 2, 3, 4]], [2], [False]]


def test_a_listed_file_of_fractions_is_yolo(read):
    sample = read("3 0.25 0.5 0.25 0.5\n0 0.5 0.5 1.01 1")
    assert (sample["boxes"].tolist(), sample["label"].tolist()) == ([[10, 15, 30, 45], [0, 0, 80, 60]], [3, 0])


@pytest.mark.parametrize(("size", "factor"), [((0, 0), 1), (("", ""), 1), ((160, 120), 2), ((401, 299), 5)])
def test_boxes_follow_an_image_that_was_scaled_after_it_was_annotated(read, size, factor):
    np.testing.assert_allclose(read(voc(size, *np.multiply(BOXES, factor)))["boxes"], BOXES, atol=0.3)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_land_on_the_stored_pixels_whatever_exif_says(read, orientation):
    image = Image.new("RGB", (80, 60))
    image.paste("white", (10, 5, 30, 40))
    image.getexif()[ExifTags.Base.Orientation] = orientation
    pixels = "rgb8" if 2 <= orientation <= 4 else None
    for seen in [image, ImageOps.exif_transpose(image)] if orientation > 4 else [image]:
        sample = read(voc(seen.size, seen.getbbox()), image=image, exif=image.getexif(), pixels=pixels)
        assert sample["boxes"].tolist() == [[10, 5, 30, 40]]
        assert Image.fromarray(sample["data"][0]).getbbox() == (10, 5, 30, 40)


@pytest.mark.parametrize(
    ("orientation", "size", "stated"),
    [(2, (80, 60), (80, 60)), (3, (80, 60), (160, 120)), (6, (80, 80), (80, 80)), (8, (80, 60), (0, 0))],
)
def test_boxes_that_may_be_on_either_view_are_an_error(read, orientation, size, stated):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image = {"image": Image.new("RGB", size), "exif": exif}
    with pytest.raises(DataError, match="before or after") as caught:
        read(voc(stated, BOXES[0]), **image)
    assert caught.type is DataError
    assert len(read(voc(stated, BOXES[0]), pixels="rgb8", **image)["boxes"]) == 1
    assert len(read(voc(stated), **image)["boxes"]) == 0


@settings(max_examples=150)
@given(text=st.sampled_from([XML, JSON, TEXT]), data=st.data())
def test_an_edit_gives_sound_boxes_or_a_message(read, text, data):
    at = data.draw(st.integers(0, len(text)))
    edit = data.draw(st.sampled_from(["null", "[]", "{}", "1e999", "-", "9" * 5000]) | st.text(max_size=3))
    try:
        boxes = read(text[:at] + edit + text[at + data.draw(st.integers(0, 9)) :])["boxes"]
    except ReaderError as error:
        assert "boxes" in str(error) or "annotation" in str(error)
    else:
        assert ((boxes >= 0) & (boxes <= [80, 60, 80, 60])).all() and (boxes[:, :2] < boxes[:, 2:]).all()


def test_only_the_rank_that_reads_the_list_opens_the_label_map(tmp_path):
    Image.new("RGB", (80, 60)).save(tmp_path / "a.png")
    for name, text in {"a.txt": "dog 1 2 30 40", "map": LABEL_MAP, "list": "a.png a.txt"}.items():
        (tmp_path / name).write_text(text)
    reader = Reader(name="detection", data_filename=str(tmp_path / "list"), label_map_file=str(tmp_path / "map"))
    listing = read_listing(reader)
    (tmp_path / "map").unlink()
    assert DetectionSource(reader, listing).load(0)["label"].tolist() == [12]


def test_the_voc_label_map(outside):
    labels = read_label_map(str(outside / "ssd/labelmap_voc.prototxt"))
    assert list(labels.values()) == list(range(21))
    assert (labels["none_of_the_above"], labels["dog"], labels["tvmonitor"]) == (0, 12, 20)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no entries"),
        ('item { name: "a" label: 1 }\nitem { name: "a" label: 2 }', 'map:2: .* earlier item gives "a" the label 1'),
        ('item { name: "a" }', 'needs a "name" and a "label"'),
        ('item { name: "a" label: -1 }', "should be from 0"),
        ('item { name: "a" lable: 1 }', 'did you mean "label"'),
    ],
)
def test_bad_label_maps(tmp_path, text, message):
    (tmp_path / "map").write_text(text)
    with pytest.raises(ConfigError, match=message):
        read_label_map(str(tmp_path / "map"))


def test_a_job_delivers_boxes_on_their_pixels_however_it_holds_the_images(tmp_path):
    image = Image.new("RGB", (80, 60))
    image.paste("red", (10, 5, 50, 45))
    image.save(tmp_path / "a.png")
    Image.new("RGB", (30, 40)).save(tmp_path / "b.png")
    files = {"a.xml": voc((80, 60), (10, 5, 50, 45)), "b.txt": "", "map": LABEL_MAP, "list": "a.png a.xml\nb.png b.txt"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    reader = {"name": "detection", "data_filename": str(tmp_path / "list"), "label_map_file": str(tmp_path / "map")}
    crop = {"ssd_crop": {"samplers": [{"min_object_coverage": 0.8}]}}
    reader["transforms"] = [{"ssd_expand": {}}, crop, {"resize": {"height": 64, "width": 64}}, {"horizontal_flip": {}}]

    def samples(hold):
        config = {"mini_batch_size": 2, "device": "cpu", "data_store": {"hold": hold}, "reader": [reader]}
        with hpcreader.open({"data_reader": config}) as data:
            batches = [batch for _ in range(8) for batch in data["train"]]
        return [
            (b.names[i], *(b[key][i].numpy() for key in ("data", "boxes", "label"))) for b in batches for i in (0, 1)
        ]

    decoded = samples("decoded")
    np.testing.assert_equal(samples("encoded"), decoded)
    for name, pixels, boxes, labels in decoded:
        red = Image.fromarray(pixels[0] > np.maximum(pixels[1] + 70, 127)).getbbox()
        assert labels.tolist() == ([12] if name == "a.png" else [])
        np.testing.assert_allclose(boxes.ravel(), red or [], atol=1)
