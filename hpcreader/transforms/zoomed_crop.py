"""What the crops share that are stated as a resize to at least `height` by `width`, then a crop."""

from hpcreader.transforms.base import Length
from hpcreader.transforms.resample import Resizing, Size


class ZoomedCrop(Resizing):
    ranges = (("crop_height", "height"), ("crop_width", "width"))

    height: Length
    width: Length
    crop_height: Length
    crop_width: Length

    @property
    def crop_size(self) -> Size:
        return self.crop_height, self.crop_width

    def output_size(self, size: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return self.crop_size

    def unzoomed(self, height: int, width: int, size: Size) -> Size:
        """How many pixels of an image of `height` by `width` would become `size` in the resize."""
        old, new = (height, self.height) if height * self.width <= width * self.height else (width, self.width)
        return max(size[0] * old // new, 1), max(size[1] * old // new, 1)
