"""What the two ways of holding records have in common."""

from collections import Counter
from typing import Protocol

import numpy as np

from hpcreader.comm import NodeFile
from hpcreader.core.columns import Views
from hpcreader.core.errors import ClusterError
from hpcreader.core.workers import Workers
from hpcreader.kernels.cpu import read_many

NOT_HELD, MEMORY, SPILL = range(3)


class Layout(Protocol):
    """A node's records of one form. Slots are those that the node owns."""

    def places(self, slots: np.ndarray) -> np.ndarray | None:
        """Where each record is; None if all are in memory."""

    def views(self, slots: np.ndarray) -> dict[str, Views]:
        """Of records in memory."""

    def from_spill(self, slots: np.ndarray, workers: Workers) -> dict[str, Views]:
        """Of copies of records in spill."""

    def usage(self) -> Counter[str]:
        """Counts of records `in_memory` and `spilled`, and their bytes of `memory` and `spill`."""

    def memory(self) -> list[np.ndarray]:
        """The mapped bytes that hold records."""


def read_spill(
    file: NodeFile, offsets: np.ndarray, targets: np.ndarray, sizes: np.ndarray | int, workers: Workers
) -> None:
    if not read_many(file.descriptor, offsets, targets, sizes, workers):
        raise ClusterError("cannot read the spill file: check the disk under spill_dir")
