"""What the user's code made of some rows, wherever it ran."""

from copy import copy

import numpy as np

from hpcreader.comm.node_file import aligned_offsets
from hpcreader.core.buffers import BufferPool
from hpcreader.core.fields import Fields, Sample, row_sizes
from hpcreader.processes.shared import shared_bytes


class Results:
    """The fields of fixed shape are in one block of the pool, where a worker writes them itself."""

    def __init__(self, fields: Fields, count: int, pool: BufferPool) -> None:
        fixed = {name: field for name, field in fields.items() if field.fixed}
        starts = aligned_offsets(count * size for size in row_sizes(fixed).values())
        block = shared_bytes(pool, starts[-1])
        self.dense = {
            name: np.ndarray((count, *field.shape), field.dtype, block, start)  # type: ignore[arg-type]
            for (name, field), start in zip(fixed.items(), starts, strict=False)
        }
        self.ragged: dict[str, dict[int, np.ndarray]] = {name: {} for name in fields if name not in fixed}

    def put(self, row: int, sample: Sample) -> None:
        """It copies the arrays, since the user's code may use them again."""
        for name, column in self.dense.items():
            column[row] = sample[name]
        for name, arrays in self.ragged.items():
            arrays[row] = np.array(sample[name], order="C")

    def has(self, row: int, sample: Sample) -> bool:
        """Whether that row has the same bytes."""
        own = {name: column[row] for name, column in (self.dense | self.ragged).items()}
        return all(
            array.shape == sample[name].shape and array.tobytes() == sample[name].tobytes()
            for name, array in own.items()
        )

    def listed(self, name: str) -> list[np.ndarray]:
        arrays = self.ragged[name]
        return [arrays[row] for row in range(len(arrays))]

    def without_ragged_rows(self) -> "Results":
        """For a worker, which sends back those that it adds."""
        other = copy(self)
        other.ragged = {name: {} for name in self.ragged}
        return other
