"""netCDF's packed variables."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class CfEncoding:
    """How stored numbers become the values that they stand for."""

    dtype: np.dtype  # of the values
    unsigned: bool  # the stored integers are unsigned, whatever their type says
    scale: np.generic | None
    offset: np.generic | None
    missing: tuple[np.generic, ...]  # stored numbers that become NaN

    def unpack(self, stored: np.ndarray) -> np.ndarray:
        counts = stored.view(stored.dtype.str.replace("i", "u")) if self.unsigned else stored
        values = counts.astype(self.dtype)
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        for number in self.missing:
            values[stored == number] = np.nan
        return values
