from dataclasses import replace

import numpy as np

from hpcreader.core.fields import Field, Sample
from hpcreader.transforms.base import Transform
from hpcreader.transforms.targets import Targets, Values


class SampleNormalize(Transform):
    """Gives each sample's field a mean of 0 and a population deviation of 1. A constant one becomes zeros."""

    per_channel: bool = False  # each index of the first axis by itself

    @property
    def framewise(self) -> bool:
        return False

    def output_field(self, name: str, field: Field) -> Field:
        return replace(field, dtype=np.dtype(np.float32))

    def output_values(self, values: Values) -> Values:
        return Values(bgr=values.bgr)

    def apply(self, sample: Sample, on: Targets, draws: np.ndarray) -> Sample:
        if self.per_channel:
            return on.map(sample, lambda array: np.stack([_standardize(channel) for channel in array]))
        return on.map(sample, _standardize)


def _standardize(array: np.ndarray) -> np.ndarray:
    centred = array.astype(np.float64, order="C")  # one order of summing, whatever the strides
    if not array.size or centred.min() == centred.max():
        return np.zeros(array.shape, np.float32)
    centred -= centred.mean()
    centred /= np.sqrt(np.square(centred).mean())
    return centred.astype(np.float32)
