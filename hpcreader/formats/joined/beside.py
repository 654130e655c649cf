"""A column of array files beside images, such as depth maps or masks saved as `.npy`."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from hpcreader.config.model import FieldSpec, Reader
from hpcreader.core.errors import DataError
from hpcreader.core.fields import Field, Fields, Sample
from hpcreader.core.listing import Listing
from hpcreader.formats.base import MediaSource
from hpcreader.formats.image.stored import first_sound
from hpcreader.formats.single import array_in


class ArraysBeside(MediaSource):
    """One array of each file, whose encoded form is its plain bytes.

    The first file sets the type and the shape, but for a height and a width, which may vary as the images do.
    """

    encoded_fields: Fields = {  # noqa: RUF012
        "data": Field(np.dtype(np.uint8), (None,)),
        "shape": Field(np.dtype(np.int64), (None,)),
    }

    def __init__(self, reader: Reader, listing: Listing, name: str, spec: FieldSpec) -> None:
        super().__init__(reader, listing)
        self._name, self._spec = name, spec

    @cached_property
    def fields(self) -> Fields:  # type: ignore[override]
        field = first_sound(self, self._read)[1]
        varies = len(field.shape) > 1 and not self._spec.shape
        return {"data": replace(field, shape=(*field.shape[:-2], None, None)) if varies else field}

    def load(self, entry: int) -> Sample:
        (array, found), first = self._read(entry), self.fields["data"]
        fits = all(length in (None, own) for length, own in zip(first.shape, array.shape, strict=False))
        if not fits or (array.dtype, array.ndim) != (first.dtype, len(first.shape)):
            raise DataError(f"it is {found}, but the list's first file made the field {first}")
        return {"data": array.reshape(-1).view(np.uint8), "shape": np.array(array.shape, np.int64)}

    def decode(self, encoded: Sample) -> Sample:
        return {"data": encoded["data"].view(self.fields["data"].dtype).reshape(encoded["shape"])}

    def _read(self, entry: int) -> tuple[np.ndarray, Field]:
        array, field = array_in(self.listing.path(entry), self._spec, self._name)
        if field.kind == "mask" and array.ndim != 2:
            raise DataError(f"an image's mask has a height and a width, but this is {field}: `select` a plane of it")
        return array, field
