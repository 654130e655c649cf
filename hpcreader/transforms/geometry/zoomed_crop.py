"""What the crops share that are stated as a resize to at least `height` by `width`, then a crop."""

import numpy as np

from hpcreader.kernels.plan import Each
from hpcreader.transforms.base import Length
from hpcreader.transforms.geometry.base import Resizing, Size


class ZoomedCrop(Resizing):
    ranges = (("crop_height", "height"), ("crop_width", "width"))

    height: Length
    width: Length
    crop_height: Length
    crop_width: Length

    @property
    def crop_size(self) -> tuple[int, int]:
        return self.crop_height, self.crop_width

    def output_size(self, size: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return self.crop_size

    def unzoomed(self, height: Each, width: Each, size: Size) -> Size:
        """How many pixels of an image of `height` by `width` would become `size` in the resize."""
        wide = height * self.width <= width * self.height
        old, new = np.where(wide, height, width), np.where(wide, self.height, self.width)
        return np.maximum(size[0] * old // new, 1), np.maximum(size[1] * old // new, 1)
