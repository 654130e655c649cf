import numpy as np

from hpcreader.core.fields import Sample
from hpcreader.transforms.center_crop import Rounding, crop_center
from hpcreader.transforms.resize import covering
from hpcreader.transforms.targets import Targets
from hpcreader.transforms.zoomed_crop import ZoomedCrop


class ResizedCenterCrop(ZoomedCrop):
    """Resize, keeping the aspect ratio, to at least `height` by `width`; then take the middle."""

    rounding: Rounding = "even"
    crop_first: bool = False  # as LBANN does: cut the matching window, then resize only that

    def apply(self, sample: Sample, on: Targets, draws: np.ndarray) -> Sample:
        height, width = on.size(sample)
        if self.crop_first:
            window = self.unzoomed(height, width, self.crop_size)
            return self.resize(crop_center(sample, on, window, self.rounding), on, self.crop_size)
        resized = self.resize(sample, on, covering((height, width), (self.height, self.width)))
        return crop_center(resized, on, self.crop_size, self.rounding)
