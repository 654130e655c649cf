"""Video files, through PyAV.

Frame *n* is the *n*-th that a decode from the beginning yields; timestamps and the header's count are never trusted.
That decode also makes a table of where each frame came from and of its pixels' hash. With it, a later decode starts at
a key frame and leaves out what it can, and the hashes prove that the frames are the same.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import dropwhile, islice
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import xxhash

from hpcreader.core.errors import DamagedSample, import_extra
from hpcreader.formats.video import containers, stacking

_DECODING = {"max_pixels": str(8192 * 8192)}
# Only formats that hold their own frames: a playlist would open other files, or URLs.
_FORMATS = "avi,mov,matroska,mpegts,mpeg,flv,asf,ogg,mxf,nut,ivf,gif,dv,yuv4mpegpipe,h264,hevc,m4v,mpegvideo"
_OPENING = _DECODING | {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
_STRICT = _DECODING | {"err_detect": "crccheck+explode"}
_NO_TRIAL_DECODE = {"codec_whitelist": "none"}
_SEEK_BEYOND = 20  # packets; nearer ones are counted off, which works in every format


class _Key(NamedTuple):
    """A packet at which decoding can begin."""

    packet: int
    time: int
    position: int  # in the file; -1 if a seek cannot find it


class _Frame(NamedTuple):
    """A row of the table."""

    digest: int
    packet: int
    key_packet: int
    key_time: int
    key_position: int


TABLE_WIDTH = len(_Frame._fields)
_BEGINNING = _Key(0, 0, -1)


def decode(data: np.ndarray, stop: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The frames before `stop` as (T, H, W, 3) RGB, and their table."""
    with _open(data) as stream:
        packets = list(_packets(stream))
        containers.check_whole(data, stream, packets)
        keys = {n: _key(n, packet) for n, packet in enumerate(packets) if packet.is_keyframe}
        origins: list[tuple[int, ...]] = []

        def frames() -> Iterator[np.ndarray]:
            to_rgb, key = _converter(), _BEGINNING
            stream.codec_context.options = _STRICT
            for number, packet in enumerate([*packets, None]):
                for frame in _feed(stream, packet, number):
                    if frame.is_corrupt:
                        raise DamagedSample(f"frame {len(origins) + 1} is damaged")
                    key = keys.get(frame.pts, key) if origins else key
                    origins.append((number if frame.pts is None else frame.pts, *key))
                    yield to_rgb(frame)

        most = min(len(packets), stop or len(packets))
        video = stacking.stack(islice(frames(), stop), most)
    return video, np.array([(_digest(f), *origin) for f, origin in zip(video, origins, strict=True)], np.int64)


def decode_some(data: np.ndarray, table: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """These frames, byte for byte as `decode` gave them."""
    rows = [_Frame(*row) for row in table[wanted].tolist()]
    with suppress(DamagedSample):
        found = _shortcut(data, rows)
        clip = stacking.stack((found[row.packet] for row in rows if row.packet in found), len(rows))
        if [_digest(frame) for frame in clip] == [row.digest for row in rows]:
            return clip
    return decode(data, int(wanted.max()) + 1)[0][wanted]


def _shortcut(data: np.ndarray, rows: list[_Frame]) -> dict[int, np.ndarray]:
    """Packet number to pixels, from the fewest packets that should give these frames."""
    needed, found, to_rgb = {row.packet for row in rows}, {}, _converter()
    with _open(data, _NO_TRIAL_DECODE) as stream:
        decoder, runs = stream.codec_context, _runs(rows)
        decoder.options = _DECODING
        decoder.open()  # AV1's keeps the `skip_frame` that it was opened with
        packets, at = _packets_from(stream, runs[0][0]), runs[0][0].packet
        for key, last in runs:
            run = islice(packets, key.packet - at, last + 1 - at)
            for number, packet in enumerate([*run, None], key.packet):
                decoder.skip_frame = "DEFAULT" if packet is None or number in needed else "NONREF"
                found.update({f.pts: to_rgb(f) for f in _feed(stream, packet, number) if f.pts in needed})
            decoder.flush_buffers()
            at = last + 1
    return found


def _runs(rows: list[_Frame]) -> list[tuple[_Key, int]]:
    """The stretches of packets that the frames depend on: each one's key and its last packet."""
    runs: list[tuple[_Key, int]] = []
    for row in sorted(rows, key=lambda row: row.key_packet):
        if runs and row.key_packet <= runs[-1][1] + 1:
            runs[-1] = (runs[-1][0], max(runs[-1][1], row.packet))
        else:
            runs.append((_Key(row.key_packet, row.key_time, row.key_position), max(row.key_packet, row.packet)))
    return runs


def _packets(stream: Any) -> Iterator[Any]:
    for packet in stream.container.demux(stream):
        if packet.size:
            yield packet
        elif packet.dts is None and packet.pos is None:
            return  # PyAV's end mark; going past it fails if a stream began in the middle of the file


def _packets_from(stream: Any, key: _Key) -> Iterator[Any]:
    packets = _packets(stream)
    if key.position < 0:
        return islice(packets, key.packet, None)
    stream.container.seek(key.time, stream=stream)
    return dropwhile(lambda packet: packet.pos != key.position, packets)


def _key(number: int, packet: Any) -> _Key:
    indexed = containers.kind(packet.stream) in ("avi", "mov", "matroska")
    if number > _SEEK_BEYOND and indexed and packet.dts is not None and packet.pos is not None:
        return _Key(number, packet.dts, packet.pos)
    return _Key(number, 0, -1)


def _feed(stream: Any, packet: Any, number: int) -> list[Any]:
    """Decode a packet, or drain the decoder with None. A frame's `pts` comes out as its packet's number."""
    if packet is not None:
        packet.pts = number
    return stream.codec_context.decode(packet)


def _converter() -> Callable[[Any], np.ndarray]:
    """A function from frames to RGB, turned upright as a player shows the first of them."""
    av = _av()
    reformatter = av.video.reformatter.VideoReformatter()
    matrix: list[int] = []

    def to_rgb(frame: Any) -> np.ndarray:
        if not matrix:
            stated = frame.side_data.get("DISPLAYMATRIX")
            matrix.extend((1, 0, 0, 1) if stated is None else np.frombuffer(stated, np.int32)[[0, 1, 3, 4]].tolist())
        x_from_x, y_from_x, x_from_y, y_from_y = matrix
        try:
            pixels = reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()
        except av.FFmpegError as error:
            colours = f"{frame.format.name}, matrix coefficients {frame.colorspace}"
            raise DamagedSample(f"FFmpeg cannot convert the video's colours ({colours}): re-encode it") from error
        if abs(y_from_x) > abs(x_from_x):
            return pixels.swapaxes(0, 1)[:: -1 if y_from_x < 0 else 1, :: -1 if x_from_y < 0 else 1]
        return pixels[:: -1 if y_from_y < 0 else 1, :: -1 if x_from_x < 0 else 1]

    return to_rgb


def _digest(frame: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(frame.data) >> 1


@contextmanager
def _open(data: np.ndarray, options: dict[str, str] | None = None) -> Iterator[Any]:
    """The first video stream. FFmpeg's complaints inside the block become `DamagedSample`."""
    av = _av()
    if not len(data):
        raise DamagedSample("the file is empty")
    fault = "not a video in a known format, or its header is damaged or missing"
    try:
        with av.open(_Memory(data), "r", options=_OPENING | (options or {}), metadata_errors="replace") as container:
            cover = av.stream.Disposition.attached_pic
            stream = next((s for s in container.streams.video if not s.disposition & cover), None)
            if stream is None or stream.codec_context is None:
                raise DamagedSample("the file has no video stream that PyAV can decode")
            stream.codec_context.thread_count = 1
            fault = "the video is damaged"
            yield stream
    except av.FFmpegError as error:
        raise DamagedSample(f"{fault} ({error.strerror})") from error


def _av() -> ModuleType:
    return import_extra("av", package="PyAV", extra="video", needed_by='reader "video"')


class _Memory:
    """A read-only file over an array, which `io.BytesIO` would copy whole for every clip."""

    def __init__(self, data: np.ndarray) -> None:
        self._data = data.data
        self._at = 0

    def read(self, size: int) -> bytes:
        chunk = bytes(self._data[self._at : self._at + size])
        self._at += len(chunk)
        return chunk

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(offset + (0, self._at, len(self._data))[whence], 0)
        return self._at

    def tell(self) -> int:
        return self._at
