import numpy as np

from hpcreader.transforms.base import pick
from hpcreader.transforms.geometry.base import crop
from hpcreader.transforms.geometry.zoomed_crop import ZoomedCrop
from hpcreader.transforms.samples import Samples
from hpcreader.transforms.targets import Targets


class FixedAspectCrop(ZoomedCrop):
    """A random crop of the middle `height` by `width` of the resized image, cut before resizing. Draws: top, left."""

    @property
    def draws(self) -> int:
        return 2

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        height, width = size = on.size(samples)
        region = self.unzoomed(height, width, (self.height, self.width))
        part = self.unzoomed(height, width, self.crop_size)
        corner = [(size[i] - region[i]) // 2 + pick(draws[i], region[i] - part[i] + 1) for i in range(2)]
        return self.resize(crop(samples, on, corner, part), on, self.crop_size)
