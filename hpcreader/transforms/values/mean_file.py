"""Mean images and clips: NumPy's .npy, and the BlobProto of Caffe, video-caffe and C3D."""

import io
from collections import defaultdict
from pathlib import Path

import numpy as np

# BlobProto's field numbers.
NUM, CHANNELS, HEIGHT, WIDTH, DATA, DIFF, SHAPE, DOUBLE_DATA, LENGTH = 1, 2, 3, 4, 5, 6, 7, 8, 7777


def read_mean(path: str) -> np.ndarray:
    """float32, without a leading axis of one. Raises `ValueError`, naming the file."""
    try:
        content = Path(path).read_bytes()
        is_npy = content.startswith(np.lib.format.MAGIC_PREFIX)
        mean = (np.load(io.BytesIO(content), allow_pickle=False) if is_npy else _blob(content)).astype(np.float32)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, TypeError, EOFError) as error:
        raise ValueError(f"{path} is not a whole .npy or .binaryproto mean: {error}") from error
    if not mean.size or not np.isfinite(mean).all():
        raise ValueError(f"{path} is empty or holds values that are not finite")
    return mean[0] if mean.ndim > 3 and len(mean) == 1 else mean


def _blob(content: bytes) -> np.ndarray:
    numbers, payloads = _message(content)
    if DATA not in payloads and DOUBLE_DATA not in payloads:  # C3D has one more size, so its values are one field on
        c3d = np.frombuffer(payloads[DIFF], "<f4")
        return c3d.reshape(*(numbers.get(axis, 0) for axis in (NUM, CHANNELS, HEIGHT, WIDTH)), -1)
    values = np.frombuffer(*((payloads[DOUBLE_DATA], "<f8") if DOUBLE_DATA in payloads else (payloads[DATA], "<f4")))
    if numbers.keys() & {NUM, CHANNELS, HEIGHT, WIDTH}:
        frames = [numbers[LENGTH]] if numbers.get(LENGTH) else []
        num, channels, height, width = (numbers.get(axis, 1) for axis in (NUM, CHANNELS, HEIGHT, WIDTH))
        return values.reshape(num, channels, *frames, height, width)
    packed = bytes(_message(payloads[SHAPE])[1][1])
    stream, shape = io.BytesIO(packed), []
    while stream.tell() < len(packed):
        shape.append(_varint(stream))
    return values.reshape(shape)


def _message(content: bytes | bytearray) -> tuple[dict[int, int], dict[int, bytearray]]:
    """A protobuf message's whole numbers, and the joined bytes of each of its other fields."""
    numbers: dict[int, int] = {}
    payloads: dict[int, bytearray] = defaultdict(bytearray)
    stream = io.BytesIO(content)
    while stream.tell() < len(content):
        field, wire_type = divmod(_varint(stream), 8)
        if wire_type == 0:
            numbers[field] = _varint(stream)
            continue
        size = _varint(stream) if wire_type == 2 else {1: 8, 5: 4}.get(wire_type)
        if size is None or size > len(content) - stream.tell():
            raise ValueError(f"a field at byte {stream.tell()} is cut short or of no known type")
        payloads[field] += stream.read(size)
    return numbers, payloads


def _varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 63, 7):
        byte = stream.read(1)
        if not byte:
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError(f"a number at byte {stream.tell()} does not end")
