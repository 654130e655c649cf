"""Clips of video files and of folders of frames."""

from functools import cached_property

import numpy as np

from hpcreader.config.model import Reader
from hpcreader.core.columns import Views
from hpcreader.core.fields import Field, Sample
from hpcreader.core.listing import Listing
from hpcreader.formats import video_file, video_folder
from hpcreader.formats.base import MediaSource
from hpcreader.formats.clips import Clips
from hpcreader.formats.image import read_file

_NONE = np.empty(0, np.int64)


class VideoSource(MediaSource):
    """A clip is the same slice of a full sequential decode, from whichever form the video is held in.

    The encoded form is `data`, the bytes; `ends`, where each frame of a folder ends in them; and, once `decode` has
    run, `frames`, the table of a file's frames. Whichever does not apply is empty.
    """

    def __init__(self, reader: Reader, listing: Listing) -> None:
        super().__init__(reader, listing)
        self.fields = {"data": Field(np.dtype(np.uint8), (3, reader.new_length, None, None), "clip")}
        self._clips = Clips(reader.new_length, reader.frame_stride, reader.short_clip == "loop", listing.first_frames)
        self.encoded_fields = {
            "data": Field(np.dtype(np.uint8), (None,)),
            "ends": Field(np.dtype(np.int64), (None,)),
            "frames": Field(np.dtype(np.int64), (None, None)),
        }

    def load(self, entry: int) -> Sample:
        path = self.listing.path(entry)
        try:
            return {"data": read_file(path), "ends": _NONE}
        except IsADirectoryError:
            data, ends = video_folder.read(path, from_first=self._lists_starts)
            return {"data": data, "ends": ends}

    def decode(self, encoded: Sample) -> Sample:
        data, ends = encoded["data"], encoded["ends"]
        if len(ends):
            frames, table = video_folder.decode(data, ends, np.arange(len(ends))), _NONE
        else:
            frames, table = video_file.decode(data)
        encoded["frames"] = table.reshape(-1, video_file.TABLE_WIDTH)
        return _channels_first(frames)

    def cut(self, records: dict[str, Views], ids: np.ndarray, draws: np.ndarray | None) -> dict[str, Views]:
        return {"data": self._clips.cut(records["data"], ids, draws)}

    def extract(self, encoded: Sample, entry: int, draw: float | None, rows: int | None = None) -> Sample:
        data, ends, table = encoded["data"], encoded["ends"], encoded.get("frames")
        if len(ends):
            return _channels_first(video_folder.decode(data, ends, self._clip(len(ends), entry, draw)))
        if table is not None:
            return _channels_first(video_file.decode_some(data, table, self._clip(len(table), entry, draw)))
        start = self._clips.listed_starts(np.array([entry])).item()
        frames, _ = video_file.decode(data, None if start < -1 else start + self._clips.span)
        return _channels_first(frames[self._clip(len(frames), entry, draw)])

    def _clip(self, length: int, entry: int, draw: float | None) -> np.ndarray:
        """The entry's frames, counted from 0, in a video of this length."""
        return self._clips.frames(np.array([entry]), length, None if draw is None else np.array([draw]))[0]

    @cached_property
    def _lists_starts(self) -> bool:
        starts = self.listing.first_frames
        return starts is not None and bool(np.any(starts >= 0))


def _channels_first(frames: np.ndarray) -> Sample:
    return {"data": np.moveaxis(frames, -1, 0)}
