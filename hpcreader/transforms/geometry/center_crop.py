from typing import Literal

import numpy as np

from hpcreader.kernels.plan import Each
from hpcreader.transforms.geometry.base import Size, crop, pad
from hpcreader.transforms.geometry.crop import Crop
from hpcreader.transforms.samples import Samples
from hpcreader.transforms.targets import Targets

#: Where half an odd excess goes: torchvision rounds it to even, Caffe down and LBANN up.
Rounding = Literal["even", "down", "up"]


class CenterCrop(Crop):
    """The middle part. Zeros surround an input that is smaller."""

    rounding: Rounding = "even"

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        return crop_center(samples, on, self.size, self.rounding)


def crop_center(samples: Samples, on: Targets, size: Size, rounding: Rounding) -> Samples:
    excess = [length - wanted for length, wanted in zip(on.size(samples, len(size)), size, strict=True)]
    corner = [np.where(extra < 0, -(-extra // 2), _half(extra, rounding)) for extra in excess]
    return (pad if min(map(np.min, excess)) < 0 else crop)(samples, on, corner, size)


def _half(excess: Each, rounding: Rounding) -> Each:
    return np.rint(excess / 2).astype(np.int64) if rounding == "even" else (excess + (rounding == "up")) // 2
