"""The configs in sample_lists/, unchanged, on small data of the shape that they describe."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from launching import on_ranks
from PIL import Image

import hpcreader

CONFIGS = Path(__file__).parents[2] / "sample_lists"


def colour(label):
    """Flat pictures keep it through any crop, resize or flip."""
    return 30 + 20 * label, 200 - 15 * label, 90


def colours(batch, means, stddevs=(1, 1, 1)):
    return batch["data"].flatten(2).mean(2) * torch.tensor(stddevs) + torch.tensor(means)


def read_imagenet():
    results = {}
    for name in ("imagenet", "imagenet_allgather"):
        with hpcreader.open(CONFIGS / f"{name}.yaml", overrides={"device": "cpu"}) as data:
            results[name] = data.exchange, {role: list(data[role]) for role in ("train", "validate")}
    return results


def test_imagenet_in_both_exchanges(tmp_path):
    names = {f"n{k % 3:08}/n{k % 3:08}_{k}.JPEG": k % 3 for k in range(9)}
    held_out = {f"ILSVRC2012_val_{k:08}.JPEG": k % 4 for k in range(5)}
    (tmp_path / "lists").mkdir()
    for folder, labels in (("train", names), ("val", held_out)):
        for name, label in labels.items():
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (300 + 9 * label, 260), colour(label)).save(tmp_path / folder / name, quality=95)
        lines = [f"{name} {label}\n" for name, label in sorted(labels.items())]
        (tmp_path / "lists" / f"{folder}_image_list.txt").write_text("".join(lines))
    (tmp_path / "lists/train_sample_list.txt").write_text("\n".join(["SINGLE-SAMPLE", "9", "/elsewhere/", *names]))

    results = on_ranks(read_imagenet, ranks=2, nodes=2, env={"IMAGENET": str(tmp_path)}).results
    for role, labels in (("train", names), ("validate", held_out)):
        seen = []
        for result in results:
            assert [exchange for exchange, _ in result.values()] == ["direct", "allgather"]
            (batch,), (gathered,) = (roles[role] for _, roles in result.values())
            assert batch["data"].shape[1:] == (3, 224, 224) and torch.equal(batch["data"], gathered["data"])
            pixels = 255 * colours(batch, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
            assert np.allclose(pixels, [colour(label) for label in batch["label"].tolist()], atol=3)
            seen += zip(batch.names, batch["label"].tolist(), strict=True)
        assert sorted(seen) == sorted(labels.items())


def test_cosmoflow(tmp_path, monkeypatch):
    rng, universes = np.random.default_rng(0), {}
    for folder, count in (("train", 5), ("validation", 2)):
        (tmp_path / folder).mkdir()
        for name in (f"univ_{folder}_{k}.hdf5" for k in range(count)):
            universes[name] = rng.integers(0, 999, (4, 16, 16, 16), np.int16), rng.uniform(-1, 1, 4)
            with h5py.File(tmp_path / folder / name, "w") as file:
                file["full"], file["unitPar"] = universes[name]
    monkeypatch.setenv("COSMOFLOW", str(tmp_path))
    with hpcreader.open(CONFIGS / "cosmoflow.yaml", overrides={"device": "cpu"}) as data:
        for batch in [*data["train"], *data["validate"]]:
            counts, parameters = universes.pop(batch.names[0])
            assert torch.equal(batch["data"], torch.from_numpy(counts[None]))
            assert torch.equal(batch["response"], torch.from_numpy(parameters[None]).float())
    assert not universes


def test_c3d(tmp_path, monkeypatch):
    av = pytest.importorskip("av")
    (tmp_path / "lists").mkdir()
    (tmp_path / "videos").mkdir()
    for label in range(3):
        with av.open(tmp_path / f"videos/v_{label}.avi", "w") as video:
            stream = video.add_stream("mpeg4", 25, width=320, height=240)
            frame = av.VideoFrame.from_image(Image.new("RGB", (320, 240), colour(label)))
            for time in [*range(33), None]:
                frame.pts = time
                video.mux(stream.encode(None if time is None else frame))
    (tmp_path / "lists/train.txt").write_text("".join(f"v_{k}.avi {start} {k}\n" for k in (0, 1) for start in (1, 17)))
    (tmp_path / "lists/test.txt").write_text("v_2.avi 1 2\n")
    monkeypatch.setenv("UCF101", str(tmp_path))
    with hpcreader.open(CONFIGS / "c3d.yaml", overrides={"device": "cpu"}) as data:
        for role, labels in (("train", [0, 0, 1, 1]), ("validate", [2])):
            (batch,) = data[role]
            assert batch["data"].shape == (len(labels), 3, 16, 112, 112) and sorted(batch["label"].tolist()) == labels
            assert np.allclose(colours(batch, (102, 98, 90)), list(map(colour, batch["label"].tolist())), atol=5)
