from dataclasses import replace

import numpy as np
from pydantic import PositiveFloat, model_validator

from hpcreader.core.errors import ConfigError
from hpcreader.core.fields import Fields
from hpcreader.kernels.plan import Coefficients
from hpcreader.transforms.targets import Targets, Values, along_channels
from hpcreader.transforms.values.affine import UNIT, Affine
from hpcreader.transforms.values.statistics import FromFile, Statistics, of_channels

#: Far above what noise makes of 0..1, and far below the brightest pixel of nearly any image of 0..255.
UNSCALED = 16


class Normalize(Affine):
    """(x / max_value - mean) / stddev. Unless stated, `max_value` takes uint8 and uint16 pixels to 0..1."""

    means: Statistics
    stddevs: Statistics
    max_value: PositiveFloat | None = None

    @model_validator(mode="after")
    def _not_negative(self) -> "Normalize":
        if not isinstance(self.stddevs, FromFile) and min(self.stddevs) < 0:
            raise ValueError("stddevs must be above 0")
        return self

    def coefficients(self, ndim: int, values: Values) -> Coefficients:
        divisor = self.max_value or (values.peak if values.whole else None) or 1
        means, stddevs = self._kept(values)
        if len(means) != len(stddevs) and 1 not in (len(means), len(stddevs)):
            raise ConfigError(f"there are {len(self.means)} means but {len(self.stddevs)} stddevs")
        scale, bias = 1 / (divisor * stddevs), -means / stddevs
        return along_channels(scale, ndim, values.table), along_channels(bias, ndim, values.table)

    def output(self, fields: Fields, on: Targets) -> Fields:
        for name, values in zip(on.names, on.values, strict=True):
            means, stddevs = self._kept(values)
            expects_unit_scale = self._expects_unit_scale(values)
            if fields[name].dtype.kind in "iu" and not values.peak and expects_unit_scale:
                raise ConfigError(
                    f'field "{name}" is {fields[name].dtype}, which has no set white, but the means and stddevs are '
                    "0..1: state `max_value`, such as 255, or 1 to take the numbers as they are"
                )
            if not values.peak and values.largest > UNSCALED and expects_unit_scale:
                raise ConfigError(
                    f'a `call` left field "{name}" as floats up to {values.largest:g}, but the means and stddevs are '
                    "0..1: state `max_value`, such as 255, or 1 to take the numbers as they are"
                )
            if self.max_value or not values.peak:
                continue
            peak = 1 if values.whole else values.peak
            if peak <= UNIT < max(*means, *stddevs):
                remedy = f"divide them by {values.peak:g}, or add `max_value: 1`" if values.whole else "divide them too"
                raise ConfigError(f'field "{name}" is scaled to 0..1, but the means or stddevs are above 1: {remedy}')
            if peak >= 255 and 0 < max(means) <= 1:
                raise ConfigError(f'field "{name}" is 0..{peak:g} here, but the means are 0..1: state `max_value`')
        return super().output(fields, on)

    def output_values(self, values: Values) -> Values:
        unknown = not (values.peak or values.largest)
        return replace(values.rescaled(), assumed_unit=unknown and self._expects_unit_scale(values))

    def _expects_unit_scale(self, values: Values) -> bool:
        means, stddevs = self._kept(values)
        return not self.max_value and bool(max(*abs(means), *stddevs) <= UNIT)

    def _kept(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        return of_channels(self.means, values), of_channels(self.stddevs, values, positive=True)
