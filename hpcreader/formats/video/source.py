"""Clips of video files and of folders of frames."""

from functools import cached_property

import numpy as np

from hpcreader.core.columns import Views
from hpcreader.core.fields import Field, Fields, Sample
from hpcreader.formats.base import MediaSource
from hpcreader.formats.image.decoding import read_file
from hpcreader.formats.image.picture import Picture
from hpcreader.formats.image.stored import PixelType, pixel_type, values_of
from hpcreader.formats.video import files, folders
from hpcreader.formats.video.clips import Clips

_NONE = np.empty(0, np.int64)


class VideoSource(MediaSource):
    """A clip is the same slice of a full sequential decode, from whichever form the video is held in.

    The encoded form is `data`, the bytes; `ends`, where each frame of a folder ends in them; and, once `decode` has
    run, `frames`, the table of a file's frames. Whichever does not apply is empty.
    """

    encoded_fields: Fields = {  # noqa: RUF012
        "data": Field(np.dtype(np.uint8), (None,)),
        "ends": Field(np.dtype(np.int64), (None,)),
        "frames": Field(np.dtype(np.int64), (None, files.TABLE_WIDTH)),
    }

    @cached_property
    def fields(self) -> Fields:  # type: ignore[override]
        return {"data": Field(self._type.dtype, (self._type.bands, self.reader.new_length, None, None), "clip")}

    def load(self, entry: int) -> Sample:
        path = self.listing.path(entry)
        try:
            return {"data": read_file(path), "ends": _NONE}
        except IsADirectoryError:
            data, ends = folders.read(path, from_first=self._lists_starts)
            return {"data": data, "ends": ends}

    def decode(self, encoded: Sample) -> Sample:
        data, ends, pixels = encoded["data"], encoded["ends"], self.reader.pixels
        if len(ends):
            video, table = folders.decode(data, ends, np.arange(len(ends)), pixels), _NONE
        else:
            video, table = files.decode(data, pixels)
        encoded["frames"] = table.reshape(-1, files.TABLE_WIDTH)
        return _channels_first(values_of(video, self._type))

    def cut(self, records: dict[str, Views], ids: np.ndarray, draws: np.ndarray | None) -> dict[str, Views]:
        return {"data": self._clips.cut(records["data"], ids, draws)}

    def extract(self, encoded: Sample, entry: int, draw: float | None, rows: int | None = None) -> Sample:
        data, ends, table, pixels = encoded["data"], encoded["ends"], encoded.get("frames"), self.reader.pixels
        if len(ends):
            clip = folders.decode(data, ends, self._clip(len(ends), entry, draw), pixels)
            return _channels_first(values_of(clip, self._type))
        if table is not None:
            return _channels_first(files.decode_some(data, table, self._clip(len(table), entry, draw), pixels))
        start = self._clips.listed_starts(np.array([entry])).item()
        frames = values_of(files.decode(data, pixels, None if start < -1 else start + self._clips.span)[0], self._type)
        return _channels_first(frames[self._clip(len(frames), entry, draw)])

    def _clip(self, length: int, entry: int, draw: float | None) -> np.ndarray:
        """The entry's frames, counted from 0, in a video of this length."""
        return self._clips.frames(np.array([entry]), length, None if draw is None else np.array([draw]))[0]

    @cached_property
    def _clips(self) -> Clips:
        reader = self.reader
        return Clips(reader.new_length, reader.frame_stride, reader.short_clip == "loop", self.listing.first_frames)

    @cached_property
    def _type(self) -> PixelType:
        def first_frame(entry: int) -> Picture:
            data, ends = self.load(entry).values()
            return (
                folders.decode(data, ends, np.arange(1), "stored") if len(ends) else files.decode(data, "stored", 1)[0]
            )

        return pixel_type(self, first_frame)

    @cached_property
    def _lists_starts(self) -> bool:
        starts = self.listing.first_frames
        return starts is not None and bool(np.any(starts >= 0))


def _channels_first(frames: np.ndarray) -> Sample:
    return {"data": np.moveaxis(frames, -1, 0)}
