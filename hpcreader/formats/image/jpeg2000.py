"""JPEG 2000. Pillow would scale deep values, and reads four bands at most."""

import struct

import numpy as np

from hpcreader.formats.image import pillow
from hpcreader.formats.image.picture import (
    Picture,
    Pixels,
    blaming_the_file,
    library,
    require_bounded,
    usual_picture,
    white_of,
)

_CODESTREAM, _END = b"\xff\x4f\xff\x51", b"\xff\xd9"
SIGNATURES = (_CODESTREAM, b"\0\0\0\x0cjP  ")


def decode(encoded: np.ndarray, pixels: Pixels) -> Picture:
    content = encoded.tobytes()
    with blaming_the_file():
        at = 0 if content.startswith(_CODESTREAM) else content.index(_CODESTREAM, content.index(b"jp2c"))
        right, bottom, left, top, bands, depth = struct.unpack_from(">8x4I16xHB", content, at)
        require_bounded(bottom - top, right - left, 4 * bands)
        if content.rfind(_END) < at:
            raise EOFError("it has no end marker")
        if depth == 7 and bands <= 4:
            picture = pillow.decode(content, "JPEG2000", pixels)
        else:
            values = library("imagecodecs").jpeg2k_decode(content, planar=False, numthreads=1)
            picture = usual_picture(values, white_of(values.dtype, (depth & 127) + 1))
    undeclared_alpha = picture.colours in ("LA", "RGBA") and b"cdef" not in content[:at]
    return picture._replace(colours="bands") if undeclared_alpha else picture
