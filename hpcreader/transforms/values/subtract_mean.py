from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator, model_validator

from hpcreader.core.errors import ConfigError
from hpcreader.kernels.plan import Coefficients
from hpcreader.transforms.targets import Values, along_channels
from hpcreader.transforms.values.affine import UNIT, Affine
from hpcreader.transforms.values.mean_file import read_mean
from hpcreader.transforms.values.statistics import Statistics, of_channels


@dataclass(frozen=True)
class MeanFile:
    path: str
    bias: np.ndarray = field(compare=False, repr=False)  # minus the mean
    largest: float


def _load(path: Any) -> MeanFile:
    mean = read_mean(str(path))
    return MeanFile(str(path), -mean, float(mean.max()))


class SubtractMean(Affine):
    """Subtracts one mean a channel, or a mean image or clip, on the field's own scale."""

    means: Statistics | None = None
    mean_file: Annotated[MeanFile, PlainValidator(_load)] | None = None

    @model_validator(mode="after")
    def _one_form(self) -> "SubtractMean":
        if (self.means is None) == (self.mean_file is None):
            raise ValueError("give means or mean_file, but not both")
        return self

    def coefficients(self, ndim: int, values: Values) -> Coefficients:
        if self.mean_file:
            bias, largest = self.mean_file.bias, self.mean_file.largest
        else:
            bias = -of_channels(self.means or (), values)
            largest = -bias.min()
        if values.peak and (largest > values.peak * UNIT or (values.peak >= 255 and 0 < largest < 1)):
            raise ConfigError(
                f"the pixels are 0..{values.peak:.5g} here, but the largest mean is {largest:g}: "
                "put the means on that scale, or use normalize, whose means are 0..1"
            )
        return along_channels([1.0], ndim), _with_axes(bias, ndim, values.table)


def _with_axes(bias: np.ndarray, ndim: int, table: bool) -> np.ndarray:
    if bias.ndim <= 1:
        return along_channels(bias, ndim, table)
    while bias.ndim > ndim and 1 in bias.shape[:-2]:  # Caffe's leading axis, and a clip of one frame
        bias = bias.squeeze(bias.shape.index(1))
    if bias.ndim > ndim:
        raise ConfigError(f"the mean is {bias.shape}, but the field has only {ndim} axes")
    channels, rest = bias.shape[: min(bias.ndim - 2, 1)], bias.shape[min(bias.ndim - 2, 1) :]
    return bias.reshape(*channels, *[1] * (ndim - bias.ndim), *rest)  # an image's mean serves every frame
