"""Images whose pixels are ids."""

from functools import cached_property

import numpy as np

from hpcreader.core.errors import DataError
from hpcreader.core.fields import Field, Fields, Sample
from hpcreader.formats.image.decoding import decode_image
from hpcreader.formats.image.picture import Picture
from hpcreader.formats.image.source import ImageFiles
from hpcreader.formats.image.stored import first_type


class MaskSource(ImageFiles):
    """(H, W), as stored: a palette's ids and not its colours. The type is `dtype`, or else the first file's."""

    encoded_fields: Fields = {"data": Field(np.dtype(np.uint8), (None,))}  # noqa: RUF012

    @cached_property
    def fields(self) -> Fields:  # type: ignore[override]
        dtype = self.dtype or first_type(self, lambda entry: _picture(self.load(entry))).dtype
        return {"data": Field(np.dtype(dtype), (None, None), "mask")}

    def decode(self, encoded: Sample) -> Sample:
        values, dtype = _picture(encoded).values, self.fields["data"].dtype
        ids = values[..., 0]
        colours = values[..., 1 : 3 if values.shape[2] > 2 else 1]  # so not its alpha
        has_other_bands = values.shape[2] > 4 or (values.shape[2] in (2, 4) and np.ptp(values[..., -1]))
        if has_other_bands or (colours != ids[..., None]).any():
            raise DataError(
                f"a mask has one id a pixel, but this has {values.shape[2]} bands that differ: save it as grey or "
                'with a palette, or read it as an image, without "kind: mask"'
            )
        with np.errstate(all="ignore"):
            cast = ids.astype(dtype, copy=False)
        if not np.can_cast(ids.dtype, dtype) and not np.array_equal(cast, ids):
            raise DataError(
                f"it has the id {ids[cast != ids][0]}, which {dtype} cannot hold: give the field a wider dtype"
            )
        return {"data": cast}

    @property
    def dtype(self) -> str | None:
        return self.reader.fields["data"].dtype if self.reader.fields else None


def _picture(encoded: Sample) -> Picture:
    return decode_image(encoded["data"], "stored")[0]
