"""The key `pixels`, and images that three channels of 8 bits would destroy."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from media_tools import PHOTO, assert_declared, by_pillow, decode, encode, source_of
from PIL import Image

import hpcreader
from hpcreader.core.errors import DamagedSample, DataError
from hpcreader.formats.image import ImageSource

NOISE = np.random.default_rng(0).integers(0, 2**16, (40, 50, 5), np.uint16)


def png(values, bits=16):
    """Written by hand, as Pillow writes no deep colour and no shallow grey."""

    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    height, width, bands = values.shape
    rows = np.packbits((values[..., None] >> np.arange(bits)[::-1] & 1).reshape(height, -1), axis=1)
    header = struct.pack(">IIBB3x", width, height, bits, {1: 0, 2: 4, 3: 2, 4: 6}[bands])
    pixels = zlib.compress(np.pad(rows, [(0, 0), (1, 0)]).tobytes())
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def pnm(values, bits=16):
    height, width, bands = values.shape
    header = f"P{5 + bands // 3}\n# a comment\n{width} {height}\n{2**bits - 1}\n"
    return header.encode() + values.astype(">u2" if bits > 8 else "u1").tobytes()


def plain_pnm(values, bits=16):
    height, width, bands = values.shape
    return f"P{2 + bands // 3} {width} {height} {2**bits - 1} {' '.join(map(str, values.flat))}".encode()


def jpeg2000(values, bits=16):
    return bytes(imagecodecs.jpeg2k_encode(np.squeeze(values).copy(), 0, bitspersample=bits, numthreads=1))


def refused(content, message, pixels=None):
    with pytest.raises(DataError, match=message) as caught:
        decode(content, pixels)
    assert caught.type is DataError and "pixels: " in str(caught.value)


@pytest.mark.parametrize(
    ("write", "bits", "bands"),
    [
        *[(png, 16, bands) for bands in (1, 2, 3, 4)],
        *[(png, bits, 1) for bits in (1, 2, 4, 8)],
        *[(write, bits, bands) for write in (pnm, plain_pnm) for bits in (4, 8, 12, 16) for bands in (1, 3)],
        *[(jpeg2000, bits, bands) for bits in (12, 16) for bands in (1, 3)],
    ],
)
def test_every_depth_is_kept_or_scaled(write, bits, bands):
    values = (NOISE[..., :bands] >> 16 - bits).astype(np.uint16 if bits > 8 else np.uint8)
    content = write(values, bits)
    np.testing.assert_array_equal(decode(content, "stored"), values, strict=True)
    colours = values[..., :3] if bands > 2 else values[..., [0, 0, 0]]
    np.testing.assert_allclose(decode(content), colours / (2**bits - 1) * 255, atol=1)
    with pytest.raises(DamagedSample):
        decode(content[: len(content) // 2])


def test_bitmaps():
    for content in encode(PHOTO[:, :13, 0] > 99, "PPM"), b"P1 3 2 0 1 1\n100":
        np.testing.assert_array_equal(decode(content), by_pillow(content))


@pytest.mark.parametrize("write", [png, pnm, jpeg2000])
@pytest.mark.parametrize("bands", [1, 3])
def test_dim_images_are_refused_unless_the_key_says_what_to_do(write, bands):
    noise = NOISE[..., :bands]
    hot = noise >> 6
    hot[0, 0, 0] = 65535
    for values in noise >> 10, noise >> 4, noise >> 2, (noise >> 6) + 30000, hot:
        content = write(values)
        refused(content, f"{values.min()} to {values.max()}, lie in a small part")
        np.testing.assert_array_equal(decode(content, "stored"), values)
        np.testing.assert_array_equal(decode(content, "rgb8")[..., :bands], values >> 8)


def test_deep_images_that_lose_nothing_much():
    noise = NOISE[..., :1]
    sparse = np.where(noise > 65500, noise, 0) * (NOISE[..., 1:2] > 40000) + 0 * noise
    for values in noise * 0, noise * 0 + 40000, noise >> 1, (noise >> 12) * 257, sparse.clip(max=60000):
        np.testing.assert_array_equal(decode(png(values))[..., :1], values >> 8)


def test_more_bands():
    content = jpeg2000(NOISE)
    refused(content, "5 bands")
    np.testing.assert_array_equal(decode(content, "stored"), NOISE)


@pytest.mark.parametrize(("format", "options"), [("PNG", {}), ("PNG", {"bits": 2}), ("BMP", {}), ("TIFF", {})])
def test_a_mask_keeps_its_ids(format, options):
    ids = (NOISE[..., 0] % 4).astype(np.uint8)
    image = Image.fromarray(ids)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 224, 224, 192])
    np.testing.assert_array_equal(decode(encode(image, format, **options), "stored")[..., 0], ids)
    image.putpalette([7] * 12)
    refused(encode(image, format, **options), "palette's ids")


def test_a_drawing_that_is_all_alpha():
    content = encode(np.dstack([PHOTO * 0, PHOTO[..., 0]]), "PNG")
    refused(content, "in its alpha")
    np.testing.assert_array_equal(decode(content, "stored")[..., 3], PHOTO[..., 0])


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
def test_an_animation(format):
    content = encode(PHOTO, format, save_all=True, append_images=[Image.fromarray(~PHOTO)])
    for pixels in None, "stored":
        refused(content, "animation", pixels)
    np.testing.assert_array_equal(decode(content, "rgb8"), by_pillow(content))


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_a_jpeg_has_its_own_bands(tmp_path, mode):
    content = encode(Image.fromarray(PHOTO).convert(mode), "JPEG")
    source = source_of(ImageSource, tmp_path, {"a": content}, pixels="stored")
    encoded, expected = source.load(0), np.atleast_3d(Image.open(tmp_path / "a")).transpose(2, 0, 1)
    decoded = source.decode(encoded)
    assert_declared(decoded, source.fields)
    assert_declared(encoded, source.encoded_fields)
    np.testing.assert_array_equal(decoded["data"], expected)
    np.testing.assert_array_equal(source.extract(encoded, 0, None, 9)["data"][:, :9], expected[:, :9])


def test_the_first_sound_file_sets_the_type(tmp_path):
    grey = NOISE[..., :1]
    files = {"cut": png(NOISE[..., :3])[:99], "first": png(grey), "alike": pnm(grey)}
    files |= {
        "3 bands of 16": png(NOISE[..., :3]),
        "1 band of 8": png(grey >> 8, 8),
        "1 band of 12": pnm(grey >> 4, 12),
    }
    source = source_of(ImageSource, tmp_path, files, pixels="stored")
    assert str(source.fields["data"]) == "uint16 (1, *, *)"
    np.testing.assert_array_equal(source.decode(source.load(2))["data"][0], grey[..., 0])
    for entry, name in list(enumerate(files))[3:]:
        with pytest.raises(DataError, match=f"it has {name} bits, but .* 1 band of 16 bits") as caught:
            source.decode(source.load(entry))
        assert caught.type is DataError
    with pytest.raises(DamagedSample, match=r"list.txt:1: .*cut: the PNG is truncated"):
        source_of(ImageSource, tmp_path, {"cut": files["cut"]}, pixels="stored").fields  # noqa: B018


@pytest.mark.parametrize("hold", ["decoded", "encoded"])
def test_a_job_delivers_stored_pixels_and_skips_only_damage(tmp_path, hold):
    values = NOISE[..., :4] >> 4
    (tmp_path / "a.png").write_bytes(png(values)[:99])
    (tmp_path / "b.png").write_bytes(png(values))
    reader = {"name": "image", "data_filedir": str(tmp_path), "data_file_pattern": "*.png", "max_bad_samples": 5}
    config = {"mini_batch_size": 2, "device": "cpu", "data_store": {"hold": hold}}
    with pytest.raises(DataError, match=r"b\.png.*pixels: stored"):
        hpcreader.open(config | {"reader": [reader]})
    with hpcreader.open(config | {"reader": [reader | {"pixels": "stored"}]}) as data:
        (batch,) = data["train"]
    np.testing.assert_array_equal(batch["data"].numpy(), values.transpose(2, 0, 1)[None], strict=True)
