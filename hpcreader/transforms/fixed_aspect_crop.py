import numpy as np

from hpcreader.core.fields import Sample
from hpcreader.transforms.base import pick
from hpcreader.transforms.targets import Targets
from hpcreader.transforms.zoomed_crop import ZoomedCrop


class FixedAspectCrop(ZoomedCrop):
    """A random crop of the middle `height` by `width` of the resized image, cut before resizing. Draws: top, left."""

    @property
    def draws(self) -> int:
        return 2

    def apply(self, sample: Sample, on: Targets, draws: np.ndarray) -> Sample:
        height, width = size = on.size(sample)
        region = self.unzoomed(height, width, (self.height, self.width))
        window = self.unzoomed(height, width, self.crop_size)
        corner = [(size[i] - region[i]) // 2 + pick(draws[i], region[i] - window[i] + 1) for i in range(2)]
        return self.resize(on.crop(sample, corner, window), on, self.crop_size)
