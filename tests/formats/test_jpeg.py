import re
import struct

import imagecodecs
import numpy as np
import pytest
import simplejpeg
from media_tools import PHOTO, by_pillow, decode, encode, source_of
from PIL import Image

from hpcreader.core.errors import DamagedSample, DataError
from hpcreader.formats.image import ImageSource
from hpcreader.formats.image.jpeg import decoding

END = b"\xff\xd9"
SMALL = Image.fromarray(PHOTO[:51, :70])
KINDS = {
    "baseline": encode(SMALL, "JPEG"),
    "optimised": encode(SMALL, "JPEG", optimize=True, subsampling=0),
    "grey": encode(SMALL.convert("L"), "JPEG"),
    "progressive": encode(SMALL, "JPEG", progressive=True),
    "restarts": encode(SMALL, "JPEG", restart_marker_blocks=3),
    "progressive restarts": encode(SMALL, "JPEG", progressive=True, restart_marker_rows=1),
    "cmyk": encode(SMALL.convert("CMYK"), "JPEG"),
}
#: Each makes libjpeg complain, and changes no pixel.
ODD_HEADERS = {
    "stray bytes": lambda jpeg: jpeg.replace(b"\xff\xdb", b"abc\xff\xdb", 1),
    "version": lambda jpeg: jpeg.replace(b"JFIF\0\1", b"JFIF\0\2", 1),
    "scan parameters": lambda jpeg: jpeg if b"\xff\xc2" in jpeg[:200] else jpeg.replace(b"\0\x3f\0", b"\0\0\0", 1),
}
ODD_ENDS = {
    "zeros": lambda jpeg: jpeg[:-2] + bytes(40) + END,
    "ones": lambda jpeg: jpeg[:-2] + b"\xff" * 40 + END,
    "spaces": lambda jpeg: jpeg[:-2] + b" " * 40 + END,
    "words": lambda jpeg: jpeg[:-2] + b"made by a camera" + END,
    "a pattern": lambda jpeg: jpeg[:-2] + b"\xde\xad\xbe\xef" * 20 + END,
    "before restarts": lambda jpeg: re.sub(rb"(?=\xff[\xd0-\xd7])", bytes(12), jpeg),
    "between scans": lambda jpeg: jpeg.replace(b"\xff\xc4", b"some stray bytes\xff\xc4"),
    "after the end": lambda jpeg: jpeg + b"trailer",
    "no end": lambda jpeg: jpeg[:-2],
    "zeros for the end": lambda jpeg: jpeg[:-2] + bytes(500),
    "a trailer for the end": lambda jpeg: jpeg[:-2] + bytes(range(200)) * 20,
    "a thumbnail for the end": lambda jpeg: jpeg[:-2] + b"thumb" + encode(PHOTO[:8, :8], "JPEG"),
}


def with_sampling(jpeg, factors):
    at = jpeg.index(b"\xff\xc0") + 11
    return jpeg[:at] + bytes([factors]) + jpeg[at + 1 :]


@pytest.mark.parametrize("kind", KINDS)
def test_oddities_that_change_no_pixel(kind):
    expected = by_pillow(KINDS[kind])
    for name, change in (ODD_HEADERS | ODD_ENDS).items():
        for odd in change(KINDS[kind]), ODD_HEADERS["stray bytes"](change(KINDS[kind])):
            np.testing.assert_array_equal(decode(odd), expected, name)


def test_motion_jpeg_without_its_tables():
    jpeg = KINDS["baseline"]
    bare = jpeg[: jpeg.index(b"\xff\xc4")] + jpeg[jpeg.index(b"\xff\xda") : -2] + b"trailer"
    np.testing.assert_array_equal(decode(bare), by_pillow(jpeg))


@pytest.mark.parametrize("kind", KINDS)
def test_damage_is_found_whichever_complaint_comes_first(kind):
    jpeg, rng, found = KINDS[kind], np.random.default_rng(0), 0
    for at in rng.integers(jpeg.index(b"\xff\xda") + 20, len(jpeg) - 200, 25):
        bad = jpeg[:at] + rng.integers(0, 255, 32, np.uint8).tobytes() + jpeg[at + 32 :]
        try:
            simplejpeg.decode_jpeg(bad, "CMYK" if kind == "cmyk" else "RGB")
        except ValueError:
            found += 1
            for odd in bad, ODD_HEADERS["stray bytes"](bad), ODD_HEADERS["version"](bad):
                with pytest.raises(DamagedSample):
                    decode(odd)
    assert found > 10


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("filling", [b"", END, bytes(9000), bytes(9000) + END, bytes(range(200)) * 45], ids=len)
def test_what_follows_a_cut_is_not_taken_for_pixels(kind, filling):
    jpeg = ODD_HEADERS["stray bytes"](KINDS[kind])
    for at in range(jpeg.index(b"\xff\xda"), len(jpeg) - 10, len(jpeg) // 8):
        with pytest.raises(DamagedSample):
            decode(jpeg[:at] + filling)


def test_a_lost_scan_is_not_stray_bytes():
    jpeg = KINDS["progressive"]
    for scan in re.finditer(b"\xff\xda", jpeg):
        for bad in jpeg[: scan.start()], jpeg[: scan.start()] + b"\0" + jpeg[scan.start() + 1 :]:
            with pytest.raises(DamagedSample):
                decode(bad)


def test_sampling_that_simplejpeg_cannot_name():
    flat = encode(np.full((8, 8 * 6, 3), 90, np.uint8), "JPEG", subsampling=1)  # 3 units of 2 x 1 blocks
    tall = bytearray(imagecodecs.jpeg8_encode(PHOTO[:32, :32].copy(), subsampling="411"))
    for jpeg in flat, with_sampling(bytes(tall), 0x14):
        np.testing.assert_array_equal(decode(jpeg), by_pillow(jpeg))
        with pytest.raises(DamagedSample):
            decode(jpeg[:-8] + END)


@pytest.mark.parametrize(("bits", "lossless"), [(12, False), (8, True), (16, True)])
def test_deep_and_lossless(bits, lossless):
    values = (PHOTO[:40, :40, 0].astype(np.uint16) << bits - 8).astype(np.uint8 if bits == 8 else np.uint16)
    jpeg = bytes(imagecodecs.jpeg8_encode(values, 100, bitspersample=bits, lossless=lossless))
    np.testing.assert_allclose(decode(jpeg, "stored")[..., 0], values, atol=0 if lossless else 3)
    np.testing.assert_allclose(decode(jpeg)[..., 0], PHOTO[:40, :40, 0], atol=1)
    with pytest.raises(DamagedSample):
        decode(jpeg[:-100] + END)


def test_kinds_that_libjpeg_lacks_are_not_damaged():
    unknown_height = bytearray(KINDS["baseline"])
    struct.pack_into(">H", unknown_height, unknown_height.index(b"\xff\xc0") + 5, 0)
    for content in imagecodecs.jpegls_encode(PHOTO[..., 0].copy()), unknown_height:
        with pytest.raises(DataError, match="not supported") as caught:
            decode(bytes(content))
        assert caught.type is DataError


def test_only_odd_files_are_taken_apart_and_only_once(tmp_path, monkeypatch):
    jpeg = KINDS["baseline"]
    source = source_of(ImageSource, tmp_path, {"a": ODD_ENDS["a trailer for the end"](jpeg)})
    encoded = source.load(0)
    source.decode(encoded)
    monkeypatch.setattr(decoding, "Jpeg", None)
    np.testing.assert_array_equal(source.extract(encoded, 0, None)["data"].transpose(1, 2, 0), decode(jpeg))
