"""Decoded frames, gathered in one array of bounded size."""

from collections.abc import Iterator

import numpy as np

from hpcreader.core.errors import DamagedSample, DataError

MAX_VIDEO_BYTES = 4 << 30


def stack(frames: Iterator[np.ndarray], most: int) -> np.ndarray:
    """Up to `most` (H, W, 3) frames as (T, H, W, 3). A video past the limit is refused at its first frame."""
    first = next(frames, None)
    if first is None:
        raise DamagedSample("the video has no frames")
    if most * first.nbytes > MAX_VIDEO_BYTES:
        raise DataError(
            f"{most} frames of {_size(first)} take {most * first.nbytes / 2**30:.1f} GiB decoded, and the limit is "
            f"{MAX_VIDEO_BYTES / 2**30:g} GiB a video: split it or scale it down"
        )
    video = np.empty((most, *first.shape), np.uint8)
    video[0] = first
    count = 1
    for frame in frames:
        if frame.shape != first.shape:
            raise DamagedSample(f"the frames change size, from {_size(first)} to {_size(frame)}, after {count} of them")
        if count == most:
            raise DamagedSample(f"the video has more frames than the {most} that its container holds")
        video[count] = frame
        count += 1
    return video[:count]


def _size(frame: np.ndarray) -> str:
    return f"{frame.shape[1]}x{frame.shape[0]}"
