"""Many strings in two arrays."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Strings:
    """UTF-8 text end to end, laid out as Arrow's large strings: no Python object for each, and a node can share it."""

    text: np.ndarray  # uint8
    offsets: np.ndarray  # int64, one more than there are strings

    @classmethod
    def of(cls, strings: Iterable[str]) -> Self:
        encoded = [string.encode(errors="surrogateescape") for string in strings]
        offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        return cls(np.frombuffer(b"".join(encoded), np.uint8), offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        """In bytes."""
        return np.diff(self.offsets)

    def __getitem__(self, index: int) -> str:
        start, stop = self.offsets[index : index + 2]
        return self.text[start:stop].tobytes().decode(errors="surrogateescape")
