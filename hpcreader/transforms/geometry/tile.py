"""The part of a sample that one rank of a replica gets."""

from dataclasses import replace

import numpy as np

from hpcreader.config.model import Shard
from hpcreader.core.errors import ConfigError, unknown
from hpcreader.core.fields import Field, Fields
from hpcreader.kernels.plan import ColumnPlan, Each
from hpcreader.transforms.base import ColumnTransform
from hpcreader.transforms.samples import Samples, require
from hpcreader.transforms.targets import Targets, Values


class Tile(ColumnTransform):
    shard: Shard
    number: int  # in row-major order
    where: str = "shard"

    @property
    def framewise(self) -> bool:
        return False

    def targets(self, fields: Fields, values: dict[str, Values]) -> Targets:
        """Unless they are named, the fields whose last axes are those of the largest."""
        axes, names = len(self.shard.grid), self.shard.fields
        if any(field.kind == "boxes" or field.concat for field in fields.values()):
            raise ConfigError("boxes and graphs cannot be cut into tiles")
        if names is None:
            sizes = {name: field.shape[-axes:] for name, field in fields.items() if len(field.shape) >= axes}
            largest = max(sizes.values(), key=lambda size: np.prod([n or np.inf for n in size]), default=None)
            names = tuple(name for name, size in sizes.items() if size == largest)
        for name in names:
            if name not in fields:
                raise ConfigError(unknown("field", name, fields))
        if not names or min(len(fields[name].shape) for name in names) < axes:
            shapes = ", ".join(f'"{name}" is {fields[name]}' for name in names or fields)
            raise ConfigError(
                f"the grid cuts the last {axes} axes of a sample, or of each row of a window, but {shapes}"
            )
        return Targets(names, tuple(values.get(name) or Values.of(fields[name]) for name in names))

    def output_field(self, name: str, field: Field) -> Field:
        size = field.shape[-len(self.shard.grid) :]
        lengths = [length and int(self._span(axis, length)[1]) for axis, length in enumerate(size)]
        return replace(field, shape=(*field.shape[: -len(size)], *lengths))

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        def cut(plan: ColumnPlan, values: Values) -> ColumnPlan:
            corner, size = zip(
                *(self._span(*each) for each in enumerate(plan.shape[-len(self.shard.grid) :])), strict=True
            )
            return plan.crop(corner, size)

        return on.plan(samples, cut)

    def _span(self, axis: int, length: Each) -> tuple[Each, Each]:
        """Where this tile begins along an axis of the grid, and its length."""
        count, index = self.shard.grid[axis], int(np.unravel_index(self.number, self.shard.grid)[axis])
        if self.shard.sizes:
            sizes = self.shard.sizes[axis]
            require(length == sum(sizes), lambda i: f"the sizes {list(sizes)} do not add up to {np.ravel(length)[i]}")
            return sum(sizes[:index]), sizes[index]
        require(length >= count, lambda i: f"an axis of {np.ravel(length)[i]} cannot be cut into {count} tiles")
        each, extra = np.divmod(length, count)
        return index * each + np.minimum(index, extra), each + (index < extra)
