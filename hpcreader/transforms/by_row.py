"""A step that is Python, on one row of a fetch: in the rank, or in one of its workers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from hpcreader.core.columns import Columns, sample_of
from hpcreader.core.fields import NamedSample, Sample
from hpcreader.transforms.bound import BoundTransform


class Rows(NamedTuple):
    columns: Columns
    draws: np.ndarray  # the step's own
    ids: np.ndarray
    name_of: Callable[[int], str]


@dataclass(frozen=True)
class ByRow:
    step: BoundTransform
    shares_variables = True

    @property
    def module(self) -> str:
        """That of the user's function or class."""
        code = getattr(self.step.transform, "function", self.step.transform)
        while isinstance(code, partial):
            code = code.func
        return getattr(code, "__module__", None) or ""

    def apply(self, rows: Rows, row: int, arrays: Sample | None = None) -> Sample:
        """The step may change the row's arrays."""
        sample = NamedSample(arrays or sample_of(rows.columns, row), rows.ids.item(row), partial(rows.name_of, row))
        return self.step.apply(sample, rows.draws[row])

    def sample(self, rows: Rows, row: int) -> Sample:
        """On a copy, so that the row can be made again."""
        return self.apply(rows, row, {name: array.copy() for name, array in sample_of(rows.columns, row).items()})

    def state(self, rows: Rows) -> None:
        pass
