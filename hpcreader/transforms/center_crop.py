from typing import Literal

import numpy as np

from hpcreader.core.fields import Sample
from hpcreader.transforms.crop import Crop
from hpcreader.transforms.targets import Targets

#: Where half an odd excess goes: torchvision rounds it to even, Caffe down and LBANN up.
Rounding = Literal["even", "down", "up"]


class CenterCrop(Crop):
    """The middle window. Zeros surround an input that is smaller."""

    rounding: Rounding = "even"

    def apply(self, sample: Sample, on: Targets, draws: np.ndarray) -> Sample:
        return crop_center(sample, on, self.window, self.rounding)


def crop_center(sample: Sample, on: Targets, window: tuple[int, ...], rounding: Rounding) -> Sample:
    excess = [length - wanted for length, wanted in zip(on.size(sample, len(window)), window, strict=True)]
    corner = [max(half(extra, rounding), 0) for extra in excess]
    sample = on.crop(sample, corner, window)
    return on.paste(sample, [max(-extra, 0) // 2 for extra in excess], window) if min(excess) < 0 else sample


def half(excess: int, rounding: Rounding) -> int:
    return round(excess / 2) if rounding == "even" else (excess + (rounding == "up")) // 2
