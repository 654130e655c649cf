import numpy as np
from pydantic import model_validator

from hpcreader.transforms.base import MAX_AREA, Length
from hpcreader.transforms.geometry.base import Resizing, Size
from hpcreader.transforms.samples import Samples, require, size_of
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
        if self.size is None or None in size:
            return self.height, self.width
        return size_of(covering(size, (self.size, self.size)), 0)

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        size = on.size(samples)
        return self.resize(
            samples, on, covering(size, (self.size, self.size)) if self.size else (self.height, self.width)
        )


def covering(size: Size, least: Size) -> Size:
    """The smallest size of the same aspect ratio that is no less than `least`, rounded down."""
    height, width = size
    wide = height * least[1] <= width * least[0]
    scaled = np.where(wide, least[0], least[1] * height // width), np.where(wide, least[0] * width // height, least[1])
    fault = "{} x {} pixels would become {} x {}, which is too many"
    require(scaled[0] * scaled[1] <= MAX_AREA, lambda i: fault.format(*size_of((*size, *scaled), i)))
    return scaled
