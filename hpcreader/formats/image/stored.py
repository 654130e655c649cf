"""With `pixels: stored`, the first sound file says what all must be."""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import numpy as np

from hpcreader.core.errors import DataError
from hpcreader.formats.base import Source
from hpcreader.formats.image.picture import Picture

T = TypeVar("T")

MOST_TRIED = 100  # files, beyond those that may be skipped


class PixelType(NamedTuple):
    dtype: np.dtype
    bands: int
    depth: str

    @classmethod
    def of(cls, picture: Picture) -> Self:
        return cls(picture.values.dtype, picture.values.shape[-1], picture.depth)

    def __str__(self) -> str:
        return f"{self.bands} band{'s' * (self.bands > 1)} of {self.depth}"


RGB8 = PixelType(np.dtype(np.uint8), 3, "8 bits")


def pixel_type(source: Source, look: Callable[[int], Picture]) -> PixelType:
    """What the source delivers."""
    return first_type(source, look) if source.reader.pixels == "stored" else RGB8


def first_type(source: Source, look: Callable[[int], Picture]) -> PixelType:
    """`look` decodes some of an entry."""
    return PixelType.of(first_sound(source, look))


def first_sound(source: Source, look: Callable[[int], T]) -> T:
    """What `look` finds in the first entry that has no fault. The others are left for preload to report."""
    listing, faults = source.listing, []
    for entry in range(min(len(listing), source.reader.max_bad_samples + MOST_TRIED)):
        try:
            return look(entry)
        except (DataError, OSError) as error:
            kind = type(error) if isinstance(error, DataError) else DataError
            faults.append(kind(f"{listing.where(entry)}: {listing.path(entry)}: {error}"))
    raise faults[0]


def values_of(picture: Picture, expected: PixelType) -> np.ndarray:
    if (found := PixelType.of(picture)) != expected:
        raise DataError(
            f'it has {found}, but the list\'s first file has {expected}: with "pixels: stored" all must be alike, '
            'while "pixels: rgb8" makes them so'
        )
    return picture.values
