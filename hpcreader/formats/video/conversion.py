"""FFmpeg's frames as pictures, upright as a player shows the first of them."""

from types import ModuleType
from typing import Any

import numpy as np

from hpcreader.core.errors import DataError, import_extra
from hpcreader.formats.image.picture import Picture, Pixels, white_of
from hpcreader.formats.image.rgb8 import is_dim, no_white, too_dim


def pyav() -> ModuleType:
    return import_extra("av", package="PyAV", extra="video", needed_by='reader "video"')


class Converter:
    """For the frames of one video."""

    def __init__(self, pixels: Pixels) -> None:
        self._pixels = pixels
        self._reformatter = pyav().video.reformatter.VideoReformatter()
        self._matrix: list[int] = []
        self._watching = pixels is None  # until a frame shows that 8 bits will do
        self._dim: DataError | None = None

    def __call__(self, frame: Any) -> Picture:
        if self._watching:
            self._watch(frame)
        if self._pixels != "stored":
            return Picture(self._upright(self._values(frame, "rgb24"), frame))
        picture = self._as_stored(frame)
        return picture._replace(values=self._upright(picture.values, frame))

    def require_content_kept(self) -> None:
        """Once all frames are through, since any film may begin in the dark."""
        if self._watching and self._dim:
            raise self._dim

    def _watch(self, frame: Any) -> None:
        """Instruments leave bits unused, in grey or RGB. Deep YUV fills its range by its standards."""
        form = frame.format
        self._watching = _bits(form) > 8 and (form.is_rgb or len(form.components) < 3)
        if self._watching:
            values, _, white, *_ = self._as_stored(frame)
            if white is None:
                raise no_white(values.dtype)
            colours = values[..., : 3 if form.is_rgb else 1]
            if is_dim(colours, white):
                self._dim = too_dim(colours, white)
            elif colours.any():
                self._watching = False

    def _as_stored(self, frame: Any) -> Picture:
        form, bits = frame.format, max(_bits(frame.format), 8)
        bands = 3 if form.has_palette or form.is_bayer else len(form.components)
        names = ("gray", "ya8", "rgb24", "rgba") if bits == 8 else ("gray", "ya", "gbrp", "gbrap")
        depth = "" if bits == 8 else "f32le" if bits == 32 else f"{bits}le"
        values = self._values(frame, names[bands - 1] + depth)
        return Picture(values, "bands", white_of(values.dtype, bits))

    def _values(self, frame: Any, format: str) -> np.ndarray:
        try:
            return np.atleast_3d(self._reformatter.reformat(frame, format=format, threads=1).to_ndarray())
        except (pyav().FFmpegError, ValueError) as error:
            colours = f"{frame.format.name}, matrix coefficients {frame.colorspace}"
            raise DataError(f"FFmpeg cannot convert the video's colours ({colours}): re-encode it") from error

    def _upright(self, values: np.ndarray, frame: Any) -> np.ndarray:
        if not self._matrix:
            stated = frame.side_data.get("DISPLAYMATRIX")
            self._matrix = [1, 0, 0, 1] if stated is None else np.frombuffer(stated, np.int32)[[0, 1, 3, 4]].tolist()
        x_from_x, y_from_x, x_from_y, y_from_y = self._matrix
        if abs(y_from_x) > abs(x_from_x):
            return values.swapaxes(0, 1)[:: -1 if y_from_x < 0 else 1, :: -1 if x_from_y < 0 else 1]
        return values[:: -1 if y_from_y < 0 else 1, :: -1 if x_from_x < 0 else 1]


def _bits(form: Any) -> int:
    return 16 if form.is_bayer and "16" in form.name else form.components[0].bits
