"""Samples that come from another node, where the parts of a mix differ."""

import made
import numpy as np
from launching import on_ranks

import hpcreader
from hpcreader.exchange import reply


def lengths_of_samples(config):
    reply.BULKY = 16
    with hpcreader.open(config) as data:
        batches = list(data["train"])
    samples = [pair for batch in batches for pair in zip(batch.ids.tolist(), batch["data"], strict=True)]
    assert all((values == sample).all() for sample, values in samples)
    return {sample: len(values) for sample, values in samples}


def test_a_bulky_field_of_one_part_joins_a_mix_in_which_it_varies(tmp_path):
    lengths = dict(enumerate([9] * 6 + [1, 2, 3, 4, 5, 6]))
    for sample, length in lengths.items():
        np.save(tmp_path / f"{'ab'[sample // 6]}{sample:02}.npy", np.full(length, sample, np.int32))
    parts = [{"data_file_pattern": f"{part}*.npy", "weight": 1} for part in "ab"]
    reader = {"name": "numpy", "data_filedir": str(tmp_path), "sample": "file", "mix": parts}
    one, other = on_ranks(lengths_of_samples, made.config(reader, batch=4), ranks=2, nodes=2).results
    assert one | other == lengths
