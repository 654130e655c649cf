"""Decoded frames, gathered in one array of bounded size."""

from collections.abc import Callable, Iterator

import numpy as np

from hpcreader.core.errors import DamagedSample, DataError
from hpcreader.formats.image.picture import Picture
from hpcreader.formats.image.stored import PixelType

MAX_VIDEO_BYTES = 4 << 30


def stack(frames: Iterator[Picture], most: int, empty: Callable[..., np.ndarray] = np.empty) -> Picture:
    """Up to `most` frames, as values of (T, H, W, bands). A video past the limit is refused at its first frame."""
    first = next(frames, None)
    if first is None:
        raise DamagedSample("the video has no frames")
    if most * first.values.nbytes > MAX_VIDEO_BYTES:
        raise DataError(
            f"{most} frames of {_size(first)} take {most * first.values.nbytes / 2**30:.1f} GiB decoded, and the limit "
            f"is {MAX_VIDEO_BYTES / 2**30:g} GiB a video: split it or scale it down"
        )
    video = empty((most, *first.values.shape), first.values.dtype)
    video[0] = first.values
    count = 1
    for frame in frames:
        if frame.values.shape != first.values.shape or frame.depth != first.depth:
            before, after = (f"{_size(picture)} in {PixelType.of(picture)}" for picture in (first, frame))
            raise DataError(f"the frames change from {before} to {after}, after {count} of them: make them all alike")
        if count == most:
            raise DataError(f"the video has more frames than the {most} that its container holds: re-encode it")
        video[count] = frame.values
        count += 1
    return first._replace(values=video[:count])


def _size(frame: Picture) -> str:
    return f"{frame.values.shape[1]}x{frame.values.shape[0]}"
