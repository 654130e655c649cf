"""A flawless JPEG takes one call. Any other is mended, if its flaws change no pixel, and is else damaged."""

import io
import re

import numpy as np
import simplejpeg
from PIL import Image

from hpcreader.core.buffers import decoding_memory
from hpcreader.formats.image.jpeg.codes import trim_padding
from hpcreader.formats.image.jpeg.segments import Jpeg, damaged
from hpcreader.formats.image.picture import Picture, blaming_the_file, library, require_bounded, usual_picture

SIGNATURE = b"\xff\xd8"

#: libjpeg's complaints after which it surely makes pixels up.
_LOST_PIXELS = re.compile("premature end of data|bad huffman code|bad arithmetic code", re.IGNORECASE)
_COLOURS = {1: "GRAY", 3: "RGB", 4: "CMYK"}


def decode(encoded: np.ndarray, *, keep_grey: bool) -> tuple[Picture, np.ndarray | None]:
    """The picture, and the same file in a form that simplejpeg decodes to RGB without complaint, if there is one."""
    try:
        return _flawless(encoded, keep_grey)
    except ValueError:
        pass
    with blaming_the_file():
        jpeg = Jpeg(encoded.tobytes())
        if jpeg.frame.arithmetic and not jpeg.closed:
            raise damaged("it has no end marker, without which nothing shows that arithmetic codes are whole")
        if jpeg.closed and (quick := _without_zeros(jpeg, keep_grey)):
            return quick
        if not jpeg.frame.arithmetic:
            trim_padding(jpeg)
        mended = np.frombuffer(jpeg.joined(), np.uint8)
        try:
            return _flawless(mended, keep_grey)
        except ValueError:
            if jpeg.frame.arithmetic:
                raise
        return _rare(mended, jpeg), None


def pixels_of(encoded: np.ndarray | bytearray, shape: tuple[int, int, int], *, strict: bool = True) -> np.ndarray:
    """The shape is (H, W, bands)."""
    pixels = decoding_memory.empty(shape)
    simplejpeg.decode_jpeg(encoded, _COLOURS[shape[2]], buffer=pixels, strict=strict)
    return pixels


def _flawless(encoded: np.ndarray, keep_grey: bool) -> tuple[Picture, np.ndarray | None]:
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(encoded)
    except KeyError:
        raise ValueError("simplejpeg has no name for this chroma subsampling") from None
    require_bounded(height, width)
    if colours in ("CMYK", "YCCK"):
        return Picture(~pixels_of(encoded, (height, width, 4)), "CMYK"), None  # Adobe stores its inks inverted
    if colours == "Gray" and keep_grey:
        return Picture(pixels_of(encoded, (height, width, 1)), "L"), encoded
    return Picture(pixels_of(encoded, (height, width, 3))), encoded


def _without_zeros(jpeg: Jpeg, keep_grey: bool) -> tuple[Picture, np.ndarray | None] | None:
    """Whole data sets have odd headers or are padded with zeros, and need not have their codes followed in Python."""
    pieces = jpeg.scans[-1].pieces
    whole = pieces[-1]
    bare = whole.rstrip(b"\0")
    for last in dict.fromkeys([whole, bare + b"\0" * bare.endswith(b"\xff")][: 1 if jpeg.frame.arithmetic else 2]):
        pieces[-1] = last
        try:
            return _flawless(np.frombuffer(jpeg.joined(), np.uint8), keep_grey)
        except ValueError as error:
            if last == whole and _LOST_PIXELS.search(str(error)):
                raise damaged(error) from None
    pieces[-1] = whole
    return None


def _rare(encoded: np.ndarray, jpeg: Jpeg) -> Picture:
    """Deep, lossless or oddly sampled. These decoders pass over damage, so the codes have been followed."""
    if jpeg.frame.bits == 8 and not jpeg.frame.lossless and len(jpeg.frame.sampling) != 2:
        with Image.open(io.BytesIO(encoded.data), formats=["JPEG"]) as image:
            return Picture(np.atleast_3d(np.asarray(image)), image.mode)
    picture = usual_picture(library("imagecodecs").jpeg8_decode(encoded), 2**jpeg.frame.bits - 1)
    return picture if picture.colours in ("L", "RGB") else picture._replace(colours="bands")
