"""`max_bad_samples`: damaged content leaves holes, and nothing else is forgiven."""

import errno
import os
import re
from unittest import mock

import h5py
import made
import numpy as np
import pytest
from launching import on_ranks

import hpcreader

BAD_IMAGES, BAD_ROWS = {3, 11, 20}, set(range(16, 24))


def damage_images(folder):
    os.truncate(folder / "3.png", 60)
    (folder / "11.png").write_bytes(b"")
    (folder / "20.png").write_text("<html>404</html>")


def damage_chunk(folder):
    with h5py.File(folder / "part0.h5") as file:
        chunk = file["data"].id.get_chunk_info(2)
    with open(folder / "part0.h5", "r+b") as file:
        file.seek(chunk.byte_offset + chunk.size // 2)
        file.write(b"\xff" * 8)


def epoch(config):
    """For each step, its samples, which of them are valid, and its global size."""
    with hpcreader.open(config) as data:
        steps = [(made.samples_of(batch), batch.valid.tolist(), batch.global_size) for batch in data["train"]]
        assert len(steps) == len(data["train"])
    return steps


@pytest.fixture(params=["images", "gzip"])
def damaged(request, tmp_path):
    """A reader, the ids that are damaged, and the steps from before the damage."""
    if request.param == "images":
        reader, damage, bad = made.images(tmp_path), damage_images, BAD_IMAGES
    else:
        reader, damage, bad = (
            made.hdf5_rows(tmp_path, (40, 9), chunks=(8, 6), compression="gzip"),
            damage_chunk,
            BAD_ROWS,
        )
    before = [samples for samples, *_ in epoch(made.config(reader))]
    damage(tmp_path)
    return reader, bad, [[sample for sample in step if sample[0] not in bad] for step in before]


@pytest.mark.parametrize("max_mem", [None, 0])
def test_damaged_samples_leave_holes_and_each_is_reported(damaged, max_mem, logged):
    reader, bad, expected = damaged
    steps = epoch(made.config(reader | {"max_bad_samples": len(bad)}, data_store={"max_mem": max_mem}))
    assert [samples for samples, *_ in steps] == expected
    assert [size for *_, size in steps] == list(map(len, expected))
    reports = [re.match(r'skipped \S+txt:\d+: \S+, sample "(?:part0.h5:)?(\d+)', line) for line in logged]
    assert [int(report[1]) for report in reports if report] == sorted(bad)


def test_pad_fills_the_holes_and_marks_them(damaged):
    reader, _, expected = damaged
    steps = epoch(made.config(reader | {"max_bad_samples": 100}, last_batch="pad"))
    sound = dict(sample for step in expected for sample in step)
    for (samples, valid, size), real in zip(steps, expected, strict=True):
        assert (len(samples), size) == (8, len(real))
        assert [sample for sample, counts in zip(samples, valid, strict=True) if counts] == real
        assert all(sound[sample] == values for sample, values in samples)


def test_one_too_many_is_an_error(damaged):
    reader, bad, _ = damaged
    with pytest.raises(hpcreader.DamagedSample, match=rf"damaged than max_bad_samples \({len(bad) - 1}\)"):
        epoch(made.config(reader | {"max_bad_samples": len(bad) - 1}))
    with pytest.raises(hpcreader.DamagedSample, match=r'txt:\d+: \S+, sample "'):
        epoch(made.config(reader))


def test_a_missing_image_is_not_forgiven(tmp_path):
    reader = made.images(tmp_path) | {"max_bad_samples": 100}
    (tmp_path / "5.png").unlink()
    with pytest.raises(hpcreader.DataError, match=r'sample "5.png": No such file') as caught:
        epoch(made.config(reader))
    assert not isinstance(caught.value, hpcreader.DamagedSample)


def test_a_chunk_that_cannot_be_fetched_is_not_forgiven(tmp_path):
    reader = made.hdf5_rows(tmp_path, (40,), chunks=(8, 6), compression="gzip") | {"max_bad_samples": 100}
    broken = mock.patch("os.preadv", side_effect=OSError(errno.EIO, os.strerror(errno.EIO)))
    with broken, pytest.raises(hpcreader.DataError, match="Input/output error") as caught:
        epoch(made.config(reader | {"fields": ["data"]}))
    assert not isinstance(caught.value, hpcreader.DamagedSample)


def test_damage_after_preload_is_not_forgiven(tmp_path):
    reader = made.images(tmp_path) | {"max_bad_samples": 100}
    with hpcreader.open(made.config(reader, data_store={"max_mem": 0})) as data:
        damage_images(tmp_path)
        with pytest.raises(hpcreader.DataError, match="the file was changed"):
            list(data["train"])


def epochs(configs):
    results = []
    for config in configs:
        try:
            results.append(epoch(config))
        except hpcreader.DamagedSample as error:
            results.append(str(error))
    return results


def test_ranks_agree_on_the_holes_and_count_them_together(tmp_path):
    images = made.images(tmp_path)
    rows = made.hdf5_rows(tmp_path, (40, 9), chunks=(8, 6), compression="gzip")
    damage_images(tmp_path)
    damage_chunk(tmp_path)
    configs = [
        made.config(reader | {"max_bad_samples": 8}, last_batch=last, data_store={"exchange": exchange})
        for reader in (images, rows)
        for last, exchange in (("short", "direct"), ("pad", "allgather"))
    ]
    outcome = on_ranks(epochs, [*configs, made.config(images | {"max_bad_samples": 2})], ranks=2, nodes=2)
    *passes, errors = zip(*outcome.results, strict=True)
    for config, ranks in zip(configs, passes, strict=True):
        alone = epoch(config)
        for part in (0, 1):
            assert made.joined([[step[part] for step in steps] for steps in ranks]) == [step[part] for step in alone]
        assert np.array_equal([[step[2] for step in steps] for steps in ranks], [[step[2] for step in alone]] * 2)
    assert all("more samples are damaged than max_bad_samples (2)" in error for error in errors)
    assert outcome.err.count("hpcreader: skipped ") == 2 * len(BAD_IMAGES) + 2 * len(BAD_ROWS)
