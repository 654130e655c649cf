import numpy as np
from pydantic import model_validator

from hpcreader.core.errors import DataError
from hpcreader.core.fields import Sample
from hpcreader.transforms.base import MAX_AREA, Length
from hpcreader.transforms.resample import Resizing, Size
from hpcreader.transforms.targets import Targets


class Resize(Resizing):
    """To `height` by `width`, or so that the shorter side is `size`."""

    height: Length | None = None
    width: Length | None = None
    size: Length | None = None

    @model_validator(mode="after")
    def _one_form(self) -> "Resize":
        if not (self.height is None) == (self.width is None) == (self.size is not None):
            raise ValueError("give height and width, or else size for the shorter side")
        return self

    def output_size(self, size: tuple[int | None, ...]) -> tuple[int | None, ...]:
        height, width = size
        return self._size(height, width) if height and width else (self.height, self.width)

    def apply(self, sample: Sample, on: Targets, draws: np.ndarray) -> Sample:
        return self.resize(sample, on, self._size(*on.size(sample)))

    def _size(self, height: int, width: int) -> Size:
        if self.height and self.width:
            return self.height, self.width
        assert self.size
        return covering((height, width), (self.size, self.size))


def covering(size: Size, least: Size) -> Size:
    """The smallest size of the same aspect ratio that is no less than `least`, rounded down."""
    height, width = size
    if height * least[1] <= width * least[0]:
        scaled = least[0], least[0] * width // height
    else:
        scaled = least[1] * height // width, least[1]
    if scaled[0] * scaled[1] > MAX_AREA:
        raise DataError(f"{height} x {width} pixels would become {scaled[0]} x {scaled[1]}, which is too many")
    return scaled
