from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat, field_validator

from hpcreader.kernels.plan import ColumnPlan, blending_type
from hpcreader.transforms.base import between
from hpcreader.transforms.planes import OnPlanes
from hpcreader.transforms.samples import Samples, require, size_of
from hpcreader.transforms.targets import Targets, Values


class GaussianBlur(OnPlanes):
    """Blurs each plane, with mirrors at its edges. Draws: the deviation."""

    ranges = (("sigma_min", "sigma_max"),)

    kernel_size: Annotated[int, Field(gt=0, lt=1000)]
    sigma_min: PositiveFloat = 0.1
    sigma_max: PositiveFloat = 2

    @field_validator("kernel_size")
    @classmethod
    def _odd(cls, size: int) -> int:
        if size % 2 == 0:
            raise ValueError("should be odd, so that the kernel has a centre")
        return size

    @property
    def draws(self) -> int:
        return 1

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        size, reach = on.size(samples), self.kernel_size // 2
        require(
            np.minimum(*size) > reach,
            lambda i: f"{size_of(size, i)} pixels are too few for a kernel of {self.kernel_size}",
        )
        sigmas = between(draws[0], self.sigma_min, self.sigma_max)
        weights = np.exp(-0.5 * np.square(np.arange(-reach, reach + 1) / sigmas[:, None]))
        weights /= weights.sum(axis=1, keepdims=True)

        def blur(plan: ColumnPlan, values: Values) -> ColumnPlan:
            dtype = blending_type(plan.dtype)
            return plan.as_type(dtype).edited(("blur", dtype.name), weights, into=dtype).as_type(plan.dtype)

        return on.plan(samples, blur)
