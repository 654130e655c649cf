"""Many samples on their way through the transforms: plans for their arrays, and their boxes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hpcreader.core.buffers import BufferPool
from hpcreader.core.columns import Ragged
from hpcreader.core.errors import UnsuitableSample
from hpcreader.core.fields import BOX_KINDS, Field, Fields
from hpcreader.kernels.buffer import as_plan, made
from hpcreader.kernels.plan import ColumnPlan, Each

Plans = dict[str, ColumnPlan]


@dataclass(frozen=True)
class Boxes:
    """All the samples' boxes, end to end. They are few, so NumPy moves them at once."""

    name: str
    rows: dict[str, np.ndarray]  # of the boxes' own field, and of each that has a value for every box
    owners: np.ndarray  # each box's sample

    @classmethod
    def among(cls, plans: Plans, fields: Fields) -> Self | None:
        names = [name for name in plans if fields[name].kind in BOX_KINDS]
        name = next((name for name in names if fields[name].kind == "boxes"), None)
        if name is None:
            return None
        rows, counts = {}, plans[name].shapes()[:, 0]
        for each in names:
            plan, rest = plans[each], fields[each].shape[1:]
            if np.any(misfits := plan.shape[0] != counts):
                raise UnsuitableSample(f'"{each}" must have one value for each of the "{name}"', int(misfits.argmax()))
            column: Any = made(plan, Field(plan.dtype, (None, *rest)), BufferPool())
            rows[each] = column.values.reshape(-1, *rest)
        return cls(name, rows, np.repeat(np.arange(len(counts)), counts))

    @property
    def corners(self) -> np.ndarray:
        """(boxes, 4): x1, y1, x2 and y2."""
        return self.rows[self.name]

    def of_each(self, numbers: Each) -> Each:
        """From a number for each sample to one for each box."""
        return numbers[self.owners] if np.size(numbers) > 1 else numbers

    def per_corner(self, down: Each, across: Each) -> np.ndarray:
        """Two numbers for each sample, laid out like `corners`."""
        numbers = np.empty((len(self.owners), 4))
        numbers[:, 0::2], numbers[:, 1::2] = np.c_[self.of_each(across)], np.c_[self.of_each(down)]
        return numbers

    def kept(self, chosen: Any) -> "Boxes":
        return Boxes(self.name, {name: rows[chosen] for name, rows in self.rows.items()}, self.owners[chosen])

    def moved(self, corners: np.ndarray, size: Sequence[Each]) -> "Boxes":
        """At these corners, clipped to images of this size. Those with nothing left go."""
        corners = corners.clip(0, self.per_corner(*size)).astype(np.float32)
        return replace(self, rows=self.rows | {self.name: corners}).kept((corners[:, 2:] > corners[:, :2]).all(axis=1))

    def only_where(self, chosen: np.ndarray, before: "Boxes") -> "Boxes":
        new, old = self.kept(chosen[self.owners]), before.kept(~chosen[before.owners])
        rows = {name: np.concatenate([rows, old.rows[name].astype(rows.dtype)]) for name, rows in new.rows.items()}
        owners = np.concatenate([new.owners, old.owners])
        return Boxes(self.name, rows, owners).kept(owners.argsort(kind="stable"))

    def plans(self, samples: int) -> Plans:
        counts = np.bincount(self.owners, minlength=samples)
        return {name: as_plan(Ragged.of_rows(np.ascontiguousarray(rows), counts)) for name, rows in self.rows.items()}


@dataclass(frozen=True)
class Samples:
    plans: Plans
    boxes: Boxes | None = None

    def __len__(self) -> int:
        return len(next(iter(self.plans.values())))

    def with_plans(self, plans: Mapping[str, ColumnPlan]) -> "Samples":
        return Samples({**self.plans, **plans}, self.boxes)

    def with_boxes(self, move: Callable[[Boxes], np.ndarray], size: Sequence[Each]) -> "Samples":
        """`move` gives the corners in images that are now of this size."""
        return self if self.boxes is None else Samples(self.plans, self.boxes.moved(move(self.boxes), size))

    def all_plans(self) -> Plans:
        return self.plans if self.boxes is None else self.plans | self.boxes.plans(len(self))


def require(sound: Each, fault: Callable[[int], str]) -> None:
    """Raise for the first sample that is not sound, with the words that `fault` gives for its index."""
    if not np.asarray(sound).all():
        index = int(np.argmin(sound))
        raise UnsuitableSample(fault(index), index)


def size_of(size: Sequence[Each], index: int) -> tuple[int, ...]:
    """One sample's lengths, for a message."""
    return tuple(int(np.ravel(length)[index if np.size(length) > 1 else 0]) for length in size)
