"""Clips of video files and of folders of frames."""

from functools import cached_property

import numpy as np

from hpcreader.core.errors import DamagedSample
from hpcreader.core.fields import Field, Fields, Sample
from hpcreader.formats.base import MediaSource
from hpcreader.formats.image.decoding import read_file
from hpcreader.formats.image.picture import Picture
from hpcreader.formats.image.stored import PixelType, pixel_type, values_of
from hpcreader.formats.video import files, folders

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

    def cut(self, decoded: Sample, entry: int, draw: float | None) -> Sample:
        video = decoded["data"]
        wanted = self._clip(video.shape[1], entry, draw)
        if np.all(np.diff(wanted) == self.reader.frame_stride):
            return {"data": video[:, wanted[0] : wanted[-1] + 1 : self.reader.frame_stride]}
        return _channels_first(np.moveaxis(video, 0, -1)[wanted])

    def extract(self, encoded: Sample, entry: int, draw: float | None) -> Sample:
        data, ends, table, pixels = encoded["data"], encoded["ends"], encoded.get("frames"), self.reader.pixels
        if len(ends):
            clip = folders.decode(data, ends, self._clip(len(ends), entry, draw), pixels)
            return _channels_first(values_of(clip, self._type))
        if table is not None:
            return _channels_first(files.decode_some(data, table, self._clip(len(table), entry, draw), pixels))
        start = self._start(entry)
        frames = values_of(files.decode(data, pixels, None if start is None else start + self._span)[0], self._type)
        return _channels_first(frames[self._clip(len(frames), entry, draw)])

    def _clip(self, length: int, entry: int, draw: float | None) -> np.ndarray:
        """The entry's frames, counted from 0, in a video of this length."""
        start, reader = self._start(entry), self.reader
        if start is None:
            spare = max(length - self._span, 0)
            start = spare // 2 if draw is None else min(int(draw * (spare + 1)), spare)
        if not 0 <= start < length:
            raise DamagedSample(f"the clip starts at frame {start + 1}, but the video has frames 1 to {length}")
        if start + self._span > length and reader.short_clip == "error":
            raise DamagedSample(
                f"the clip needs frames {start + 1} to {start + self._span} (new_length {reader.new_length}, "
                f"frame_stride {reader.frame_stride}), but the video has {length}: "
                '"short_clip: loop" goes on from its first frame'
            )
        return (start + np.arange(reader.new_length) * reader.frame_stride) % length

    def _start(self, entry: int) -> int | None:
        starts = self.listing.first_frames
        return None if starts is None or starts[entry] < 0 else int(starts[entry]) - 1

    @property
    def _span(self) -> int:
        return (self.reader.new_length - 1) * self.reader.frame_stride + 1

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
