"""One image a sample."""

from abc import ABC
from collections.abc import Callable
from functools import cached_property

import numpy as np

from hpcreader.config.model import Reader
from hpcreader.core.fields import Field, Fields, Sample
from hpcreader.core.listing import Listing
from hpcreader.formats.base import MediaSource
from hpcreader.formats.image.decoding import decode_image, read_file
from hpcreader.formats.image.jpeg import top
from hpcreader.formats.image.stored import PixelType, pixel_type, values_of


class ImageFiles(MediaSource, ABC):
    """`read` gives an entry's bytes, where they are not a file of their own."""

    def __init__(self, reader: Reader, listing: Listing, read: Callable[[int], np.ndarray] | None = None) -> None:
        super().__init__(reader, listing)
        self._read = read or (lambda entry: read_file(listing.path(entry)))

    def load(self, entry: int) -> Sample:
        return {"data": self._read(entry)}


class ImageSource(ImageFiles):
    """`decode` leaves a JPEG's `data` mended, and adds `size_offset`: see `jpeg.top`, or 0 for any other file."""

    encoded_fields: Fields = {  # noqa: RUF012
        "data": Field(np.dtype(np.uint8), (None,)),
        "size_offset": Field(np.dtype(np.int64), (1,)),
    }

    @cached_property
    def fields(self) -> Fields:  # type: ignore[override]
        return {"data": Field(self._type.dtype, (self._type.bands, None, None), "image")}

    @cached_property
    def jpeg_array(self) -> str | None:  # type: ignore[override]
        return "data" if (self._type.dtype, self._type.bands) == (np.uint8, 3) else None

    def suits_any_decoder(self, as_loaded: Sample, encoded: Sample) -> bool:
        unmended = np.array_equal(as_loaded["data"], encoded["data"])
        return bool(encoded["size_offset"][0]) and unmended and top.is_usual(encoded["data"])

    def decode(self, encoded: Sample) -> Sample:
        picture, jpeg = decode_image(encoded["data"], self.reader.pixels)
        values = values_of(picture, self._type) if self.reader.pixels == "stored" else picture.values
        if jpeg is not None:
            encoded["data"] = jpeg
        encoded["size_offset"] = np.array([0 if jpeg is None else top.size_offset(jpeg)], np.int64)
        return {"data": values.transpose(2, 0, 1)}

    def extract(self, encoded: Sample, entry: int, draw: float | None, rows: int | None = None) -> Sample:
        # Only a file that has once been decoded whole has an offset, so no damage is missed.
        if offset := int(encoded.get("size_offset", [0])[0]):
            pixels = top.decode_top(encoded["data"], offset, self._type.bands, rows)
            return {"data": pixels.transpose(2, 0, 1)}
        return self.decode(encoded)

    @cached_property
    def _type(self) -> PixelType:
        return pixel_type(self, lambda entry: decode_image(self._read(entry), "stored")[0])
