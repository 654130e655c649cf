"""Transforms of the form x * scale + bias. Those that end a pipeline are fused into the pass that makes the batch."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from hpcreader.core.errors import ConfigError
from hpcreader.core.fields import Field, Fields
from hpcreader.kernels.plan import Coefficients
from hpcreader.transforms.base import ColumnTransform
from hpcreader.transforms.samples import Samples, require, size_of
from hpcreader.transforms.targets import Targets, Values

#: The top of the 0..1 scale, with room for a 1 / 255 that was typed with few digits.
UNIT = 1.03


class Affine(ColumnTransform):
    @abstractmethod
    def coefficients(self, ndim: int, values: Values) -> Coefficients:
        """Scale and bias, with as many axes as the field. Raises `ConfigError` if they do not suit its values."""

    def output(self, fields: Fields, on: Targets) -> Fields:
        for name, values in zip(on.names, on.values, strict=True):
            if fault := _misfit(name, fields[name].shape, self.coefficients(len(fields[name].shape), values)):
                raise ConfigError(fault)
        return super().output(fields, on)

    def output_field(self, name: str, field: Field) -> Field:
        return replace(field, dtype=np.dtype(np.float32))

    def output_values(self, values: Values) -> Values:
        return values.rescaled()

    def fits_every_sample(self, fields: Fields, on: Targets) -> bool:
        """False if a coefficient runs along an axis whose length varies, so that each sample must be checked."""
        return all(
            length is not None or needed == 1
            for name, values in zip(on.names, on.values, strict=True)
            for part in self.coefficients(len(fields[name].shape), values)
            for length, needed in zip(fields[name].shape, part.shape, strict=True)
        )

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        plans = {}
        for name, values in zip(on.names, on.values, strict=True):
            shape = samples.plans[name].shape
            coefficients, fits = self.coefficients(len(shape), values), True
            for length, needed in zip(shape, np.broadcast_shapes(*map(np.shape, coefficients)), strict=True):
                fits = fits & ((length == needed) | (needed == 1))
            require(fits, lambda i: _misfit(name, size_of(shape, i), coefficients) or "")  # noqa: B023
            plans[name] = samples.plans[name].settled(np.dtype(np.float32), coefficients)
        return samples.with_plans(plans)


def _misfit(name: str, shape: tuple[int | None, ...], coefficients: Coefficients) -> str | None:
    for part in coefficients:
        if all(needed == 1 or length in (needed, None) for length, needed in zip(shape, part.shape, strict=True)):
            continue
        if part.size == len(part):
            fault = f'{len(part)} values are given, one a channel, but field "{name}" has {shape[0]} on its first axis'
            return f"{fault}: if its channels are last, `transpose` it" if shape[-1] == len(part) else fault
        if part.shape == (1, part.size):
            return f'{part.size} values are given, one a column, but field "{name}" has {shape[1]} columns'
        return f'the mean is {part.shape}, but field "{name}" is {shape}: subtract it after resizing, before cropping'
    return None
