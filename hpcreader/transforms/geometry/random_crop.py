import numpy as np

from hpcreader.core.errors import ConfigError
from hpcreader.core.fields import Field
from hpcreader.transforms.base import pick
from hpcreader.transforms.geometry.base import crop, pad
from hpcreader.transforms.geometry.crop import Crop
from hpcreader.transforms.samples import Samples, require, size_of
from hpcreader.transforms.targets import Targets


class RandomCrop(Crop):
    """A part at a uniform offset. Draws: [front,] top, left."""

    pad: float | None = None  # the fill around an input that is smaller than the crop

    @property
    def draws(self) -> int:
        return self.axes

    def output_field(self, name: str, field: Field) -> Field:
        size = field.shape[-self.axes :]
        too_small = any(length is not None and length < wanted for length, wanted in zip(size, self.size, strict=False))
        after = super().output_field(name, field)
        if too_small and self.pad is None:
            raise ConfigError(self._misfit(size))
        return after

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        size = on.size(samples, self.axes)
        spare = np.array(np.broadcast_arrays(*size)).reshape(self.axes, -1) - np.c_[list(self.size)]
        corner = list(np.where(spare < 0, -(-spare // 2), pick(draws, spare + 1)))
        if self.pad is None or spare.min() >= 0:
            require((spare >= 0).all(axis=0), lambda i: self._misfit(size_of(size, i)))
            return crop(samples, on, corner, self.size)
        fill = self.pad
        return pad(samples, on, corner, self.size, lambda plan, values: (fill,))

    def _misfit(self, size: tuple[int | None, ...]) -> str:
        return f"a crop of {self.size} does not fit in {size}: give random_crop `pad: 0` to fill the rest with zeros"
