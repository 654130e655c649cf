import io
import struct
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from media_tools import PHOTO, by_pillow, decode, encode
from PIL import Image

from hpcreader.core.errors import DamagedSample, DataError

RGB = PHOTO[:37, :50]
DEEP = RGB.astype(np.uint16) << 8 | RGB[::-1]
BANDS = np.random.default_rng(0).integers(0, 2**16, (37, 50, 6), np.uint16)


def tiff(values, *more, **options):
    file = io.BytesIO()
    layout = {key: options.pop(key) for key in ("byteorder", "bigtiff", "imagej", "ome") if key in options}
    with tifffile.TiffWriter(file, **layout) as writer:
        writer.write(values, **options)
        for page, page_options in more:
            writer.write(page, **page_options)
    return file.getvalue()


def with_tag(content, name, value):
    file = io.BytesIO(content)
    with tifffile.TiffFile(file) as opened:
        opened.pages.first.tags[name].overwrite(value)
    return file.getvalue()


def refused(content, message, pixels=None):
    with pytest.raises(DataError, match=message) as caught:
        decode(content, pixels)
    assert caught.type is DataError


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">", "rowsperstrip": 5},
        {"bigtiff": True, "tile": (16, 32)},
        {"compression": "lzw", "predictor": True},
        {"compression": "zstd", "tile": (16, 16)},
        {"compression": "packbits"},
        {"extratags": [(274, "H", 1, 6)]},
    ],
    ids=str,
)
def test_layouts(options, planar):
    for values, photometric in (RGB, "rgb"), (DEEP, "rgb"), (DEEP, "minisblack"), (BANDS, "minisblack"):
        written = np.moveaxis(values, 2, 0) if planar else values
        content = tiff(written, photometric=photometric, planarconfig="separate" if planar else "contig", **options)
        np.testing.assert_array_equal(decode(content, "stored"), values, strict=True)
        if values is BANDS:
            refused(content, '6 bands.*"pixels: stored"')
            np.testing.assert_array_equal(decode(content, "rgb8"), BANDS[..., :3] >> 8)
        else:
            np.testing.assert_array_equal(decode(content), RGB)


@pytest.mark.parametrize("white_is_zero", [False, True])
@pytest.mark.parametrize("bits", [1, 2, 4, 8, 10, 12, 14, 16])
def test_any_depth_of_grey(bits, white_is_zero):
    values = BANDS[:, :48, 0] >> 16 - bits
    packed = np.packbits(values[..., None] >> np.arange(bits)[::-1] & 1).reshape(37, -1)
    content = tiff(packed, byteorder=">", photometric="miniswhite" if white_is_zero else "minisblack", metadata=None)
    content = with_tag(with_tag(content, "BitsPerSample", bits), "ImageWidth", 48)
    np.testing.assert_array_equal(decode(content, "stored")[..., 0], values)
    np.testing.assert_allclose(decode(content)[..., 1], abs(white_is_zero - values / (2**bits - 1)) * 255, atol=1)


@pytest.mark.parametrize("dtype", ["i1", "i2", "u4", "i4", "f2", "f4", "f8"])
def test_values_with_no_white(dtype):
    values = (RGB[..., :1] - 100.0).clip(0 if dtype == "u4" else -100, 100).astype(dtype)
    content = tiff(values[..., 0], byteorder=">")
    np.testing.assert_array_equal(decode(content, "stored"), values, strict=True)
    for pixels in None, "rgb8":
        refused(content, 'no set white: "pixels: stored"', pixels)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_palette(dtype):
    ids = BANDS[..., 0].astype(dtype)
    colours = np.random.default_rng(0).integers(0, 2**16, (3, np.iinfo(dtype).max + 1), np.uint16)
    content = tiff(ids, photometric="palette", colormap=colours)
    np.testing.assert_array_equal(decode(content), colours.T[ids] >> 8)
    np.testing.assert_array_equal(decode(content, "stored")[..., 0], ids)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        ("CMYK", None),
        ("RGBA", "tiff_lzw"),
        ("LA", None),
        ("1", "group4"),
        ("RGB", "jpeg"),
        ("YCbCr", "jpeg"),
        ("LAB", None),
    ],
)
def test_colours_equal_pillow(mode, compression):
    content = encode(Image.fromarray(RGB).convert(mode), "TIFF", compression=compression)
    np.testing.assert_array_equal(decode(content), by_pillow(content))


@pytest.mark.parametrize("compression", [None, "lzw"])
def test_luma_and_chroma(compression):
    values = np.asarray(Image.fromarray(RGB).convert("YCbCr"))
    content = tiff(
        values, photometric="ycbcr", subsampling=(1, 1), compression=compression, extratags=[(274, "H", 1, 3)]
    )
    np.testing.assert_allclose(decode(content), RGB, atol=3)


def test_alpha_is_dropped_but_a_fourth_band_is_not():
    four = np.dstack([RGB, RGB.max(axis=2) | 1])
    np.testing.assert_array_equal(decode(tiff(four, photometric="rgb", extrasamples=["unassalpha"])), RGB)
    premultiplied = tiff(four, photometric="rgb", extrasamples=["assocalpha"])
    np.testing.assert_array_equal(decode(premultiplied), by_pillow(premultiplied))
    refused(tiff(four, photometric="rgb", extrasamples=["unspecified"]), "4 bands")
    refused(tiff(four[..., :2], photometric="minisblack", planarconfig="contig", extrasamples=[0]), "2 bands")


@pytest.mark.parametrize(
    "options", [{}, {"imagej": True}, {"ome": True}, {"imagej": True, "truncate": True}, {"truncate": True}], ids=str
)
def test_pages_are_bands(options):
    content = tiff(np.moveaxis(BANDS, 2, 0), **options)
    refused(content, '6 pages.*"pixels: stored"')
    np.testing.assert_array_equal(decode(content, "stored"), BANDS)
    np.testing.assert_array_equal(decode(content, "rgb8"), BANDS[..., [0, 0, 0]] >> 8)


def test_previews_are_not_pages():
    for content in (
        tiff(RGB, (RGB[::2, ::2], {"subfiletype": 1}), (RGB[::4, ::4], {})),
        tiff(RGB[::4, ::4], (RGB, {}), subfiletype=1),
        tiff(RGB[::4, ::4], (RGB, {}), subfiletype=1, subifds=1),
    ):
        np.testing.assert_array_equal(decode(content), RGB)
        np.testing.assert_array_equal(decode(content, "stored"), RGB)
    refused(tiff(RGB, (RGB[1:], {})), "pages differ", "stored")


def test_directories_in_a_loop():
    content = bytearray(tiff(RGB))
    struct.pack_into("<I", content, tifffile.TiffFile(io.BytesIO(content)).pages.next_page_offset, 8)
    np.testing.assert_array_equal(decode(bytes(content)), RGB)


@pytest.mark.parametrize("options", [{}, {"compression": "lzw"}, {"tile": (16, 16)}, {"compression": "jpeg"}], ids=str)
@pytest.mark.parametrize("pages", [1, 2])
def test_a_cut_file_is_damaged(options, pages):
    content = tiff(RGB, *[(RGB, options)] * (pages - 1), **options)
    for length in range(4, len(content) - 20, len(content) // 25):
        with pytest.raises(DamagedSample):
            decode(content[:length], "stored")


def test_a_hole_in_a_jpeg_strip_is_damage():
    content = tiff(PHOTO, compression="jpeg")
    with pytest.raises(DamagedSample):
        decode(content[:-1500] + bytes(1000) + content[-500:])


def test_what_is_not_supported_is_not_damaged():
    refused(with_tag(tiff(RGB), "Compression", 32909 + 1), "not supported")
    mosaic = with_tag(tiff(RGB[..., 0]), "PhotometricInterpretation", 32803)
    refused(mosaic, "pixels: stored")
    np.testing.assert_array_equal(decode(mosaic, "stored"), RGB[..., :1])


def test_a_missing_library_is_named(tmp_path):
    (tmp_path / "a.tif").write_bytes(tiff(RGB, compression="lzw"))
    program = (
        "import sys; sys.modules['imagecodecs'] = None; from hpcreader.formats.image import decoding\n"
        "decoding.decode_image(decoding.read_file(sys.argv[1]))"
    )
    ran = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "a.tif"], capture_output=True, text=True, timeout=60
    )
    assert "ConfigError: this image needs imagecodecs" in ran.stderr
