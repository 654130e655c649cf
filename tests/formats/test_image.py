import struct
import zlib
from pathlib import Path

import av
import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from media_tools import PHOTO, assert_declared, by_pillow, decode, encode
from PIL import Image, ImageFile, PngImagePlugin

from hpcreader.config.model import Reader
from hpcreader.core.errors import DamagedSample, DataError
from hpcreader.formats.image import ImageSource
from hpcreader.formats.image.decoding import read_file

SOURCE = ImageSource(Reader(name="image"), None)


def test_published_photographs_equal_pillow(outside):
    paths = sorted((outside / "caffe/examples/images").glob("*.jpg"))
    assert len(paths) == 4
    for path in paths:
        np.testing.assert_array_equal(decode(read_file(path)), by_pillow(path.read_bytes()))


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}, {"subsampling": 1}])
@pytest.mark.parametrize("size", [(1, 1), (17, 3), (100, 140)])
def test_jpeg_equals_pillow(mode, options, size):
    content = encode(Image.fromarray(PHOTO[: size[0], : size[1]]).convert(mode), "JPEG", **options)
    np.testing.assert_array_equal(decode(content), by_pillow(content))


@pytest.mark.parametrize("sampling", ["411", "440"])
def test_rare_chroma_subsampling(sampling):
    content = bytes(imagecodecs.jpeg8_encode(PHOTO.copy(), subsampling=sampling))
    np.testing.assert_array_equal(decode(content), by_pillow(content))


def test_cmyk_has_the_right_colours():
    content = encode(Image.fromarray(PHOTO).convert("CMYK"), "JPEG", quality=98)
    assert np.abs(decode(content).astype(int) - PHOTO).mean() < 2


@pytest.mark.parametrize("format", ["PNG", "BMP", "TIFF", "PPM", "WEBP", "JPEG2000"])
def test_lossless_formats(format):
    np.testing.assert_array_equal(decode(encode(PHOTO, format, lossless=True)), PHOTO)


def test_alpha_is_dropped():
    np.testing.assert_array_equal(decode(encode(np.dstack([PHOTO, PHOTO[..., 0]]), "PNG")), PHOTO)
    np.testing.assert_array_equal(decode(encode(PHOTO[..., :2], "PNG")), PHOTO[..., [0, 0, 0]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("format", "options"), [("PNG", {}), ("PNG", {"transparency": b"\x10\x20"}), ("GIF", {})])
def test_a_palette_gives_its_colours(format, options):
    ids = np.array([[0, 1, 2, 255]], np.uint8)
    colours = np.random.default_rng(0).integers(0, 256, (256, 3), np.uint8)
    image = Image.fromarray(ids)
    image.putpalette(colours.tobytes())
    np.testing.assert_array_equal(decode(encode(image, format, **options)), colours[ids])


def test_png_text_is_no_damage_however_long_or_wrong():
    text = PngImagePlugin.PngInfo()
    text.add_text("history", "edited " * 300_000, zip=True)
    content = encode(PHOTO, "PNG", pnginfo=text)
    for odd in content, content.replace(b"history", b"mystery"):
        np.testing.assert_array_equal(decode(odd), PHOTO)


def test_avif():
    """The first frame of the AV1 video, in the boxes of a still image."""

    def box(name, *body):
        return struct.pack(">I", 8 + len(b"".join(body))) + name + b"".join(body)

    def header(at):
        items = box(b"iinf", bytes(5), b"\1", box(b"infe", b"\2\0\0\0\0\1\0\0av01\0"))
        place = box(b"iloc", bytes(4), b"\x44\0", struct.pack(">4H2I", 1, 1, 0, 1, at, len(frame)))
        properties = box(b"ipco", box(b"ispe", struct.pack(">3I", 0, 64, 32)), box(b"av1C", settings))
        properties += box(b"ipma", struct.pack(">2IH3B", 0, 1, 1, 2, 1, 0x82))
        handler, first = box(b"hdlr", bytes(8), b"pict", bytes(13)), box(b"pitm", bytes(5), b"\1")
        meta = box(b"meta", bytes(4), handler, first, place, items, box(b"iprp", properties))
        return box(b"ftyp", b"avif\0\0\0\0avifmif1miaf") + meta

    with av.open(Path(__file__).with_name("av1.mp4")) as video:
        frame, settings = bytes(next(video.demux())), video.streams[0].codec_context.extradata[:4]
    content = header(len(header(0)) + 8) + box(b"mdat", frame)
    np.testing.assert_array_equal(decode(content), by_pillow(content))
    with pytest.raises(DamagedSample):
        decode(content[:-30])


@pytest.mark.parametrize(
    "content",
    [
        *(encode(PHOTO, format) for format in ("TGA", "PCX", "ICO", "SGI", "EPS")),
        b"\0\0\0\x18ftypheic\0\0\0\0mif1heic",
        bytes(128) + b"DICM",
        b"\xff\x0a\xfa",
        b"\x93NUMPY\1\0",
        b'<?xml version="1.0"?>\n<svg/>',
        b"version https://git-lfs.github.com/spec/v1\n",
    ],
    ids=len,
)
def test_other_formats_are_not_damaged(content):
    with pytest.raises(DataError, match="not supported") as caught:
        decode(content)
    assert caught.type is DataError


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_orientation_is_not_applied(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    np.testing.assert_array_equal(decode(encode(PHOTO, format, exif=exif)), decode(encode(PHOTO, format)))


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGB", "JPEG", {"progressive": True}),
        ("CMYK", "JPEG", {}),
        *[("RGB", format, {}) for format in ("JPEG", "PNG", "BMP", "GIF", "WEBP", "JPEG2000", "PPM", "TIFF")],
    ],
)
def test_a_truncated_file_is_damaged(monkeypatch, lenient, mode, format, options):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    content = encode(Image.fromarray(PHOTO).convert(mode), format, **options)
    for length in [0, 1, 3, 30, *range(100, len(content) - 20, len(content) // 40)]:
        with pytest.raises(DamagedSample):
            decode(content[:length])


def test_a_cut_jpeg_with_an_end_marker_is_damaged():
    content = encode(PHOTO, "JPEG")
    with pytest.raises(DamagedSample, match="truncated"):
        decode(content[: len(content) // 2] + b"\xff\xd9")


def test_text_is_not_an_image():
    with pytest.raises(DamagedSample, match="<html>"):
        decode(b"<html>404</html>")


def test_a_small_file_cannot_ask_for_gigabytes():
    jpeg, png = bytearray(encode(PHOTO, "JPEG")), bytearray(encode(PHOTO, "PNG"))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 60000, 60000)
    struct.pack_into(">II", png, 16, 60000, 60000)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    for content in (jpeg, png):
        with pytest.raises(DataError, match="more than 178,000,000 pixels"):
            decode(bytes(content))


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["JPEG", "PNG", "GIF", "WEBP", "TIFF", "BMP", "PPM"]), st.integers(0, 700), st.integers(0, 255))
def test_any_changed_byte_gives_pixels_or_our_error(format, place, value):
    content = bytearray(encode(PHOTO[:40, :40], format))
    content[place % len(content)] = value
    try:
        assert decode(bytes(content)).size
    except DataError as error:
        assert str(error)


@given(st.sampled_from(["444", "422", "420", "440", "411"]), st.integers(1, 100), st.integers(0, 3), st.booleans())
def test_the_top_of_a_jpeg_is_the_same_pixels(sampling, rows, restart_interval, progressive):
    if sampling in ("440", "411"):
        content, progressive = bytes(imagecodecs.jpeg8_encode(PHOTO.copy(), subsampling=sampling)), False
    else:
        options = {"progressive": progressive, "restart_marker_blocks": restart_interval}
        content = encode(PHOTO, "JPEG", subsampling=":".join(sampling), **options)
    thumbnail = encode(PHOTO[:8, :8], "JPEG")  # has a frame header of its own
    content = content[:2] + struct.pack(">HH", 0xFFE1, len(thumbnail) + 2) + thumbnail + content[2:]
    source, encoded = SOURCE, {"data": np.frombuffer(content, np.uint8)}
    whole = source.decode(encoded)["data"]
    assert_declared(encoded, source.encoded_fields)
    assert bool(encoded["size_offset"][0]) != progressive
    top = source.extract(encoded, 0, None, rows)["data"]
    assert top.shape == whole.shape
    np.testing.assert_array_equal(top[:, :rows], whole[:, :rows])


def test_damage_below_the_rows_that_are_read_is_still_found():
    encoded = {"data": np.frombuffer(encode(PHOTO, "JPEG")[:-200], np.uint8)}
    with pytest.raises(DamagedSample):
        SOURCE.extract(encoded, 0, None, 1)
