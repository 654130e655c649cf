"""Which frames of its video each clip has."""

from dataclasses import dataclass

import numpy as np

from hpcreader.core.buffers import BufferPool
from hpcreader.core.columns import Views
from hpcreader.core.errors import DamagedClip
from hpcreader.core.fields import Field
from hpcreader.kernels.buffer import made
from hpcreader.kernels.plan import ColumnPlan


@dataclass(frozen=True)
class Clips:
    length: int
    stride: int
    loops: bool  # a clip that runs past its video's end goes on from the first frame
    first_frames: np.ndarray | None  # as the list gives them: from 1, and -1 for none

    @property
    def span(self) -> int:
        return (self.length - 1) * self.stride + 1

    def listed_starts(self, ids: np.ndarray) -> np.ndarray:
        """From 0. Below -1 where the list gives none."""
        return np.full(len(ids), -2) if self.first_frames is None else self.first_frames[ids] - 1

    def frames(self, ids: np.ndarray, lengths: np.ndarray | int, draws: np.ndarray | None) -> np.ndarray:
        """A row of frames for each clip, in videos of these lengths. With no draws, unplaced clips are the middle."""
        lengths, listed = np.broadcast_to(lengths, len(ids)), self.listed_starts(ids)
        spare = np.maximum(lengths - self.span, 0)
        drawn = spare // 2 if draws is None else np.minimum((draws * (spare + 1)).astype(np.int64), spare)
        starts = np.where(listed < -1, drawn, listed)
        unsound = (starts < 0) | (starts + (1 if self.loops else self.span) > lengths)
        if unsound.any():
            index = int(unsound.argmax())
            raise DamagedClip(self._fault(starts.item(index), lengths.item(index)), index)
        return (starts[:, None] + np.arange(self.length) * self.stride) % lengths[:, None]

    def cut(self, videos: Views, ids: np.ndarray, draws: np.ndarray | None) -> Views:
        """Views of the clips in (C, T, H, W) videos. One that loops is no view of its video, so it is copied."""
        frames = self.frames(ids, videos.shapes[1], draws)
        shapes, strides = (np.array(np.broadcast_to(each, (4, len(ids)))) for each in (videos.shapes, videos.steps()))
        clips = Views(videos.dtype, videos.addresses + frames[:, 0] * strides[1], shapes, strides, videos.memory)
        looping = np.flatnonzero(frames[:, 0] + self.span > shapes[1])
        each, steps = clips.take(looping.repeat(self.length)), frames[looping] * strides[1, looping, None]
        shapes[1], strides[1] = self.length, strides[1] * self.stride
        if len(looping):
            each.addresses, each.shapes[1] = (videos.addresses[looping, None] + steps).ravel(), 1
            copies = Views.of(made(ColumnPlan(each), Field(videos.dtype, (None,) * 4), BufferPool()))
            firsts = copies.take(slice(None, None, self.length))
            clips.addresses[looping], strides[:, looping] = firsts.addresses, firsts.steps()
            strides[1, looping], clips.memory = firsts.sizes(), (videos.memory, copies.memory)
        return clips

    def _fault(self, start: int, length: int) -> str:
        if not 0 <= start < length:
            return f"the clip starts at frame {start + 1}, but the video has frames 1 to {length}"
        return (
            f"the clip needs frames {start + 1} to {start + self.span} (new_length {self.length}, "
            f'frame_stride {self.stride}), but the video has {length}: "short_clip: loop" goes on from its first frame'
        )
