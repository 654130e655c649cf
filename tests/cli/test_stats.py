import sys

import h5py
import made
import numpy as np
import pytest
import yaml
from launching import launch
from samples import forms

import hpcreader
from hpcreader.cli import main


def saved(folder, reader):
    (path := folder / "config.yaml").write_text(yaml.safe_dump({"data_reader": made.config(reader, batch=500)}))
    return str(path)


def test_ranks_find_what_numpy_does_in_the_training_rows_alone(tmp_path):
    rows = np.random.default_rng(0).normal(1e7, [[1], [2], [3]], (50, 3, 7))
    rows[3, 1, 2], rows[40:] = np.nan, 0
    files = [forms.write(tmp_path / f"{k}.h5", fields=part) for k, part in enumerate(np.split(rows, 5))]
    fields = {name: {"path": "fields", "offsets": offsets} for name, offsets in {"x": [0, 1], "y": 2}.items()}
    reader = {
        "name": "hdf5",
        "sample_list": forms.listed(tmp_path, "l.txt", files),
        "sample": "window",
        "fields": fields,
    }
    config = saved(tmp_path, reader | {"validation_fraction": 0.2, "split_seed": None})
    outcome = launch([sys.executable, "-m", "hpcreader", "stats", config, "--out", tmp_path / "stats.h5"], ranks=2)
    assert outcome.status == 0, outcome.err
    with h5py.File(tmp_path / "stats.h5") as file:
        for prefix in "", "x/", "y/":
            np.testing.assert_allclose(file[f"{prefix}mean"], np.nanmean(rows[:40], axis=(0, 2)), rtol=1e-14)
            np.testing.assert_allclose(file[f"{prefix}std"], np.nanstd(rows[:40], axis=(0, 2)), rtol=1e-8)


@pytest.mark.parametrize("select", [None, [[2, 0]], [[2, 0, 1]]])
def test_the_printed_step_standardises_every_channel(tmp_path, capsys, select):
    if select:
        rows = np.random.default_rng(0).normal([[10], [20], [30]], [[1], [2], [3]], (50, 3, 7))
        reader = {"name": "hdf5", "data_filename": str(tmp_path / forms.write(tmp_path / "a.h5", data=rows))}
        reader |= {"sample": "row", "fields": {"data": {"select": select}}}
    else:
        reader = made.images(tmp_path, size=(4, 5))
    out = tmp_path / "stats.npz"
    waiting = reader | {"transforms": [{"normalize": {"means": f"{out}:mean", "stddevs": f"{out}:std"}}]}
    assert main(["stats", saved(tmp_path, waiting), "--out", str(out)]) == 0
    for each in waiting, reader | {"transforms": yaml.safe_load(capsys.readouterr().out.splitlines()[-1])}:
        with hpcreader.open(saved(tmp_path, each)) as data:
            [batch] = data["train"]
        channels = batch["data"].transpose(0, 1).flatten(1).numpy()
        np.testing.assert_allclose(channels.mean(axis=1), 0, atol=1e-5)
        np.testing.assert_allclose(channels.std(axis=1), 1, atol=1e-5)
    assert main(["stats", saved(tmp_path, reader), "--out", str(out)]) == 1
