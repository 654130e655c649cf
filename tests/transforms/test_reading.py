"""Images and transforms through `hpcreader.open`."""

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

import hpcreader

SIZE = {"height": 24, "width": 24}
NORMALIZE = {"normalize": {"means": [0.485, 0.456, 0.406], "stddevs": [0.229, 0.224, 0.225]}}
AUGMENT = [{"random_resized_crop": SIZE}, {"horizontal_flip": {}}]


@pytest.fixture
def folder(tmp_path, photo):
    """Eight files named .JPEG, of several sizes and kinds."""
    kinds = [("RGB", "JPEG"), ("L", "JPEG"), ("CMYK", "JPEG"), ("RGBA", "PNG")] * 2
    for index, (mode, format) in enumerate(kinds):
        image = Image.fromarray(photo[:, 9 * index :, 5 * index :].transpose(1, 2, 0))
        image.convert(mode).save(tmp_path / f"{index}.JPEG", format)
    (tmp_path / "list.txt").write_text("".join(f"{index}.JPEG {index}\n" for index in range(8)))
    return tmp_path


def config(reader, **settings):
    return {"data_reader": {"mini_batch_size": 8, "device": "cpu", "reader": [reader]} | settings}


def images(folder, transforms, hold="auto", threads=2, **more):
    reader = {"name": "image", "data_filename": str(folder / "list.txt"), "transforms": transforms} | more
    return config(reader, threads=threads, data_store={"hold": hold})


def epochs(settings, count=1):
    with hpcreader.open(settings) as data:
        return [batch for _ in range(count) for batch in data["train"]]


def test_a_validation_recipe_agrees_with_torchvision(folder):
    [batch] = epochs(images(folder, [{"resize": {"size": 32}}, {"center_crop": SIZE}, NORMALIZE]))
    to_float = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(*NORMALIZE["normalize"].values())]
    recipe = v2.Compose([v2.Resize(32), v2.CenterCrop(24), v2.PILToTensor(), *to_float])
    theirs = torch.stack([recipe(Image.open(folder / name).convert("RGB")) for name in batch.names])
    torch.testing.assert_close(batch["data"], theirs, atol=1.01 / 255 / 0.224, rtol=0)


@pytest.mark.parametrize(
    "transforms", [AUGMENT, [{"random_crop": SIZE}], [{"resize": {"size": 40}}, *AUGMENT, NORMALIZE]]
)
def test_the_held_form_threads_and_replay_give_the_same_bytes(folder, transforms):
    decoded = epochs(images(folder, transforms, "decoded", threads=1), 3)
    encoded = epochs(images(folder, transforms, "encoded", threads=3), 3)
    assert all(torch.equal(first["data"], second["data"]) for first, second in zip(decoded, encoded, strict=True))
    assert torch.equal(hpcreader.replay(images(folder, transforms), epoch=2, step=0)["data"], decoded[2]["data"])


def test_copies_of_one_image_get_different_crops_each_epoch(folder):
    for index in range(1, 8):
        (folder / f"{index}.JPEG").write_bytes((folder / "0.JPEG").read_bytes())
    crops = torch.cat([batch["data"] for batch in epochs(images(folder, AUGMENT), 2)])
    assert len(crops.unique(dim=0)) == 16


def test_damaged_files_are_named_or_skipped(folder):
    (folder / "4.JPEG").write_bytes((folder / "4.JPEG").read_bytes()[:-300])
    with pytest.raises(hpcreader.ReaderError, match=r"list.txt:5.*4\.JPEG.*truncated"):
        epochs(images(folder, AUGMENT, "encoded"))
    (folder / "6.JPEG").write_bytes(b"")
    [batch] = epochs(images(folder, AUGMENT, max_bad_samples=2))
    assert sorted(batch["label"].tolist()) == [0, 1, 2, 3, 5, 7]


def test_hdf5_volumes_are_cropped_with_their_masks(tmp_path):
    volumes = np.random.default_rng(0).integers(-999, 999, (8, 2, 9, 10, 11), np.int16)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["volume"], file["mask"] = volumes, volumes[:, 0] > 0
    (tmp_path / "list.txt").write_text("a.h5\n")
    both = {"fields": ["volume", "mask"]}
    transforms = [
        {"random_crop": both | {"depth": 5, "height": 6, "width": 7}},
        {"horizontal_flip": both},
        {"scale": {"scale": 0.5, "fields": "volume"}},
    ]
    reader = {"name": "hdf5", "sample_list": str(tmp_path / "list.txt"), "sample": "row", "transforms": transforms}
    [batch] = epochs(config(reader | both))
    assert (batch["volume"].shape, batch["volume"].dtype) == ((8, 2, 5, 6, 7), torch.float32)
    assert torch.equal(batch["mask"].bool(), batch["volume"][:, 0] > 0)


@pytest.mark.parametrize("after", [[], ["horizontal_flip"]])
@pytest.mark.parametrize("before", [[], [{"call": {"function": lambda sample, rng: sample}}]])
def test_pixels_that_are_stored_as_floats_need_max_value(tmp_path, before, after):
    pixels = np.random.default_rng(0).random((8, 3, 6, 6), np.float32)
    pixels[0, 0, 0, 0] = np.nan

    def normalized(array, **args):
        np.save(tmp_path / "a.npy", array)
        transforms = [*before, {"normalize": {"means": 0.5, "stddevs": 0.25, **args}}, *after]
        reader = {"name": "numpy", "data_filename": str(tmp_path / "a.npy"), "sample": "row", "transforms": transforms}
        [batch] = epochs(config(reader))
        return batch["data"]

    with pytest.raises(hpcreader.ConfigError, match=r'normalize: .* field "data" .* state `max_value`'):
        normalized(pixels * 255)
    np.testing.assert_allclose(normalized(pixels * 255, max_value=255), normalized(pixels), atol=1e-5)
    pixels[0, 0, 0, 0] = 99  # as rain has, now and then
    assert normalized(pixels).max() == 394
