"""Decode only the top of a JPEG, by telling the decoder that the image ends there."""

import struct

import numpy as np
import simplejpeg

from hpcreader.formats.image.jpeg.decoding import pixels_of

BASELINE_FRAME, START_OF_SCAN = 0xFFC0, 0xFFDA
MARGIN = 4  # rows; chroma is interpolated from those below


def size_offset(encoded: np.ndarray) -> int:
    """Where the header of a sound baseline JPEG has its height and width; 0 for any other JPEG."""
    offset = 2
    while offset + 4 <= len(encoded):
        marker, length = struct.unpack_from(">HH", encoded.data, offset)
        if marker == BASELINE_FRAME:
            return offset + 5
        if not BASELINE_FRAME < marker < 0xFFFF or 0xFFD0 <= marker <= START_OF_SCAN:  # what follows is no length
            break
        offset += 2 + length
    return 0


def decode_top(encoded: np.ndarray, offset: int, bands: int, rows: int | None) -> np.ndarray:
    """(H, W, bands), of which only the first `rows` are filled. Damage further down goes unnoticed."""
    height, width = struct.unpack_from(">HH", encoded.data, offset)
    shortened = bytearray(encoded.data)
    struct.pack_into(">H", shortened, offset, min((height if rows is None else rows) + MARGIN, height))
    return pixels_of(shortened, (height, width, bands), strict=False)  # or it objects to the bytes that are left over


def is_usual(encoded: np.ndarray) -> bool:
    """Whether a sound baseline JPEG has the colours, the sampling and the size on which all decoders agree."""
    height, width, colours, sampling = simplejpeg.decode_jpeg_header(encoded)
    return colours in ("YCbCr", "Gray") and sampling in ("444", "422", "420", "Gray") and max(height, width) <= 2**13
