from dataclasses import replace

import numpy as np

from hpcreader.config.model import Fraction, Section
from hpcreader.core.errors import ConfigError
from hpcreader.core.fields import Field, Fields
from hpcreader.transforms.base import pick
from hpcreader.transforms.geometry.base import Size, crop, pad
from hpcreader.transforms.geometry.crop import Crop
from hpcreader.transforms.samples import Samples, require, size_of
from hpcreader.transforms.targets import Targets, Values


class ForegroundShare(Section):
    field: str
    p: Fraction = 1 / 3


class RandomCrop(Crop):
    """A part at a uniform offset. Draws: [front,] top, left; then, for `foreground`, whether and on which voxel.

    By the time that it plans, the store has turned that last draw into the voxel's index in the flattened mask.
    """

    pad: float | None = None  # the fill around an input that is smaller than the crop
    foreground: ForegroundShare | None = None

    @property
    def draws(self) -> int:
        return self.axes + 2 * bool(self.foreground)

    def targets(self, fields: Fields, values: dict[str, Values]) -> Targets:
        on = super().targets(fields, values)
        return Targets.among(fields, [*on.names, self.foreground.field], values) if self.foreground else on

    def output_field(self, name: str, field: Field) -> Field:
        size = field.shape[-self.axes :]
        too_small = any(length is not None and length < wanted for length, wanted in zip(size, self.size, strict=False))
        after = super().output_field(name, field)
        if too_small and self.pad is None:
            raise ConfigError(self._misfit(size))
        is_mask = field.kind == "mask" or (self.foreground and name == self.foreground.field)
        if self.pad and field.dtype.kind in "iu" and not is_mask:
            limits = np.iinfo(field.dtype)
            if self.pad % 1 or not limits.min <= self.pad <= limits.max:
                raise ConfigError(f'field "{name}" is {field.dtype}, which cannot hold the pad {self.pad:g}')
        return after

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        size = on.size(samples, self.axes)
        spare = np.array(np.broadcast_arrays(*size)).reshape(self.axes, -1) - np.c_[list(self.size)]
        offsets = pick(draws[: self.axes], spare + 1)
        if self.foreground:
            centred = (draws[-2] < self.foreground.p) & (draws[-1] >= 0)
            offsets = np.where(centred, np.minimum(self._around(draws[-1].astype(np.int64), size), spare), offsets)
        corner = list(np.where(spare < 0, -(-spare // 2), offsets))
        if self.pad is None or spare.min() >= 0:
            require((spare >= 0).all(axis=0), lambda i: self._misfit(size_of(size, i)))
            return crop(samples, on, corner, self.size)
        fill, mask = self.pad, self.foreground and self.foreground.field
        on = replace(
            on, values=tuple(replace(v, mask=v.mask or n == mask) for n, v in zip(on.names, on.values, strict=True))
        )
        return pad(samples, on, corner, self.size, lambda plan, values: (fill,))

    def _around(self, voxels: np.ndarray, size: Size) -> np.ndarray:
        offsets = []
        for length, wanted in zip(size[::-1], self.size[::-1], strict=True):
            voxels, place = np.divmod(voxels, length)
            offsets.append(np.maximum(place - wanted // 2, 0))
        return np.stack(offsets[::-1])

    def _misfit(self, size: tuple[int | None, ...]) -> str:
        return f"a crop of {self.size} does not fit in {size}: give random_crop `pad: 0` to fill the rest with zeros"
