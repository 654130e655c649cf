import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile
from sklearn.datasets import load_sample_image

from hpcreader.core.errors import DamagedSample, DataError
from hpcreader.formats.image.source import ImageSource, decode_image, read_file

PHOTO = load_sample_image("china.jpg")[100:200, 150:290]


def encode(image, format, **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def decode(content):
    pixels = decode_image(np.frombuffer(content, np.uint8))
    assert pixels.dtype == np.uint8
    assert len(pixels) == 3
    return pixels.transpose(1, 2, 0)


def by_pillow(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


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
    factor = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")
    content = cv2.imencode(".jpg", PHOTO, [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor])[1].tobytes()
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


@pytest.mark.parametrize("suffix", [".png", ".tiff", ".pnm"])
@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_are_scaled(suffix, channels):
    deep = np.repeat(np.array([[0, 100, 256, 40000, 65535]], np.uint16)[..., None], channels, axis=2)
    assert decode(cv2.imencode(suffix, deep)[1].tobytes())[0].tolist() == [[v] * 3 for v in (0, 0, 1, 156, 255)]


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_pixels_with_no_white_are_refused(dtype):
    with pytest.raises(DataError, match="no set white"):
        decode(encode(np.full((4, 4), 70000, dtype), "TIFF"))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_orientation_is_not_applied(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    np.testing.assert_array_equal(decode(encode(PHOTO, format, exif=exif)), decode(encode(PHOTO, format)))


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [("RGB", "JPEG", {}), ("RGB", "JPEG", {"progressive": True}), ("CMYK", "JPEG", {}), ("RGB", "PNG", {})],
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


def test_stray_bytes_do_no_harm():
    content = encode(PHOTO, "JPEG")
    for odd in (
        content + b"trailer",
        content.replace(b"\xff\xdb", b"abc\xff\xdb", 1),
        content[:-2] + bytes(40) + b"\xff\xd9",
    ):
        np.testing.assert_array_equal(decode(odd), decode(content))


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
@given(st.sampled_from(["JPEG", "PNG", "GIF", "WEBP"]), st.integers(0, 700), st.integers(0, 255))
def test_any_changed_byte_gives_pixels_or_our_error(format, place, value):
    content = bytearray(encode(PHOTO[:40, :40], format))
    content[place % len(content)] = value
    try:
        assert decode(bytes(content)).size
    except DataError as error:
        assert str(error)


@given(st.sampled_from(["444", "422", "420", "440", "411"]), st.integers(1, 100), st.integers(0, 3), st.booleans())
def test_the_top_of_a_jpeg_is_the_same_pixels(sampling, rows, restart_interval, progressive):
    options = {
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR: getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}"),
        cv2.IMWRITE_JPEG_RST_INTERVAL: restart_interval,
        cv2.IMWRITE_JPEG_PROGRESSIVE: int(progressive),
    }
    content = cv2.imencode(".jpg", PHOTO, np.ravel(list(options.items())).tolist())[1].tobytes()
    thumbnail = encode(PHOTO[:8, :8], "JPEG")  # has a frame header of its own
    content = content[:2] + struct.pack(">HH", 0xFFE1, len(thumbnail) + 2) + thumbnail + content[2:]
    source, encoded = ImageSource(None, None), {"data": np.frombuffer(content, np.uint8)}
    whole = source.decode(encoded)["data"]
    assert bool(encoded["size_offset"][0]) != progressive
    top = source.extract_top(encoded, 0, None, lambda height, width: rows)["data"]
    assert top.shape == whole.shape
    np.testing.assert_array_equal(top[:, :rows], whole[:, :rows])


def test_damage_below_the_rows_that_are_read_is_still_found():
    encoded = {"data": np.frombuffer(encode(PHOTO, "JPEG")[:-200], np.uint8)}
    with pytest.raises(DamagedSample):
        ImageSource(None, None).extract_top(encoded, 0, None, lambda height, width: 1)
