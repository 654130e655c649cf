import numpy as np

from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.fields import Sample
from hpcreader.transforms.base import pick
from hpcreader.transforms.crop import Crop
from hpcreader.transforms.targets import Targets


class RandomCrop(Crop):
    """A window at a uniform offset. Draws: [front,] top, left."""

    @property
    def draws(self) -> int:
        return self.axes

    def output_size(self, size: tuple[int | None, ...]) -> tuple[int | None, ...]:
        self._require_room(size, ConfigError)
        return self.window

    def apply(self, sample: Sample, on: Targets, draws: np.ndarray) -> Sample:
        size, window = on.size(sample, self.axes), self.window
        self._require_room(size, DataError)
        corner = [pick(draw, n - wanted + 1) for draw, n, wanted in zip(draws.tolist(), size, window, strict=True)]
        return on.crop(sample, corner, window)

    def rows_read(self, height: int, width: int, draws: np.ndarray) -> int:
        return pick(draws[-2], max(height - self.height, 0) + 1) + self.height

    def _require_room(self, size: tuple[int | None, ...], error: type[Exception]) -> None:
        if any(length is not None and length < wanted for length, wanted in zip(size, self.window, strict=True)):
            raise error(f"a crop of {self.window} does not fit in {size}: resize or pad first")
