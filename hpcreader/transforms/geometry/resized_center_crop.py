import numpy as np

from hpcreader.transforms.geometry.center_crop import Rounding, crop_center
from hpcreader.transforms.geometry.resize import covering
from hpcreader.transforms.geometry.zoomed_crop import ZoomedCrop
from hpcreader.transforms.samples import Samples
from hpcreader.transforms.targets import Targets


class ResizedCenterCrop(ZoomedCrop):
    """Resize, keeping the aspect ratio, to at least `height` by `width`; then take the middle."""

    rounding: Rounding = "even"
    crop_first: bool = False  # as LBANN does: cut the matching part, then resize only that

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        height, width = on.size(samples)
        if self.crop_first:
            part = self.unzoomed(height, width, self.crop_size)
            return self.resize(crop_center(samples, on, part, self.rounding), on, self.crop_size)
        resized = self.resize(samples, on, covering((height, width), (self.height, self.width)))
        return crop_center(resized, on, self.crop_size, self.rounding)
