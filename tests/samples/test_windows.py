"""Which rows are anchors, given their times, and what damage and exclusion do to windows."""

import json
import tracemalloc
from itertools import product
from random import Random
from unittest.mock import patch

import h5py
import made
import numpy as np
import pytest
from launching import on_ranks
from order.kinds import command
from samples import forms, random_data, running

import hpcreader
from hpcreader.store import filling


def timed(folder, times, calendar="standard", **window):
    forms.write(path := folder / "a.h5", t=times, x=np.arange(len(times)))
    with h5py.File(path, "r+") as file:
        file["t"].attrs.update({"units": "days since 2000-01-01", "calendar": calendar} if calendar else {})
    fields = {"x": {"offsets": [0, 1]}}
    reader = {"name": "netcdf", "data_filename": str(path), "sample": "window", "window": {"time": "t"} | window}
    return made.config(reader | {"fields": fields, "shuffle": False}, batch=99)


MONTHS = [15.5, 45, 74.5, 105, 135.5, 196.5, 227.5]  # July is there, but June is not


@pytest.mark.parametrize(
    ("times", "calendar", "window", "anchors"),
    [
        (range(70), "360_day", {"range": ["2000-02-29", "2000-03-03"]}, [58, 59, 60]),
        (range(70), "noleap", {"range": ["2000-02-27", "2000-03-03"]}, [57, 58, 59]),
        (range(70), "standard", {"range": ["2000-02-27", "2000-03-03"]}, [57, 58, 59, 60]),
        (range(70), "julian", {"range": [None, "2000-01-04"]}, [0, 1]),
        (MONTHS, "noleap", {}, [0, 1, 2, 3, 5]),
        (MONTHS, "noleap", {"step": "1month"}, [0, 1, 2, 3, 5]),
        ([0, 1, np.nan, 3, 4, 5, 7], "standard", {}, [0, 3, 4]),
        ([0, 1, 2.5, 4.1, 7], None, {"step": "any", "range": [1, None]}, [1, 2, 3]),
        (np.float32([0.5, 0.6, 0.7, 0.8, 0.9, 1]), None, {"range": [0.7, 0.9]}, [2]),
    ],
)
def test_times_decide_the_anchors_in_a_job_and_from_its_record(tmp_path, times, calendar, window, anchors):
    with hpcreader.open(timed(tmp_path, times, calendar, **window)) as data:
        [batch] = data["train"]
    assert batch["x"].tolist() == [[row, row + 1] for row in anchors]
    assert hpcreader.replay(json.loads(json.dumps(data.record)), epoch=0, step=0).ids.tolist() == anchors


@pytest.mark.parametrize(
    ("times", "calendar", "window", "message"),
    [
        (range(9), "360_day", {"range": ["2000-01-31", None]}, '"2000-01-31" is no date of the 360_day calendar'),
        ([0.25, 69.25], "noleap", {"range": [2001, 2002]}, "the times are 2000-01-01T06:00 to 2000-03-11T06:00"),
        (range(9), "standard", {"range": ["2000-01-03"]}, r"should be \[from, to\], with null for an open end"),
        ([0, 59, 59], "360_day", {}, "a.h5:2, 2000-02-30, does not come after that of a.h5:1"),
        ([0, 1, 2.5, 4.1, 7], None, {}, "unevenly spaced"),
        (range(9), "standard", {"step": "2d"}, "is less than a step after"),
        (range(9), "standard", {"step": 6}, "has dates, so it should be such as"),
        ([0, 2, 4], None, {"step": 1}, "fit nowhere .* has 1 rows"),
    ],
)
def test_times_that_do_not_suit_are_named(tmp_path, times, calendar, window, message):
    with pytest.raises(hpcreader.ReaderError, match=message):
        hpcreader.open(timed(tmp_path, times, calendar, **window))


def test_check_counts_the_anchors_left_out(tmp_path):
    config = timed(tmp_path, [*range(12), *range(13, 21)], every=3, range=["2000-01-03", "2000-01-20"])
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    lines = command("check", tmp_path / "c.yaml").out.splitlines()
    assert lines[0].startswith("train: 4 samples")  # of the rows 2, 5, 8, 11, 14 and 17
    causes = "outside the range", "too near the end of a sequence", "over a gap"
    assert lines[2:5] == [f"  1 anchor left out: {cause}" for cause in causes]


def trajectories(folder, damaged=None, **keys):
    arrays = {"u": np.arange(48.0).reshape(3, 4, 4), "c": np.arange(12.0).reshape(3, 4), "s": np.array([5.0, 6, 7])}
    name = random_data.save(Random(0), folder / "a", "hdf5", arrays, damaged)
    reader = {"name": "hdf5", "data_filename": str(folder / name), "sample": "window", "window": {"axis": 1}}
    fields = {"u": {"offsets": [0, 1]}, "c": {"offsets": 0}, "s": {}}  # only its offsets say that "c" is not constant
    return made.config(reader | {"fields": fields, "shuffle": False} | keys, batch=99)


@pytest.mark.parametrize(
    ("damaged", "keys", "anchors"),
    [
        ({"s": (1,)}, {"max_bad_samples": 1}, [0, 1, 2, 8, 9, 10]),
        ({"u": (2, 1), "s": (0,)}, {"max_bad_samples": 2}, [4, 5, 6, 10]),
        ({"u": (0, 1)}, {"exclude": ["a.h5:0", "a.h5:1"]}, [2, 4, 5, 6, 8, 9, 10]),
        ({"s": (2,)}, {"fraction_of_data_to_use": 0.7, "split_seed": None}, [0, 1, 2, 4, 5, 6]),
        ({"u": (2, 1), "s": (0,)}, {"max_bad_samples": 1}, None),
        ({"u": (0, 1)}, {"exclude": ["a.h5:1"]}, None),
    ],
)
def test_damage_takes_the_windows_that_need_it(tmp_path, damaged, keys, anchors):
    config = trajectories(tmp_path, damaged, **keys)
    if anchors is None:
        with pytest.raises(hpcreader.DataError, match=r"a\.h5"):
            hpcreader.open(config)
        return
    with hpcreader.open(config) as data:
        [batch] = data["train"]
    for each in batch, *(hpcreader.replay(source, epoch=0, step=0) for source in (config, data.record)):
        assert each.ids.tolist() == each["c"].tolist() == anchors
        assert each["s"].tolist() == [5 + row // 4 for row in anchors]


def test_one_file_of_trajectories_is_split_whatever_split_by_says(tmp_path):
    with hpcreader.open(trajectories(tmp_path, validation_fraction=0.4, split_by="file", split_seed=None)) as data:
        assert [batch.ids.tolist() for batch in data["validate"]] == [[8, 9, 10]]


def test_a_written_list_has_the_files_that_the_role_was_dealt(tmp_path):
    files = [forms.write(tmp_path / f"{year}.h5", t=[year, year + 0.5]) for year in range(4)]
    reader = {"name": "hdf5", "sample_list": forms.listed(tmp_path, "all.txt", files), "sample": "window"}
    reader |= {"window": {"time": "t", "range": [2, 4]}, "fields": {"t": {"offsets": [0, 1]}}}
    (config := tmp_path / "c.yaml").write_text(json.dumps(made.config(reader)))
    assert command("list", "write", config, "--out", tmp_path / "new.txt").status == 0
    assert [word for word in (tmp_path / "new.txt").read_text().split() if word.endswith(".h5")] == files[2:]


def test_excluding_a_file_of_tokens_costs_no_memory_for_each(tmp_path):
    for name in "a.bin", "b.bin":
        with open(tmp_path / name, "wb") as file:
            file.truncate(2 * 10**8)
    reader = {"name": "raw", "stored": {"dtype": "<u2"}, "sample": "window", "window": {"every": 2048}}
    reader |= {"sample_list": forms.listed(tmp_path, "all.txt", ["a.bin", "b.bin"]), "exclude": ["a.bin"]}
    config = made.config(reader | {"fields": {"data": {"offsets": "0:2049"}}})
    tracemalloc.start()
    try:
        names = hpcreader.replay(config, epoch=0, step=0).names
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()
    assert {name.partition(":")[0] for name in names} == {"b.bin"}


MASKS = {
    "row": {"path": "seg", "offsets": 1},
    "rows": {"path": "seg", "offsets": [2, 1]},
    "trajectory": {"path": "wall"},
    "static": {"path": "land"},
}


def centred_patches(configs):
    with patch.object(filling, "EXTENT_BYTES", 1):  # so that a window's rows lie on several nodes
        return [running.run(config, {}, 0)["seen"]["train"][0] for config in configs]


def test_all_of_a_window_and_the_static_fields_get_the_patch_around_the_foreground(tmp_path):
    rng, u = np.random.default_rng(0), np.arange(3 * 6 * 12 * 14.0).reshape(3, 6, 1, 12, 14)
    inner = np.pad(np.eye(8 * 10, dtype="u1").reshape(-1, 8, 10), [(0, 0), (2, 2), (2, 2)])  # one voxel in each
    seg, wall, land = (inner[rng.integers(80, size=shape)] for shape in [(3, 6), 3, ()])
    file = str(tmp_path / forms.write(tmp_path / "a.h5", u=u, seg=seg, wall=wall, land=land, z=-u[0, 0, 0]))
    reader = {"name": "hdf5", "data_filename": file, "sample": "window", "window": {"axis": 1}}
    crop = {"height": 5, "width": 5, "fields": ["u", "z"], "foreground": {"field": "m", "p": 1}}
    cases = list(product(MASKS, [{}, {"preload": "background"}, {"max_mem": 0, "exchange": "allgather"}]))
    configs = []
    for kind, store in cases:
        mask = MASKS[kind] | {"kind": "mask"} | ({"file": file} if kind == "static" else {})
        fields = {"u": {"offsets": [-1, 0]}, "z": {"file": file, "path": "z"}, "m": mask}
        configs.append(
            made.config(reader | {"fields": fields, "transforms": [{"random_crop": crop}]}, data_store=store)
        )
    results = on_ranks(centred_patches, configs, ranks=2, nodes=2).results
    for (kind, _), config, *shares in zip(cases, configs, *results, strict=True):
        found = [sample for share in shares for batch in share for sample in batch]
        assert len(found) == 3 * {"row": 4, "rows": 3}.get(kind, 5)
        for anchor, arrays, *_ in found + running.described(hpcreader.replay(config, epoch=0, step=0)):
            run, step = divmod(anchor, 6)
            mask = seg[run, step + 1] if "row" in kind else wall[run] if kind == "trajectory" else land
            box = (..., *(slice(at - 2, at + 3) for at in np.argwhere(mask)[0]))
            masks = seg[run, [step + 2, step + 1]] if kind == "rows" else mask
            np.testing.assert_equal(
                arrays, {"u": u[run, step - 1 : step + 1][box], "z": -u[0, 0, 0][box], "m": masks[box]}
            )
