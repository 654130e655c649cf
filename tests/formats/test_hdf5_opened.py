"""Array files through `hpcreader.open`, on one rank."""

import h5py
import numpy as np
import pytest
from array_tools import assert_same, numbers, overwrite, save

import hpcreader


def epoch(folder, lines, store=None, **reader):
    """The batches of one shuffled epoch."""
    (folder / "list.txt").write_text("\n".join(lines) + "\n")
    reader = {"name": "hdf5", "sample_list": str(folder / "list.txt"), **reader}
    config = {"mini_batch_size": 16, "device": "cpu", "reader": [reader], "data_store": store or {}}
    with hpcreader.open({"data_reader": config}) as data:
        return list(data["train"])


@pytest.mark.parametrize("store", [None, {"max_mem": "2KiB"}])
@pytest.mark.parametrize("name", ["hdf5", "numpy"])
def test_rows_in_and_beyond_memory(tmp_path, name, store):
    values = numbers((90, 3, 5), ">f4")
    if name == "hdf5":
        save(tmp_path / "a.npz", {"data": values[:40]})
        save(tmp_path / "b.npz", {"data": values[40:]}, chunks=(7, 2, 5), compression="gzip", shuffle=True)
    else:
        np.savez(tmp_path / "a.npz", data=np.asfortranarray(values[:40]))
        np.savez_compressed(tmp_path / "b.npz", data=values[40:])
    batches = epoch(tmp_path, ["a.npz", "b.npz"], store, name=name, sample="row")
    assert sorted(sample for batch in batches for sample in batch.ids.tolist()) == list(range(90))
    for batch in batches:
        assert_same(batch["data"].numpy(), values[batch.ids])


@pytest.mark.parametrize("store", [None, {"max_mem": 64}])
def test_listed_groups_of_which_a_late_one_is_wider(tmp_path, store):
    values = {f"run/{n}": np.arange(3 + (n == 8), dtype="f8" if n == 7 else "f4") + n for n in range(10)}
    save(tmp_path / "a.h5", {f"{group}/x": row for group, row in values.items()})
    (batch,) = epoch(tmp_path, ["CONDUIT_HDF5_EXCLUSION", "9 1 1", str(tmp_path), "/a.h5 9 1 run/2"], store)
    found = {name.partition(":")[2]: row.numpy() for name, row in zip(batch.names, batch["x"], strict=True)}
    assert found.keys() == values.keys() - {"run/2"}
    for group, row in found.items():
        assert_same(row, values[group].astype("f8"))


def test_a_bad_chunks_rows_can_be_skipped(tmp_path):
    path = save(tmp_path / "a.h5", {"x": numbers((16, 50))}, chunks=(2, 50), compression="gzip")
    with h5py.File(path) as file:
        offset = file["x"].id.get_chunk_info(3).byte_offset
    overwrite(path, offset + 20, b"\x13" * 8)
    with pytest.raises(hpcreader.DamagedSample, match=r"a\.h5:6"):
        epoch(tmp_path, ["a.h5"], sample="row")
    (batch,) = epoch(tmp_path, ["a.h5"], sample="row", max_bad_samples=2)
    assert set(batch.ids.tolist()) == set(range(16)) - {6, 7}
    assert_same(batch["x"].numpy(), numbers((16, 50))[batch.ids])
