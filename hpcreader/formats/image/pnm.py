"""PBM, PGM and PPM. Pillow would scale their values."""

import re

import numpy as np

from hpcreader.core.errors import DamagedSample
from hpcreader.formats.image.picture import Picture, blaming_the_file, require_bounded, usual_picture

SIGNATURE = re.compile(rb"P[1-6][\s#]")
_COMMENT = rb"#[^\r\n]*+[\r\n]"
_NUMBER = rb"(?:\s|%b)++([0-9]{1,10})" % _COMMENT
_HEADER = re.compile(rb"P[14]%b%b\s|P[2356]%b%b%b\s" % ((_NUMBER,) * 5))


def decode(encoded: np.ndarray) -> Picture:
    header = _HEADER.match(encoded.data)
    numbers = [int(number) for number in header.groups() if number] if header else [0]
    if not header or not all(numbers) or numbers[2:] > [65535]:
        raise DamagedSample("the image is truncated or corrupt: its PNM header is not whole")
    kind, body, (width, height, white) = header[0][:2], encoded[header.end() :], [*numbers, 1][:3]
    require_bounded(height, width)
    bands, dtype = 3 if kind in (b"P3", b"P6") else 1, np.dtype(np.uint16 if white > 255 else np.uint8)
    count = height * width * bands
    with blaming_the_file():
        if kind == b"P4":
            values = np.unpackbits(body[: height * -(-width // 8)].reshape(height, -(-width // 8)), axis=1, count=width)
        elif kind in (b"P5", b"P6"):
            values = np.frombuffer(body, dtype.newbyteorder(">"), count).astype(dtype)
        else:
            words = re.findall(rb"\S" if kind == b"P1" else rb"\S+", re.sub(_COMMENT, b" ", body.tobytes()))
            values = np.array([int(word) for word in words[:count]], dtype)
        return usual_picture(values.reshape(height, width, bands), white)._replace(inverted=kind in (b"P1", b"P4"))
