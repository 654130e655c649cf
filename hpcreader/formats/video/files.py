"""Video files, through PyAV.

Frame *n* is the *n*-th that a decode from the beginning yields; timestamps and the header's count are never trusted.
That decode also makes a table of where each frame came from and of its pixels' hash. With it, a later decode starts at
a key frame and leaves out what it can, and the hashes prove that the frames are the same.
"""

import errno
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import dropwhile, islice
from typing import Any, NamedTuple

import numpy as np
import xxhash

from hpcreader.core.buffers import decoding_memory
from hpcreader.core.errors import DamagedSample, DataError
from hpcreader.formats.image.picture import Picture, Pixels
from hpcreader.formats.signatures import VIDEO, format_of
from hpcreader.formats.video import containers, stacking
from hpcreader.formats.video.conversion import Converter, pyav

_MAX_PIXELS = 8192 * 8192
_DECODING = {"max_pixels": str(_MAX_PIXELS)}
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


class _RoughStart(Exception):
    """The decoder stumbled where it does in a video that was cut without re-encoding."""


TABLE_WIDTH = len(_Frame._fields)
_BEGINNING = _Key(0, 0, -1)


def decode(data: np.ndarray, pixels: Pixels, stop: int | None = None) -> tuple[Picture, np.ndarray]:
    """The frames before `stop`, stacked, and their table."""
    try:
        return _decode(data, pixels, stop, was_cut=False)
    except _RoughStart:
        return _decode(data, pixels, stop, was_cut=True)


def _decode(data: np.ndarray, pixels: Pixels, stop: int | None, *, was_cut: bool) -> tuple[Picture, np.ndarray]:
    """A video that was cut from a longer one is taken from its first key frame.

    In H.264 even later frames may name ones that were cut away, without using them. A strict decoder stops at that,
    while a lenient one still marks each frame that it has to patch up.
    """
    with _open(data) as stream:
        packets = list(_packets(stream))
        containers.check_whole(data, stream, packets)
        keys = {n: _key(n, packet) for n, packet in enumerate(packets) if packet.is_keyframe}
        first_key, second_key, *_ = *keys, len(packets), len(packets)
        is_h264, convert = stream.codec_context.name == "h264", Converter(pixels)
        origins: list[tuple[int, ...]] = []

        def frames() -> Iterator[Picture]:
            key, start = _BEGINNING, first_key if was_cut else 0
            stream.codec_context.options = _DECODING if was_cut and is_h264 else _STRICT
            for number, packet in enumerate([*packets[start:], None], start):
                try:
                    decoded = _feed(stream, packet, number)
                except pyav().FFmpegError:
                    if keys and not was_cut and number < (second_key if is_h264 else first_key):
                        raise _RoughStart from None
                    raise
                for frame in decoded:
                    if frame.is_corrupt:
                        raise DamagedSample(f"frame {len(origins) + 1} is damaged")
                    key = keys.get(frame.pts, key) if origins or was_cut else key
                    origins.append((number if frame.pts is None else frame.pts, *key))
                    yield convert(frame)

        most = min(len(packets), stop or len(packets))
        video = stacking.stack(islice(frames(), stop), most)
    if stop is None:
        convert.require_content_kept()
    return video, np.array([(_digest(f), *origin) for f, origin in zip(video.values, origins, strict=True)], np.int64)


def decode_some(data: np.ndarray, table: np.ndarray, wanted: np.ndarray, pixels: Pixels) -> np.ndarray:
    """These frames, byte for byte as `decode` gave them."""
    rows = [_Frame(*row) for row in table[wanted].tolist()]
    with suppress(DataError):
        found, convert = _shortcut(data, rows), Converter(pixels or "rgb8")
        frames = (convert(found[row.packet]) for row in rows if row.packet in found)
        clip = stacking.stack(frames, len(rows), decoding_memory.empty).values
        if [_digest(frame) for frame in clip] == [row.digest for row in rows]:
            return clip
    return decode(data, pixels, int(wanted.max()) + 1)[0].values[wanted]


def _shortcut(data: np.ndarray, rows: list[_Frame]) -> dict[int, Any]:
    """Packet number to frame, from the fewest packets that should give these frames."""
    needed, found = {row.packet for row in rows}, {}
    with _open(data, _NO_TRIAL_DECODE) as stream:
        decoder, runs = stream.codec_context, _runs(rows)
        decoder.options = _DECODING
        decoder.open()  # AV1's keeps the `skip_frame` that it was opened with
        packets, at = _packets_from(stream, runs[0][0]), runs[0][0].packet
        for key, last in runs:
            run = islice(packets, key.packet - at, last + 1 - at)
            for number, packet in enumerate([*run, None], key.packet):
                decoder.skip_frame = "DEFAULT" if packet is None or number in needed else "NONREF"
                found.update({f.pts: f for f in _feed(stream, packet, number) if f.pts in needed})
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
    indexed = containers.kind(packet.stream.container) in ("avi", "mov", "matroska")
    if number > _SEEK_BEYOND and indexed and packet.dts is not None and packet.pos is not None:
        return _Key(number, packet.dts, packet.pos)
    return _Key(number, 0, -1)


def _feed(stream: Any, packet: Any, number: int) -> list[Any]:
    """Decode a packet, or drain the decoder with None. A frame's `pts` comes out as its packet's number."""
    if packet is not None:
        packet.pts = number
    return stream.codec_context.decode(packet)


def _digest(frame: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(frame.data) >> 1


@contextmanager
def _open(data: np.ndarray, options: dict[str, str] | None = None) -> Iterator[Any]:
    """The first video stream. FFmpeg's complaints inside the block become our errors."""
    av = pyav()
    if not len(data):
        raise DamagedSample("the file is empty")
    try:
        container = av.open(_Memory(data), "r", options=_OPENING | (options or {}))
    except av.FFmpegError as error:
        if (name := format_of(data)) not in (None, VIDEO, "GIF"):
            raise _unsupported(f"it is {name}") from error
        raise _fault("not a video in a known format, or its header is damaged or missing", error) from error
    with container:
        try:
            yield _video_stream(container, data)
        except av.FFmpegError as error:
            raise _fault("the video is damaged", error) from error


def _video_stream(container: Any, data: np.ndarray) -> Any:
    cover = pyav().stream.Disposition.attached_pic
    stream = next((s for s in container.streams.video if not s.disposition & cover), None)
    decoder = stream and stream.codec_context
    if decoder and decoder.width * decoder.height <= _MAX_PIXELS:
        decoder.thread_count = 1
        return stream
    containers.check_chain(data, container)
    if not container.streams:
        raise DamagedSample("the video is damaged or cut short: it has no streams")
    if decoder:
        raise DataError(f"its frames are {decoder.width}x{decoder.height}, which is more than {_MAX_PIXELS:,} pixels")
    raise _unsupported("FFmpeg has no decoder for its codec" if stream else "it has no video stream")


def _fault(what: str, error: Any) -> DataError:
    errors = pyav().error
    lacking = errors.PatchWelcomeError, errors.DecoderNotFoundError, errors.ExperimentalError
    if isinstance(error, lacking) or error.errno in (errno.ENOSYS, errno.ENOTSUP):
        return _unsupported(error.strerror)
    return DamagedSample(f"{what} ({error.strerror})")


def _unsupported(why: str) -> DataError:
    return DataError(f"the file is not supported as a video ({why}): list one in a usual format, such as H.264 in MP4")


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
