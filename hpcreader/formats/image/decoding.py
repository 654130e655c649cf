"""From a file's bytes to its picture, by the decoder that its first bytes call for."""

import re

import numpy as np

from hpcreader.core.errors import DamagedSample
from hpcreader.formats.image import avif, jpeg, jpeg2000, pillow, png, pnm, tiff
from hpcreader.formats.image.picture import Picture, Pixels, unsupported
from hpcreader.formats.image.rgb8 import to_rgb8
from hpcreader.formats.signatures import format_of

_BY_PILLOW = re.compile(rb"(?P<BMP>BM)|(?P<GIF>GIF8)|(?P<WEBP>RIFF....WEBP)", re.DOTALL)


def read_file(path: str) -> np.ndarray:
    with open(path, "rb", buffering=0) as file:
        return np.frombuffer(file.readall(), np.uint8)


def decode_image(encoded: np.ndarray, pixels: Pixels = None) -> tuple[Picture, np.ndarray | None]:
    """The picture as `pixels` asks, with no EXIF orientation applied; and the file as a flawless JPEG, if it is one."""
    front, flawless = encoded[:64].tobytes(), None
    if front.startswith(jpeg.SIGNATURE):
        picture, flawless = jpeg.decode(encoded, keep_grey=pixels == "stored")
    else:
        picture = _other_than_jpeg(encoded, front, pixels)
    return picture if pixels == "stored" else Picture(to_rgb8(picture, careful=pixels is None)), flawless


def _other_than_jpeg(encoded: np.ndarray, front: bytes, pixels: Pixels) -> Picture:
    if front.startswith(png.SIGNATURE):
        return png.decode(encoded, pixels)
    if front.startswith(tiff.SIGNATURES):
        return tiff.decode(encoded, pixels)
    if front.startswith(jpeg2000.SIGNATURES):
        return jpeg2000.decode(encoded, pixels)
    if pnm.SIGNATURE.match(front):
        return pnm.decode(encoded)
    if avif.SIGNATURE.match(front):
        return avif.decode(encoded, pixels)
    if found := _BY_PILLOW.match(front):
        return pillow.decode(encoded.tobytes(), str(found.lastgroup), pixels)
    if not front:
        raise DamagedSample("the file is empty")
    if name := format_of(encoded):
        raise unsupported(name)
    raise DamagedSample(f"it is not a whole image: it begins with {front[:16]!r}")
