import io
import itertools
import os
import struct
import sys
from contextlib import contextmanager
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_tools import on_cpu
from media_tools import assert_declared
from PIL import Image

import hpcreader
from hpcreader.config.model import Reader
from hpcreader.core.columns import Views
from hpcreader.core.errors import ConfigError, DamagedSample, DataError
from hpcreader.core.listing import Listing
from hpcreader.core.strings import Strings
from hpcreader.formats.video import VideoSource, files, stacking
from hpcreader.kernels.plan import ColumnPlan

B_FRAMES = {"g": "12", "bf": "3"}
X264 = {"x264-params": "keyint=12:bframes=3:b-adapt=0:scenecut=0"}
KINDS = {
    "avi": ("avi", "mpeg4", {"g": "12"}),
    "avi, B-frames": ("avi", "mpeg4", B_FRAMES),
    "avi, h264": ("avi", "libx264", X264),
    "avi, mjpeg": ("avi", "mjpeg", {"strict": "-1"}),
    "mp4": ("mp4", "libx264", X264),
    "mp4, open GOP": ("mp4", "libx264", {"x264-params": X264["x264-params"] + ":open-gop=1"}),
    "mp4, hevc": ("mp4", "libx265", {"x265-params": "keyint=12:log-level=none:pools=none"}),
    "mkv": ("matroska", "libx264", X264),
    "webm": ("webm", "libvpx-vp9", {"g": "12", "cpu-used": "8"}),
    "ts": ("mpegts", "libx264", X264),
    "flv": ("flv", "libx264", X264),
    "mpg": ("mpeg", "mpeg2video", B_FRAMES),
    "raw h264": ("h264", "libx264", X264),
}


def painted(number, height=32, width=64):
    """A frame whose top half spells its number in binary, over a texture that moves."""
    texture = np.random.default_rng(0).integers(0, 256, (height // 4 + 1, width // 4 + 1, 3), np.uint8)
    frame = np.roll(texture.repeat(4, 0).repeat(4, 1)[:height, :width], number, axis=1)
    frame[:16, :64] = 255 * ((number >> np.arange(8)) & 1).repeat(8)[:, None]
    return frame


def numbers(clip):
    return ((clip[0, :, 8, 4:64:8] > 127) @ (1 << np.arange(8))).tolist()


@cache
def encode(kind="mp4", length=40, *, variable=False, size=(32, 64), turn=None, skipped=0):
    container, codec, options = KINDS[kind]
    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        stream = output.add_stream(codec, rate=25, options=options, height=size[0], width=size[1], thread_count=1)
        if turn:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        steps = np.random.default_rng(1).choice([1, 1, 2, 9] if variable else [1], length)
        for number, time in enumerate((np.cumsum(steps) - 1 - skipped).tolist()):
            frame = av.VideoFrame.from_ndarray(painted(number, *size))
            frame.pts, frame.time_base = time, Fraction(1, 25)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file.getvalue()


def sequential(content):
    with av.open(io.BytesIO(content)) as container:
        return np.stack([f.to_ndarray(format="rgb24") for f in container.decode(video=0)]).transpose(3, 0, 1, 2)


def source(path, starts=(-1,), **config):
    count = len(starts)
    listing = Listing(
        "list.txt",
        str(path.parent),
        Strings.of([path.name] * count),
        np.arange(1, count + 1, dtype=np.uint32),
        first_frames=np.array(starts, np.int64),
        first_use=np.zeros(count, np.int64),
    )
    return VideoSource(Reader(name="video", **config), listing)


def saved(folder, content):
    path = folder / "a video"
    path.write_bytes(content)
    return path


def whole(path):
    videos = source(path)
    return videos.decode(videos.load(0))["data"]


def cut(videos, decoded, entry, draw):
    """Among other clips, as a fetch would have it."""
    ids, draws = np.array([0, entry, 0]), None if draw is None else np.full(3, draw)
    ids = ids[1:2] if entry == 0 else ids
    views = videos.cut(
        {"data": Views.of_arrays([decoded["data"]] * len(ids))}, ids, None if draw is None else draws[: len(ids)]
    )
    return on_cpu(ColumnPlan(views["data"]))[len(ids) // 2]


def clips(videos, draw=None):
    """Each entry's clip, once the three ways to it have agreed."""
    bare, hinted = videos.load(0), videos.load(0)
    decoded = videos.decode(hinted)
    assert_declared(hinted, videos.encoded_fields)
    for entry in range(len(videos.listing)):
        clip = cut(videos, decoded, entry, draw)
        np.testing.assert_array_equal(videos.extract(hinted, entry, draw)["data"], clip)
        np.testing.assert_array_equal(videos.extract(bare, entry, draw)["data"], clip)
        assert_declared({"data": clip}, videos.fields)
        yield clip


def frame_folder(folder, names):
    folder = folder / "frames"
    folder.mkdir()
    for number, name in enumerate(names):
        Image.fromarray(painted(number)).save(folder / name)
    return folder


def written(container, codec, frames, format="rgb24", coded="yuv420p"):
    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        height, width = frames[0].shape[:2]
        stream = output.add_stream(codec, rate=25, height=height, width=width, pix_fmt=coded, thread_count=1)
        for frame in frames:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format)))
        output.mux(stream.encode())
    return file.getvalue()


def cut_without_encoding(content, container, early):
    """From this many packets before the second key frame."""
    file = io.BytesIO()
    with av.open(io.BytesIO(content)) as uncut, av.open(file, "w", format=container) as output:
        stream = output.add_stream_from_template(uncut.streams.video[0])
        packets = [packet for packet in uncut.demux(video=0) if packet.size]
        for packet in packets[[n for n, packet in enumerate(packets) if packet.is_keyframe][1] - early :]:
            packet.stream = stream
            output.mux(packet)
    return file.getvalue()


@contextmanager
def unsupported(message):
    with pytest.raises(DataError, match=message) as caught:
        yield
    assert caught.type is DataError


@pytest.fixture
def packets_decoded(monkeypatch):
    fed, feed = [], files._feed
    monkeypatch.setattr(files, "_feed", lambda s, packet, n: fed.append(n) or feed(s, packet, n))
    return fed


@pytest.mark.parametrize("variable", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_every_clip_is_a_slice_of_the_sequential_decode(tmp_path, kind, variable):
    content = encode(kind, variable=variable)
    expected = sequential(content)
    for start, clip in enumerate(clips(source(saved(tmp_path, content), range(1, 37), new_length=5))):
        np.testing.assert_array_equal(clip, expected[:, start : start + 5])
        assert numbers(clip) == list(range(start, start + 5))


@pytest.mark.parametrize("kind", KINDS)
def test_a_late_clip_decodes_only_from_its_key_frames(tmp_path, kind, packets_decoded):
    videos = source(saved(tmp_path, encode(kind, 200)), range(101, 150), new_length=2, frame_stride=50)
    encoded = videos.load(0)
    videos.decode(encoded)
    for entry in range(49):
        packets_decoded.clear()
        assert numbers(videos.extract(encoded, entry, None)["data"]) == [100 + entry, 150 + entry]
        assert len(packets_decoded) <= 2 * 18


def test_so_does_a_clip_of_av1(packets_decoded):
    """48 painted frames, a key every 12. It is a file because SVT-AV1 gives root's process real-time priority."""
    videos = source(Path(__file__).with_name("av1.mp4"), range(25, 47), new_length=2)
    encoded = videos.load(0)
    videos.decode(encoded)
    for entry in range(22):
        packets_decoded.clear()
        assert numbers(videos.extract(encoded, entry, None)["data"]) == [24 + entry, 25 + entry]
        assert len(packets_decoded) <= 18


def test_a_shortcut_that_gives_other_frames_is_not_believed(tmp_path):
    videos = source(saved(tmp_path, encode("avi")), [14], new_length=4)
    encoded = videos.load(0)
    videos.decode(encoded)
    encoded["frames"][:, 1] += 1
    assert numbers(videos.extract(encoded, 0, None)["data"]) == [13, 14, 15, 16]


def test_frames_that_an_edit_list_hides_are_not_counted(tmp_path):
    videos = source(saved(tmp_path, encode(skipped=5)), [1, 20], new_length=2)
    assert [numbers(clip) for clip in clips(videos)] == [[5, 6], [24, 25]]


def test_a_real_video_equals_pyav(outside):
    path = outside / "video-caffe/UCF-101_Rowing_g16_c03.avi"
    expected = sequential(path.read_bytes())
    starts = [*range(1, 120, 16), 120]
    for start, clip in zip(starts, clips(source(path, starts)), strict=True):
        np.testing.assert_array_equal(clip, expected[:, start - 1 : start + 15])


@given(
    length=st.integers(1, 14),
    stride=st.integers(1, 20),
    start=st.just(-1) | st.integers(1, 40),
    draw=st.none() | st.floats(0, 1, exclude_max=True),
)
def test_any_length_stride_and_start(tmp_path_factory, length, stride, start, draw):
    path = saved(tmp_path_factory.getbasetemp(), encode("mp4, open GOP"))
    (clip,) = clips(source(path, [start], new_length=length, frame_stride=stride, short_clip="loop"), draw)
    first = numbers(clip)[0]
    assert numbers(clip) == [(first + i * stride) % 40 for i in range(length)]
    assert first == start - 1 if start > 0 else first == 0 or first + (length - 1) * stride < 40


def test_a_clip_with_no_start_is_the_middle_one_or_uniform(tmp_path):
    videos = source(saved(tmp_path, encode()), new_length=16, frame_stride=2)
    decoded = videos.decode(videos.load(0))
    firsts = [numbers(cut(videos, decoded, 0, draw))[0] for draw in [None, *np.arange(0.025, 1, 0.05)]]
    assert firsts == [4, *np.arange(10).repeat(2)]
    views = videos.cut({"data": Views.of_arrays([decoded["data"]])}, np.array([0]), np.array([0.5]))["data"]
    assert views.addresses.item() == decoded["data"][:, 5].ctypes.data


@pytest.mark.parametrize("start", [-1, 1])
@pytest.mark.parametrize("length", [1, 15, 16, 17])
def test_short_videos(tmp_path, length, start):
    path = saved(tmp_path, encode(length=length))
    (clip,) = clips(source(path, [start], short_clip="loop"))
    assert numbers(clip) == [i % length for i in range(16)]
    if length < 16:
        videos = source(path, [start])
        for way in (clips(videos).__next__, lambda: videos.extract(videos.load(0), 0, None)):
            with pytest.raises(DamagedSample, match=f"needs frames 1 to 16 .* has {length}: .*loop"):
                way()


def test_a_start_past_the_end_does_not_loop(tmp_path):
    with pytest.raises(DamagedSample, match="starts at frame 41, but the video has frames 1 to 40"):
        next(clips(source(saved(tmp_path, encode()), [41], short_clip="loop")))


def test_a_header_that_overstates_the_length(tmp_path):
    content = bytearray(encode("avi", 15))
    struct.pack_into("<I", content, content.index(b"avih") + 24, 500)
    struct.pack_into("<I", content, content.index(b"strh") + 40, 500)
    assert av.open(io.BytesIO(content)).streams.video[0].frames == 500
    path = saved(tmp_path, content)
    assert numbers(next(clips(source(path, new_length=5)))) == [5, 6, 7, 8, 9]
    with pytest.raises(DamagedSample, match="the video has 15"):
        next(clips(source(path)))


def test_rows_that_ffmpeg_pads(tmp_path):
    content = encode("webm", 5, size=(35, 71))
    np.testing.assert_array_equal(next(clips(source(saved(tmp_path, content), new_length=5))), sequential(content))


@pytest.mark.parametrize(("degrees", "mirrored"), [*itertools.product([0, 90, 180, 270], [False, True])])
def test_a_phone_video_is_turned_upright(tmp_path, degrees, mirrored):
    content = encode(length=3, turn=(degrees, mirrored))
    expected = np.rot90(sequential(content), degrees // 90, axes=(2, 3))
    (clip,) = clips(source(saved(tmp_path, content), new_length=3))
    np.testing.assert_array_equal(clip, expected[..., ::-1] if mirrored else expected)


@pytest.mark.parametrize("kind", ["avi", "avi, B-frames", "mp4", "mkv", "webm"])
def test_a_file_cut_anywhere_is_damaged(tmp_path, kind):
    content = encode(kind)
    between_frames = [packet.pos for packet in av.open(io.BytesIO(content)).demux(video=0) if packet.size]
    for size in {*range(0, len(content) - 100, 211), *between_frames, *(at - 8 for at in between_frames)}:
        with pytest.raises(DamagedSample):
            whole(saved(tmp_path, content[:size]))


@pytest.mark.parametrize("kind", ["avi", "avi, B-frames", "avi, mjpeg", "mp4", "mp4, hevc", "mkv", "webm", "ts", "flv"])
def test_a_hole_in_the_file_never_drops_frames(tmp_path, kind):
    content = encode(kind)
    places = [packet.pos for packet in av.open(io.BytesIO(content)).demux(video=0) if packet.size]
    for first, last in zip(places[1:], places[3:], strict=False):
        with pytest.raises(DamagedSample):
            whole(saved(tmp_path, content[: first - 8] + bytes(last - first) + content[last - 8 :]))


@pytest.mark.parametrize("kind", ["avi", "mkv", "ts", "flv"])
def test_a_tail_of_zeros_is_damage(tmp_path, kind):
    content = encode(kind)
    for packet in list(av.open(io.BytesIO(content)).demux(video=0))[1:-1]:
        with pytest.raises(DamagedSample):
            whole(saved(tmp_path, content[: packet.pos - 8].ljust(len(content), b"\0")))


@pytest.mark.parametrize("kind", ["avi", "mp4", "mkv"])
def test_bytes_after_the_container_are_no_damage(tmp_path, kind):
    assert numbers(whole(saved(tmp_path, encode(kind) + b"\0\0\1\n a camera's trailer"))) == list(range(40))


@pytest.mark.parametrize("kind", ["avi", "mp4"])
def test_tags_that_are_not_utf_8_are_no_damage(tmp_path, kind):
    assert b"Lavf" in encode(kind)  # the writer's name, which FFmpeg reads as a tag
    assert numbers(whole(saved(tmp_path, encode(kind).replace(b"Lavf", "Café".encode("latin-1"))))) == list(range(40))


def test_a_frame_that_the_decoder_would_patch_up_is_damaged(tmp_path):
    content = bytearray(encode("avi"))
    key = [p for p in av.open(io.BytesIO(content)).demux(video=0) if p.is_keyframe][1]
    content[key.pos + key.size // 2 : key.pos + key.size] = bytes(key.size - key.size // 2)
    assert sequential(content).shape[1] == 40
    with pytest.raises(DamagedSample, match="damaged"):
        whole(saved(tmp_path, content))


def test_colours_that_ffmpeg_cannot_convert_are_not_called_damage(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "YCgCo", ("mp4", "libx264", {"x264-params": "colormatrix=YCgCo"}))
    with unsupported(r"cannot convert the video's colours .*yuv420p"):
        whole(saved(tmp_path, encode("YCgCo", 2)))


@pytest.mark.parametrize("early", [0, 3])
@pytest.mark.parametrize("container", ["mp4", "matroska"])
@pytest.mark.parametrize("kind", ["mp4, open GOP", "mp4, hevc"])
def test_a_video_that_was_cut_without_encoding_is_sound(tmp_path, monkeypatch, kind, container, early):
    monkeypatch.setitem(KINDS, "18", ("mp4", "libx264", {"x264-params": "keyint=18:scenecut=0:b-adapt=0:open-gop=1"}))
    uncut, first = (encode("18"), 18) if "GOP" in kind else (encode(kind), 12)
    path = saved(tmp_path, cut_without_encoding(uncut, container, early))
    expected = sequential(uncut)[:, first:]
    np.testing.assert_array_equal(whole(path), expected)
    for start, clip in zip((0, 9, 19), clips(source(path, [1, 10, 20], new_length=3)), strict=True):
        np.testing.assert_array_equal(clip, expected[:, start : start + 3])


def test_damage_in_the_first_frames_is_not_taken_for_a_cut(tmp_path):
    content = encode("mp4, open GOP")
    for packet in list(av.open(io.BytesIO(content)).demux(video=0))[:2]:
        start, stop = packet.pos + packet.size - 20, packet.pos + packet.size
        with pytest.raises(DamagedSample):
            whole(saved(tmp_path, content[:start] + bytes(stop - start) + content[stop:]))


@pytest.mark.parametrize(
    ("container", "codec", "coded"),
    [
        ("ogg", "libvpx", "yuv420p"),
        ("ivf", "libvpx", "yuv420p"),
        ("asf", "wmv2", "yuv420p"),
        ("mxf", "mpeg2video", "yuv420p"),
        ("gif", "gif", "rgb8"),
        ("yuv4mpegpipe", "rawvideo", "yuv420p"),
    ],
)
def test_the_rarer_containers_are_whole_or_damaged(tmp_path, container, codec, coded):
    content = written(container, codec, [painted(number) for number in range(20)], coded=coded)
    assert numbers(whole(saved(tmp_path, content))) == list(range(20))
    for size in range(len(content) // 3, len(content) * 9 // 10, len(content) // 7):
        with pytest.raises(DamagedSample):
            whole(saved(tmp_path, content[:size]))


def test_sound_files_that_are_not_supported_are_not_damaged(tmp_path):
    frames, sound = [painted(0), painted(1)], io.BytesIO()
    with av.open(sound, "w", format="matroska") as output:
        stream = output.add_stream("pcm_s16le", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), layout="mono")
        frame.rate = 8000
        output.mux(stream.encode(frame))
    for content, message in (
        (encode("avi").replace(b"FMP4", b"QQQQ"), "no decoder"),
        (sound.getvalue(), "no video stream"),
        (written("rm", "rv20", frames), "RealMedia"),
        (written("apng", "apng", frames, coded="rgb24"), "PNG"),
        (written("mjpeg", "mjpeg", frames, coded="yuvj420p"), "JPEG"),
    ):
        with unsupported(message):
            whole(saved(tmp_path, content))


@pytest.mark.parametrize(("format", "bits", "bands"), [("gray", 8, 1), ("gray16le", 12, 1), ("gbrp12le", 8, 3)])
def test_a_video_with_its_own_depth_and_bands(tmp_path, format, bits, bands):
    frames = np.random.default_rng(0).integers(0, 2**bits, (4, 32, 64, bands), "u1" if format == "gray" else "u2")
    path = saved(tmp_path, written("matroska", "ffv1", frames.squeeze(), format, format))
    (clip,) = clips(source(path, [2], new_length=2, pixels="stored"))
    np.testing.assert_array_equal(clip, frames[1:3].transpose(3, 0, 1, 2), strict=True)
    assert next(clips(source(path, new_length=4, pixels="rgb8"))).shape == (3, 4, 32, 64)
    if format != "gray":
        with unsupported("pixels: stored"):
            whole(path)


def test_a_deep_video_may_begin_in_the_dark(tmp_path):
    frames = np.random.default_rng(0).integers(0, 2**16, (3, 32, 64), np.uint16)
    frames[0] >>= 8
    path = saved(tmp_path, written("matroska", "ffv1", frames, "gray16le", "gray16le"))
    np.testing.assert_allclose(whole(path)[0], frames / 257, atol=2)
    assert next(clips(source(path, [1], new_length=1))).max() <= 2


def test_a_folder_of_deep_frames(tmp_path):
    frames = np.random.default_rng(0).integers(0, 4096, (3, 8, 8), np.uint16)
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"{number}.tif")
    np.testing.assert_array_equal(next(clips(source(tmp_path, new_length=3, pixels="stored")))[0], frames, strict=True)
    with unsupported("frame 1 of the folder's 3: .*pixels: stored"):
        whole(tmp_path)


def test_frames_that_change_size(tmp_path):
    with unsupported("from 64x32 .* to 80x48 .* after 5"):
        whole(saved(tmp_path, encode("raw h264", 5) + encode("raw h264", 5, size=(48, 80))))


def test_a_video_past_the_limit_is_refused_at_once(tmp_path, monkeypatch, packets_decoded):
    monkeypatch.setattr(stacking, "MAX_VIDEO_BYTES", 39 * 32 * 64 * 3)
    with pytest.raises(DataError, match=r"40 frames of 64x32 .* limit"):
        whole(saved(tmp_path, encode("avi")))
    assert len(packets_decoded) == 1


@pytest.mark.parametrize(
    "text",
    [
        "",
        "some words\n" * 100,
        "ffconcat version 1.0\nfile real.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nreal.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_text_and_playlists_are_not_videos(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "real.ts").write_bytes(encode("ts"))
    with unsupported("playlist") if "real" in text else pytest.raises(DamagedSample, match=r"empty|not a video"):
        whole(saved(tmp_path, text.encode()))


@pytest.mark.parametrize("kind", ["mp4", "mp4, hevc", "webm"])
def test_decoding_starts_no_threads(tmp_path, monkeypatch, kind):
    path, counts, feed = saved(tmp_path, encode(kind)), [], files._feed
    before = len(os.listdir("/proc/self/task"))
    monkeypatch.setattr(files, "_feed", lambda *a: counts.append(len(os.listdir("/proc/self/task"))) or feed(*a))
    next(clips(source(path)))
    assert max(counts) <= before


def test_a_missing_video_is_a_failed_read(tmp_path):
    with pytest.raises(FileNotFoundError):
        source(tmp_path / "none.avi").load(0)


@pytest.mark.parametrize(
    ("pattern", "first"),
    [("image_{:04d}.jpg", 1), ("{}.png", 0), ("Take 2 frame{}.JPG", 1), ("v3_{}_left8bit.png", 1), ("{:05d}.bmp", 0)],
)
def test_folders_of_frames(tmp_path, pattern, first):
    names = [pattern.format(first + i) for i in range(12)]
    folder = frame_folder(tmp_path, names)
    for litter in ("n_frames", "._" + names[0], "Thumbs.db", "cover.jpg", "notes1.txt"):
        (folder / litter).write_text("x")
    expected = np.stack([Image.open(folder / name) for name in names]).transpose(3, 0, 1, 2)
    for start, clip in enumerate(clips(source(folder, range(1, 9), new_length=3, frame_stride=2))):
        np.testing.assert_array_equal(clip, expected[:, start : start + 5 : 2])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "no numbered images"),
        (["image_0001.jpg", "image_0003.jpg"], 'missing between "image_0001.jpg" and "image_0003.jpg"'),
        (["image_0002.jpg", "image_0003.jpg"], 'run from "image_0002.jpg"'),
        (["0.jpg", "5.jpg", "10.jpg"], "cannot be placed"),
        (["1.jpg", "01.jpg"], "both frame 1"),
        (["1.jpg", "1.png"], "both frame 1"),
        (["img_1.jpg", "flow_x_2.jpg"], "not of one numbered series"),
        (["cam1_1.jpg", "cam1_2.jpg", "cam2_3.jpg"], "not of one numbered series"),
    ],
)
def test_folders_that_are_not_one_whole_series(tmp_path, names, message):
    with pytest.raises(DataError, match=message) as caught:
        source(frame_folder(tmp_path, names), [1]).load(0)
    assert (caught.type is DamagedSample) == (not names or "missing" in message)


@pytest.mark.parametrize("names", [["99.png", "100.png", "101.png"], ["0.png", "5.png", "10.png"]])
def test_an_excerpt_keeps_its_numbers_if_the_list_has_no_starts(tmp_path, names):
    assert numbers(whole(frame_folder(tmp_path, names))) == [0, 1, 2]


def test_a_damaged_frame_in_a_folder_is_named(tmp_path):
    folder = frame_folder(tmp_path, ["1.jpg", "2.jpg", "3.jpg"])
    (folder / "2.jpg").write_bytes((folder / "2.jpg").read_bytes()[:-200])
    with pytest.raises(DamagedSample, match="frame 2 of the folder's 3"):
        whole(folder)


def test_only_files_need_pyav(tmp_path, monkeypatch):
    path = saved(tmp_path, encode())
    monkeypatch.setitem(sys.modules, "av", None)
    assert numbers(whole(frame_folder(tmp_path, ["1.png", "2.png"]))) == [0, 1]
    with pytest.raises(ConfigError, match='"video" extra'):
        whole(path)


def two_epochs(folder, lines, hold="auto", **reader):
    (folder / "list.txt").write_text(lines)
    reader = {"name": "video", "data_filename": str(folder / "list.txt"), "new_length": 8} | reader
    config = {"mini_batch_size": 3, "device": "cpu", "data_store": {"hold": hold}, "reader": [reader]}
    with hpcreader.open({"data_reader": config}) as data:
        batches = [batch for _ in range(2) for batch in data["train"]]
    return [row for b in batches for row in zip(b.names, b["label"].tolist(), b["data"].numpy(), strict=True)]


@pytest.mark.parametrize("hold", ["decoded", "encoded"])
def test_a_job_reads_each_video_once_for_all_its_clips(tmp_path, monkeypatch, hold):
    saved(tmp_path, encode(variable=True))
    frame_folder(tmp_path, [f"image_{n:04d}.jpg" for n in range(1, 21)])
    loaded, load = [], VideoSource.load
    monkeypatch.setattr(VideoSource, "load", lambda self, entry: loaded.append(entry) or load(self, entry))
    lines = "".join(f"a video {start} 4\nframes {start} 7\n" for start in (1, 5, 13))
    rows = two_epochs(tmp_path, lines, hold)
    assert len(rows) == 12 and sorted(loaded) == [0, 1]
    for name, label, clip in rows:
        path, start = name.split(":")
        assert (label, numbers(clip)) == (7 if path == "frames" else 4, [int(start) - 1 + i for i in range(8)])


def test_random_clips_are_the_same_however_they_are_held(tmp_path):
    for name in "abcd":
        (tmp_path / f"{name}.mp4").write_bytes(encode())
    transforms = [{"resize": {"height": 48, "width": 80}}, {"random_crop": {"height": 40, "width": 70}}]
    lines = "a.mp4 0\nb.mp4 1\nc.mp4 2\nd.mp4 3\n"
    decoded, encoded = (two_epochs(tmp_path, lines, hold, transforms=transforms) for hold in ("decoded", "encoded"))
    np.testing.assert_equal(decoded, encoded)
    assert len({numbers(clip)[0] for *_, clip in two_epochs(tmp_path, lines)}) > 4


def test_a_short_video_stops_the_job_unless_it_may_be_skipped(tmp_path):
    (tmp_path / "long.mp4").write_bytes(encode())
    (tmp_path / "short.mp4").write_bytes(encode(length=5))
    with pytest.raises(DamagedSample, match=r"list.txt:2: .*short.mp4.* has 5"):
        two_epochs(tmp_path, "long.mp4 0\nshort.mp4 1\n")
    assert [row[0] for row in two_epochs(tmp_path, "long.mp4 0\nshort.mp4 1\n", max_bad_samples=1)] == ["long.mp4"] * 2
