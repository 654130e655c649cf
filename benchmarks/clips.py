"""Video clips against OpenCV's open and seek, and SSD's augmentation against a torchvision DataLoader."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import cv2
import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torchvision import tv_tensors
from torchvision.io import decode_image
from torchvision.transforms import v2

import hpcreader
from benchmarks.report import Row
from benchmarks.workloads import run_rate

CORES = len(os.sched_getaffinity(0))
BATCH = 16
FRAMES, LENGTH, CROP = 160, 16, 112
RESIZE = {"resize": {"height": 128, "width": 171, "antialias": False}}  # C3D's, as OpenCV does it
C3D = [RESIZE, {"random_crop": {"height": CROP, "width": CROP}}, {"horizontal_flip": {}}]
SSD = [{"ssd_expand": {}}, {"ssd_crop": {}}, {"resize": {"height": 300, "width": 300}}, {"horizontal_flip": {}}]


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    photographs = load_sample_images().images
    yield from _clips(folder, photographs, 4 if quick else 64)
    yield from _detection(folder, photographs, 32 if quick else 512)


def _clips(folder: Path, photographs: list[np.ndarray], videos: int) -> Iterator[Row]:
    paths = [_make_video(folder / f"{number}.avi", photographs[number % 2], number) for number in range(videos)]
    clips = [(path, start) for path in paths for start in range(1, FRAMES - LENGTH + 2, LENGTH)]
    listed = folder / "clips.txt"
    listed.write_text("".join(f"{path.name} {start} 0\n" for path, start in clips))
    reader = {"name": "video", "data_filename": str(listed), "new_length": LENGTH}

    batch = _first_batch(reader | {"transforms": [RESIZE]})
    for number, clip in zip(batch.ids.tolist(), batch["data"].numpy(), strict=True):
        np.testing.assert_allclose(clip.transpose(1, 2, 3, 0), _opencv_frames(*clips[number]), atol=3)

    rng = np.random.default_rng(0)

    def opencv_batch(numbers: np.ndarray) -> torch.Tensor:
        out = np.empty((len(numbers), 3, LENGTH, CROP, CROP), np.uint8)
        for clip, number in zip(out, numbers, strict=True):
            top, left, flip = rng.integers([128 - CROP + 1, 171 - CROP + 1, 2])
            frames = _opencv_frames(*clips[number])[:, top : top + CROP, left : left + CROP]
            clip[...] = frames[:, :, :: -1 if flip else 1].transpose(3, 0, 1, 2)
        return torch.from_numpy(out)

    cv2.setNumThreads(1)
    with ThreadPoolExecutor(CORES) as pool:
        steps = np.array_split(rng.permutation(len(clips)), -(-len(clips) // BATCH))
        peer = _rate(lambda: pool.map(opencv_batch, steps), len(clips))
    for hold, target in (("decoded", 5), ("encoded", None)):  # encoded, both sides run the same decoder
        ours, note = _our_rate(reader | {"transforms": C3D}, hold, len(clips), paths)
        yield Row(f"16-frame clips, held {hold}", ours, "OpenCV open and seek", peer, "clips/s", target, note=note)


def _make_video(path: Path, photograph: np.ndarray, seed: int) -> Path:
    """A camera's pan over a photograph, coded as UCF-101 is: 320x240 MPEG-4 with a key frame in every 12."""
    phase = np.random.default_rng(seed).random(2) * 6
    with av.open(path, "w") as output:
        stream = output.add_stream("mpeg4", rate=25, width=320, height=240, bit_rate=500_000, options={"g": "12"})
        for frame in range(FRAMES):
            centre = np.array([320, 213]) + [150, 85] * np.sin(phase + frame / np.array([50, 70]))
            output.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.getRectSubPix(photograph, (320, 240), centre))))
        output.mux(stream.encode())
    return path


def _opencv_frames(path: Path, start: int) -> np.ndarray:
    capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    capture.set(cv2.CAP_PROP_POS_FRAMES, start - 1)
    frames = np.empty((LENGTH, 128, 171, 3), np.uint8)
    for frame in frames:
        cv2.cvtColor(cv2.resize(capture.read()[1], (171, 128)), cv2.COLOR_BGR2RGB, dst=frame)
    return frames


class _Boxed(torch.utils.data.Dataset):
    """The annotations are in memory already, which favours this peer."""

    def __init__(self, paths: list[Path], boxes: list[np.ndarray], transform: Callable) -> None:
        self.paths, self.boxes, self.transform = paths, boxes, transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> dict:
        image = tv_tensors.Image(decode_image(str(self.paths[number]), mode="RGB"))
        boxes = tv_tensors.BoundingBoxes(self.boxes[number], format="XYXY", canvas_size=image.shape[1:])
        return self.transform({"data": image, "boxes": boxes, "labels": torch.ones(len(boxes), dtype=torch.int64)})


def _collate(samples: list[dict]) -> tuple[torch.Tensor, list[np.ndarray], list[np.ndarray]]:
    boxes, labels = ([sample[key].numpy() for sample in samples] for key in ("boxes", "labels"))
    return torch.stack([sample["data"] for sample in samples]), boxes, labels


def _detection(folder: Path, photographs: list[np.ndarray], count: int) -> Iterator[Row]:
    paths = [folder / f"{number}.jpg" for number in range(count)]
    boxes = [_make_example(path, photographs[number % 2], number) for number, path in enumerate(paths)]
    listed = folder / "boxes.txt"
    listed.write_text("".join(f"{path.name} {path.stem}.xml\n" for path in paths))
    reader = {"name": "detection", "data_filename": str(listed)}

    batch, resized = _first_batch(reader | {"transforms": [SSD[2]]}), _Boxed(paths, boxes, v2.Resize((300, 300)))
    for place, number in enumerate(batch.ids.tolist()):
        np.testing.assert_allclose(batch["data"][place], resized[number]["data"], atol=3)
        np.testing.assert_allclose(batch["boxes"][place], resized[number]["boxes"], atol=1e-3)

    steps = [v2.RandomZoomOut((123, 117, 104)), v2.RandomIoUCrop(), v2.Resize((300, 300)), v2.RandomHorizontalFlip()]
    dataset = _Boxed(paths, boxes, v2.Compose([*steps, v2.SanitizeBoundingBoxes()]))
    loader = torch.utils.data.DataLoader(
        dataset, BATCH, shuffle=True, num_workers=CORES, collate_fn=_collate, persistent_workers=True
    )
    peer = _rate(loader.__iter__, count)
    del loader
    for hold in ("decoded", "encoded"):
        ours, note = _our_rate(reader | {"transforms": SSD}, hold, count, paths)
        yield Row(f"SSD 300, held {hold}", ours, "torchvision DataLoader", peer, "images/s", 2, note=note)


def _make_example(path: Path, photograph: np.ndarray, seed: int) -> np.ndarray:
    """An image of VOC's usual size, with one to four boxes."""
    rng = np.random.default_rng(seed)
    top, left = rng.integers([52, 140])
    Image.fromarray(photograph[top : top + 375, left : left + 500]).save(path, quality=93)
    sizes = rng.uniform(0.15, 0.9, (rng.integers(1, 5), 2))
    corners = rng.uniform(0, 1 - sizes)
    boxes = (np.hstack([corners, corners + sizes]) * [500, 375, 500, 375]).round()
    item = (
        "<object><name>1</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    )
    path.with_suffix(".xml").write_text(f"<annotation>{''.join(item.format(*box) for box in boxes)}</annotation>")
    return boxes.astype(np.float32)


def _config(reader: dict, hold: str = "auto") -> dict:
    top = {"mini_batch_size": BATCH, "device": "cpu", "threads": CORES, "data_store": {"hold": hold}}
    return {"data_reader": top | {"reader": [reader | {"role": "train"}]}}


def _first_batch(reader: dict) -> hpcreader.Batch:
    with hpcreader.open(_config(reader)) as data:
        return next(iter(data["train"]))


def _our_rate(reader: dict, hold: str, count: int, files: list[Path]) -> tuple[float, str]:
    with hpcreader.open(_config(reader, hold)) as data:
        train = data["train"]
        rate, held = _rate(train.__iter__, count), train.stats()["store"]["memory"]
    note = f"store {held / 1e6:,.0f} MB, files {sum(file.stat().st_size for file in files) / 1e6:,.0f} MB"
    if hold == "decoded":
        note += f"; `run`: {run_rate(_config(reader, hold), files[0].parent, ranks=1, epochs=5):,.0f}"
    return rate, note


def _rate(epoch: Callable[[], Iterable], count: int) -> float:
    """Samples a second over the epochs after the first, run for two seconds or more."""
    for _ in epoch():
        pass
    began, epochs = time.perf_counter(), 0
    while epochs < 2 or time.perf_counter() - began < 2:
        for _ in epoch():
            pass
        epochs += 1
    return epochs * count / (time.perf_counter() - began)
