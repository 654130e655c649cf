"""What the colour transforms share. Whole numbers are rounded, and pixels stay in range."""

import numpy as np

from hpcreader.core.errors import ConfigError
from hpcreader.core.fields import Field
from hpcreader.kernels.plan import ColumnPlan, blending_type
from hpcreader.transforms.planes import OnPlanes
from hpcreader.transforms.targets import Values


class Color(OnPlanes):
    """Works on fields of one or three channels."""

    def output_field(self, name: str, field: Field) -> Field:
        if len(field.shape) < 3 or field.shape[0] not in (1, 3) or field.dtype == bool:
            raise ConfigError(f'field "{name}" is {field}, but 1 or 3 channels of numbers are needed on its first axis')
        return field


def recoloured(plan: ColumnPlan, values: Values, changes: np.ndarray) -> ColumnPlan:
    """`changes` has pairs of a change, such as `tables.HUE`, and its factor: one row of them, or a row a sample."""
    limits = (-np.inf, np.inf) if values.peak is None else (0, values.peak)
    dtype, changes = blending_type(plan.dtype), np.atleast_2d(changes)
    numbers = np.empty((len(changes), 3 + changes.shape[1]))
    numbers[:, :3], numbers[:, 3:] = (*limits, values.bgr), changes
    return plan.as_type(dtype).edited(("recolour", dtype.name), numbers).as_type(plan.dtype)
