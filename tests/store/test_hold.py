"""The form in which images are held changes memory and speed, and never a byte."""

import made
import numpy as np
import pytest
from PIL import Image

import hpcreader
from hpcreader.catalog import selection

CROP = {"random_crop": {"height": 16, "width": 16}}
PIPELINES = {"crop": [CROP], "resize first": [{"resize": {"size": 100}}, CROP, {"horizontal_flip": {"p": 0.5}}]}


@pytest.fixture
def reader(tmp_path):
    """Each is 49 kB decoded, and about 2 kB encoded."""
    for sample in range(30):
        small = np.random.default_rng(sample).integers(0, 256, (4, 4, 3), np.uint8)
        Image.fromarray(small).resize((128, 128)).save(tmp_path / f"{sample}.jpg")
    (tmp_path / "list.txt").write_text("".join(f"{sample}.jpg {sample}\n" for sample in range(30)))
    return {"name": "image", "data_filename": tmp_path / "list.txt"}


def read(reader, **store):
    with hpcreader.open(made.config(reader, threads=3, data_store=store)) as data:
        return [made.samples_of(batch) for _ in range(2) for batch in data["train"]], data["train"].stats()


@pytest.mark.parametrize("transforms", PIPELINES.values(), ids=PIPELINES)
def test_every_form_gives_the_same_batches(reader, transforms, tmp_path, capsys):
    reader |= {"transforms": transforms}
    expected, _ = read(reader, hold="encoded")
    for store, form, all_held in [
        ({}, "decoded", True),
        ({"max_mem": "300KiB"}, "partly decoded", True),
        ({"max_mem": "20KiB"}, "encoded", False),
        ({"max_mem": "300KiB", "hold": "decoded"}, "decoded", False),
        ({"max_mem": "300KiB", "hold": "decoded", "spill_dir": tmp_path}, "decoded", True),
    ]:
        capsys.readouterr()
        batches, stats = read(reader, **store)
        assert batches == expected
        assert (stats["store"]["hold"], stats["read_again"] == 0) == (form, all_held)
        assert f"held {form}" in capsys.readouterr().err
        assert stats["store"]["memory"] <= int(store.get("max_mem", "9999KiB")[:-3]) * 1024


def test_a_low_estimate_pushes_nothing_out_of_memory(reader, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "WITNESSES", 1)
    Image.effect_noise((40, 40), 90).convert("RGB").save(tmp_path / "0.jpg", quality=100)  # the one that is probed
    reader |= {"transforms": [CROP]}
    batches, stats = read(reader, max_mem="400KiB")
    assert (stats["store"]["hold"], stats["store"]["not_held"]) == ("partly decoded", 0)
    assert batches == read(reader, hold="encoded")[0]


def test_max_mem_is_for_all_roles_together(reader, tmp_path):
    readers = [
        reader,
        reader | {"role": "test", "shares_samples": True},
        made.hdf5_rows(tmp_path, width=500) | {"role": "rows"},
    ]
    with hpcreader.open(made.config(*readers, data_store={"max_mem": "2MiB"})) as data:
        stores = [data[role].stats()["store"] for role in data]
    assert [store.get("hold") for store in stores] == ["decoded", "partly decoded", None]
    assert sum(store["memory"] for store in stores) <= 2 * 2**20
    assert not any(store["not_held"] for store in stores)
