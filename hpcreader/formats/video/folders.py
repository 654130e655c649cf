"""A video as a folder of numbered images."""

import os
import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from hpcreader.core.errors import DamagedSample, DataError
from hpcreader.formats.image.decoding import decode_image, read_file
from hpcreader.formats.image.picture import Picture, Pixels
from hpcreader.formats.video import stacking

_FRAME = re.compile(r"(?!\.)(?=.*[0-9])(.*)\.(?:jpe?g|png|bmp|webp|tiff?|p[pgn]m)", re.IGNORECASE | re.DOTALL)
_NUMBER = re.compile(r"([0-9]+)")


def read(folder: str, *, from_first: bool) -> tuple[np.ndarray, np.ndarray]:
    """The frames' bytes end to end, and where each ends. `from_first` insists that numbering begins at 0 or 1."""
    numbered = _numbered(os.listdir(folder))
    if from_first and (numbered[0][0] > 1 or numbered[-1][0] > len(numbered)):
        raise DataError(
            f'its {len(numbered)} frames run from "{numbered[0][1]}" to "{numbered[-1][1]}", so the start frames in '
            'the list cannot be placed: number the frames from 1 in steps of 1, or list the video as "path label"'
        )
    files = [read_file(os.path.join(folder, name)) for _, name in numbered]
    return np.concatenate(files), np.cumsum([len(file) for file in files], dtype=np.int64)


def decode(data: np.ndarray, ends: np.ndarray, wanted: np.ndarray, pixels: Pixels) -> Picture:
    """These frames, stacked."""

    def frames() -> Iterator[Picture]:
        for frame in wanted.tolist():
            try:
                yield decode_image(data[ends[frame - 1] if frame else 0 : ends[frame]], pixels)[0]
            except DataError as error:
                raise type(error)(f"frame {frame + 1} of the folder's {len(ends)}: {error}") from error

    return stacking.stack(frames(), len(wanted))


def _numbered(names: list[str]) -> list[tuple[int, str]]:
    """Each frame's number and name, in order. Hidden files, and all but numbered images, are not frames."""
    parts = {name: _NUMBER.split(match[1].lower()) for name in sorted(names) if (match := _FRAME.fullmatch(name))}
    if not parts:
        kind = DataError if any(not name.startswith(".") for name in names) else DamagedSample
        raise kind("the folder has no numbered images, such as image_0001.jpg")
    first = next(iter(parts))
    counters: set[int] = set()  # which of the numbers in a name change from frame to frame
    for name, pieces in parts.items():
        counters.update(i for i, (a, b) in enumerate(zip(pieces, parts[first], strict=False)) if a != b)
        if pieces[::2] != parts[first][::2] or len(counters) > 1:
            raise DataError(f'"{first}" and "{name}" are not of one numbered series: give each video a folder')
    counter = counters.pop() if counters else -2
    numbered = sorted((int(pieces[counter]), name) for name, pieces in parts.items())
    steps = [number - before for (before, _), (number, _) in pairwise(numbered)]
    regular = len(steps) > 1 and min(steps) == max(steps)  # every n-th frame was kept
    for step, ((_, previous), (number, name)) in zip(steps, pairwise(numbered), strict=True):
        if not step:
            raise DataError(f'"{previous}" and "{name}" are both frame {number}')
        if step > 1 and not regular:
            raise DamagedSample(f'frames are missing between "{previous}" and "{name}"')
    return numbered
