from typing import Annotated

import numpy as np
from pydantic import Field

from hpcreader.transforms.base import MAX_LENGTH
from hpcreader.transforms.geometry.base import Spatial, pad
from hpcreader.transforms.samples import Samples
from hpcreader.transforms.targets import Targets


class Pad(Spatial):
    """Adds `pad` pixels of zeros on each of the four sides."""

    pad: Annotated[int, Field(ge=0, le=MAX_LENGTH // 8)]

    def output_size(self, size: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return tuple(None if length is None else length + 2 * self.pad for length in size)

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        return pad(samples, on, (-self.pad, -self.pad), [length + 2 * self.pad for length in on.size(samples)])
