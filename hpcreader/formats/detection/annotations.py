"""One image's boxes, from VOC XML, SSD's JSON or text, or YOLO's text."""

import codecs
import json
import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np

from hpcreader.core.errors import DamagedSample, DataError

MAX_BYTES = 16 << 20

_WHOLE_SET = "a COCO file for the whole set goes in data_filename or label_filename"
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_MOST_FRACTION = 2  # a box may overhang its image
_DECIMAL = re.compile(r"[-+]?([0-9]++\.?[0-9]*+|\.[0-9]++)([eE][-+]?[0-9]++)?")
FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class Box(NamedTuple):
    where: str  # "file:line", for messages
    name: str  # of its class, as written
    corners: tuple[float, ...]  # x1 y1 x2 y2
    difficult: bool = False


@dataclass(frozen=True)
class Annotation:
    boxes: list[Box]
    size: tuple[float, float] = (0, 0)  # the image's width and height as stated; 0 where they are not
    numbered: bool = False  # an integer is the label itself, and not a name in the label map
    fractions: bool = False  # the corners are shares of the upright image's width and height, as in YOLO


def read_annotation(path: str, *, yolo: bool = False) -> Annotation:
    """The format is told by the content, unless it is known. The extension only says if an empty file is sound."""
    with open(path, "rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise DataError(f"{path}: one image's annotation may be {MAX_BYTES >> 20} MiB long; {_WHOLE_SET}")
    body = content.removeprefix(codecs.BOM_UTF8).lstrip()
    if not body and path.lower().endswith((".xml", ".json")):
        raise DamagedSample(f"{path}: the file is empty")
    skipped_lines = content.count(b"\n", 0, len(content) - len(body))
    try:
        if body.startswith(b"<"):
            return _xml(body, path, skipped_lines)
        text = content.decode("utf-8-sig")
        return _json(text, path) if body.startswith((b"{", b"[")) else _text(text, path, yolo)
    except UnicodeDecodeError:
        raise DamagedSample(f"{path}: is not UTF-8 text: save it as that") from None


def _box(where: str, name: str, corners: list[float], difficult: object = "") -> Box:
    x1, y1, x2, y2 = corners
    flag = flag_text(difficult)
    if not name:
        raise DamagedSample(f"{where}: the box has no class")
    if x2 < x1 or y2 < y1:
        raise DamagedSample(f"{where}: the box ends before it begins: x from {x1:g} to {x2:g}, y from {y1:g} to {y2:g}")
    if flag not in FLAGS:
        raise DamagedSample(f'{where}: the difficult flag is "{flag[:40]}", but should be 0 or 1')
    return Box(where, name, tuple(corners), FLAGS[flag])


def flag_text(written: object) -> str:
    return str(written).strip().lower().removesuffix(".0")


def _number(where: str, what: str, written: Any) -> float:
    text = "" if written is None else str(written).strip()
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not abs(number) < 1e9:
        raise DamagedSample(f'{where}: {what} is "{text[:40]}", but should be a number, such as 31.5')
    return number


def _size(where: str, width: Any, height: Any) -> tuple[float, float]:
    return _number(where, "width", width or 0), _number(where, "height", height or 0)


def _xml(content: bytes, path: str, skipped_lines: int) -> Annotation:
    root, places = _xml_tree(content, path, skipped_lines)
    if root.tag != "annotation":
        raise DamagedSample(f"{places[root]}: the root is <{root.tag}>, but VOC's is <annotation>")
    if (wrapper := root.find("./*/object/..")) is not None:
        raise DamagedSample(f"{places[wrapper]}: <object> belongs directly in <annotation>, not in <{wrapper.tag}>")

    def text(parent: ElementTree.Element, tag: str) -> str:
        found = parent.findall(tag)
        if len(found) > 1:
            raise DamagedSample(f"{places[found[1]]}: <{found[1].tag}> is given twice")
        return "".join(found[0].itertext()).strip() if found else ""

    boxes = []
    for item in root.findall("object"):
        corners = [_number(places[item], corner, text(item, f"bndbox/{corner}")) for corner in _CORNERS]
        boxes.append(_box(places[item], text(item, "name"), corners, text(item, "difficult")))
    return Annotation(boxes, _size(path, text(root, "size/width"), text(root, "size/height")))


def _xml_tree(content: bytes, path: str, skipped: int) -> tuple[ElementTree.Element, dict[ElementTree.Element, str]]:
    """The root, with tags in lower case and without their namespaces, and each element's place."""
    parser, builder, places = expat.ParserCreate(), ElementTree.TreeBuilder(), {}

    def start(tag: str, _: dict[str, str]) -> None:
        places[builder.start(tag.rpartition(":")[2].lower(), {})] = f"{path}:{parser.CurrentLineNumber + skipped}"

    def refuse_entity(*_: object) -> None:
        raise DamagedSample(f"{path}:{parser.CurrentLineNumber + skipped}: XML entities are not accepted")

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = parser.AttlistDeclHandler = refuse_entity
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        raise DamagedSample(f"{path}:{error.lineno + skipped}: bad XML: {expat.ErrorString(error.code)}") from None
    except (ValueError, LookupError) as error:
        raise DamagedSample(f"{path}: its encoding cannot be read ({error}): save it as UTF-8") from None
    return builder.close(), places


def _json(text: str, path: str) -> Annotation:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values = {key.lower(): value for key, value in pairs}
        if len(values) < len(pairs):
            raise ValueError("an object has a key twice")
        return values

    try:
        top = json.loads(text, object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise DamagedSample(f"{path}: bad JSON: {error}") from None
    if not isinstance(top, dict) or not ("annotation" in top or top.keys() == {"image"}):
        raise DataError(f'{path}: should hold one image\'s "image" and "annotation"; {_WHOLE_SET}')
    image, items = top.get("image") or {}, top.get("annotation") or []
    if not isinstance(image, dict) or not isinstance(items, list):
        raise DamagedSample(f'{path}: "image" should be an object, and "annotation" a list')
    boxes = []
    for number, item in enumerate(items):
        where = f"{path}: annotation[{number}]"
        if not (isinstance(item, dict) and isinstance(item.get("bbox"), list) and len(item["bbox"]) == 4):
            raise DamagedSample(f'{where}: needs "bbox": [x, y, width, height]')
        x, y, width, height = (_number(where, "bbox", value) for value in item["bbox"])
        name = "" if item.get("category_id") is None else class_name(str(item["category_id"]))
        boxes.append(_box(where, name, [x, y, x + width, y + height], item.get("iscrowd") or ""))
    return Annotation(boxes, _size(path, image.get("width"), image.get("height")))


def _text(text: str, path: str, yolo: bool) -> Annotation:
    lines = [(f"{path}:{number}", line.split()) for number, line in enumerate(text.splitlines(), 1)]
    lines = [(where, words) for where, words in lines if words and not words[0].startswith("#")]
    if yolo or _are_fractions([word for _, words in lines for word in words[1:5]], _MOST_FRACTION):
        boxes = [_yolo_box(*line) for line in lines]
        if not yolo:
            _refuse_corners(boxes)
        return Annotation(boxes, numbered=True, fractions=True)
    boxes = []
    for where, words in lines:
        if len(words) % 5:
            raise DamagedSample(f'{where}: expected "label xmin ymin xmax ymax", but found "{" ".join(words)[:60]}"')
        for first in range(0, len(words), 5):  # SSD takes several boxes on a line
            name, *written = words[first : first + 5]
            if _are_fractions(written, 1):
                raise DataError(f"{where}: these look like YOLO's fractions of the image, but other lines do not")
            corners = [_number(where, *pair) for pair in zip(_CORNERS, written, strict=True)]
            boxes.append(_box(where, class_name(name), corners))
    return Annotation(boxes, numbered=True)


def _are_fractions(words: list[str], most: float) -> bool:
    numbers = [float(word) for word in words if _DECIMAL.fullmatch(word)]
    return all(abs(number) <= most for number in numbers) and any(number % 1 for number in numbers)


def _yolo_box(where: str, words: list[str]) -> Box:
    if len(words) != 5:
        kind = DamagedSample if len(words) < 5 else DataError
        raise kind(
            f'{where}: expected YOLO\'s "class x y width height", but found {len(words)} values: '
            "outlines, key points and scores are not read"
        )
    x, y, width, height = (_number(where, *pair) for pair in zip(("x", "y", "width", "height"), words[1:], strict=True))
    if max(map(abs, (x, y, width, height))) > _MOST_FRACTION:
        raise DataError(f'{where}: YOLO\'s boxes are fractions of the image: list pixel corners as "image annotation"')
    return _box(where, class_name(words[0]), [x - width / 2, y - height / 2, x + width / 2, y + height / 2])


def _refuse_corners(boxes: list[Box]) -> None:
    """Fractions may also be corners, which fit the image only as such."""
    corners = np.array([box.corners for box in boxes])
    centres, sizes = (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]
    overhang = np.abs(corners - 0.5).max(axis=1) - 0.5
    if (sizes > centres).all() and overhang.max() > 0.01:
        raise DataError(
            f"{boxes[overhang.argmax()].where}: these fractions look like corners, not YOLO's centre and size: "
            "give corners in pixels, or list the images alone if the labels are YOLO's"
        )


def class_name(written: str) -> str:
    """Arrays of floats write class 7 as 7.0 or 7.000e+00."""
    whole = re.fullmatch(r"[0-9]+\.[0-9]*(e\+?[0-9]+)?", written) and float(written).is_integer()
    return str(int(float(written))) if whole else written.strip()
