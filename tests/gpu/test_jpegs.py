"""`decode: gpu`. Without a GPU, nvImageCodec's CPU back end stands in for its decoder."""

import made
import numpy as np
import pytest
from launching import on_ranks
from PIL import Image

import hpcreader
from hpcreader.feed.gpu_jpegs import GpuJpegs

pytest.importorskip("nvidia.nvimgcodec")

STEPS = [{"random_resized_crop": {"height": 9, "width": 11}}, "horizontal_flip"]
NORMALIZE = {"normalize": {"means": [0.5], "stddevs": [1 / 255]}}  # so that a level is 1
UNUSUAL = {3: {"progressive": True}, 5: {"mode": "CMYK"}, 6: {"format": "PNG"}}  # by the id modulo 7


def photographs(folder, count=42, transforms=(*STEPS, NORMALIZE)):
    exif = Image.Exif()
    exif[0x112] = 3  # upside down, which no reader may follow
    for sample in range(count):
        settings = {"format": "JPEG", "exif": exif, "mode": "RGB" if sample % 7 else "L"} | UNUSUAL.get(sample % 7, {})
        picture = Image.fromarray(made.picture(sample)).resize((60 + sample, 48), Image.Resampling.BICUBIC)
        picture.convert(settings.pop("mode")).save(folder / f"{sample}.jpg", **settings)
    (folder / "list.txt").write_text("".join(f"{sample}.jpg {sample}\n" for sample in range(count)))
    return {"name": "image", "sample_list": str(folder / "list.txt"), "transforms": list(transforms)}


def read(reader, device="cpu", batch=12, **store):
    with hpcreader.open(made.config(reader, batch=batch, device=device, threads=2, data_store=store)) as data:
        batches = list(data["train"])
        assert all(batch["label"].tolist() == batch.ids.tolist() for batch in batches)
        return np.concatenate([batch["data"].numpy(force=True) for batch in batches]), data["train"].stats()


def read_in_each_way(reader, folder):
    expected = read(reader)[0]
    for store in (
        {"hold": "encoded"},
        {"hold": "encoded", "exchange": "allgather", "preload": "background"},
        {"max_mem": 150_000},
        {"max_mem": 10_000, "spill_dir": str(folder)},
        {"max_mem": 10_000},
    ):
        pixels, stats = read(reader, decode="gpu", **store)
        np.testing.assert_array_equal(pixels, expected)
        assert stats["decoded_on_gpu"] and stats["bytes_received"]
        assert (stats["store"]["hold"] == "partly decoded") == (store == {"max_mem": 150_000})
    with hpcreader.open(made.config(reader, data_store={"decode": "gpu", "hold": "encoded", "copies": "node"})) as data:
        flags = data["train"]._fetcher.supply.encoded[0].store.decoder.suits_gpu
        assert flags.tolist() == [sample % 7 not in UNUSUAL for sample in range(42)]  # whichever node read them


def test_the_same_batches_come_from_any_node_and_any_place(tmp_path):
    on_ranks(read_in_each_way, photographs(tmp_path), tmp_path, ranks=2, nodes=2)


def test_what_fits_decoded_needs_no_decoder(tmp_path):
    stats = read(photographs(tmp_path), decode="gpu")[1]
    assert (stats["decoded_on_gpu"], stats["store"]["hold"]) == (0, "decoded")


@pytest.fixture
def decoder(kernels, request, monkeypatch):
    if "interpreted" in request.node.name:
        monkeypatch.setattr(GpuJpegs, "uses_gpu", staticmethod(lambda device: False))


def test_the_gpu_transforms_what_it_has_decoded(decoder, tmp_path):
    reader = photographs(tmp_path, 7)
    pixels, stats = read(reader, "cuda", 7, decode="gpu", hold="encoded")
    assert stats["path"] == "gpu" and stats["decoded_on_gpu"]
    np.testing.assert_allclose(pixels, read(reader, batch=7)[0], atol=3.01)


@pytest.mark.parametrize(
    "keys", [{"transforms": [*STEPS, {"adjust_contrast": {"factor": 2}}]}, {"fields": {"data": {"collate": "concat"}}}]
)
def test_the_cpus_decode_for_a_step_that_the_gpu_lacks(decoder, keys, tmp_path, logged):
    reader = photographs(tmp_path, 7) | keys
    pixels, stats = read(reader, "cuda", 7, decode="gpu", hold="encoded")
    assert not stats["decoded_on_gpu"] and any("CPUs will decode all" in line for line in logged)
    np.testing.assert_array_equal(pixels, read(reader, batch=7)[0])
