"""What the crops of a stated size share."""

from hpcreader.transforms.base import Length
from hpcreader.transforms.geometry.base import Spatial


class Crop(Spatial):
    height: Length
    width: Length
    depth: Length | None = None  # a volume's slices, or a clip's frames

    @property
    def size(self) -> tuple[int, ...]:
        return (self.height, self.width) if self.depth is None else (self.depth, self.height, self.width)

    @property
    def axes(self) -> int:
        return len(self.size)

    @property
    def framewise(self) -> bool:
        return self.depth is None

    def output_size(self, size: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return self.size
