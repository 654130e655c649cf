"""Fields of unusual types and sizes, wherever the store puts them."""

import itertools
import os

import made
import numpy as np
import pytest
import torch
from launching import TESTS, on_ranks

import hpcreader


class Odd:
    def __init__(self, ragged):
        self.ragged = ragged

    def __len__(self):
        return 23

    def __getitem__(self, i):
        item = {"none": np.zeros((2, 0)), "flag": np.arange(3) == i % 3, "wave": np.complex64(i - 1j), "id": i}
        return item | ({"some": np.full((i % 3, 2), i, np.float16)} if self.ragged else {})


def wrong_samples(spill):
    stores = [{}, {"copies": "node"}, {"max_mem": 100}, {"max_mem": 100, "spill_dir": spill}]
    wrong, count = [], 0
    for ragged, exchange, store in itertools.product([False, True], ["direct", "allgather"], stores):
        dataset, settings = Odd(ragged), store | {"exchange": exchange}
        with hpcreader.cache(dataset, mini_batch_size=7, last_batch="short", device="cpu", **settings) as train:
            for batch in train:
                for place, i in enumerate(batch.ids.tolist()):
                    count += 1
                    if not all(torch.equal(batch[k][place], torch.as_tensor(v)) for k, v in dataset[i].items()):
                        wrong.append((ragged, settings, i))
    return wrong, count


def test_empty_bool_and_complex_fields_cross_uneven_nodes(tmp_path):
    wrong, counts = zip(*on_ranks(wrong_samples, str(tmp_path), ranks=3, nodes=2).results, strict=True)
    assert wrong == ([], [], [])
    assert sum(counts) == 16 * 23


def keys_by_parity(sample, rng):
    return sample | {f"key {int(sample['label']) % 2}": sample["label"]}


def first_error(config):
    with pytest.raises(hpcreader.DataError) as raised:
        hpcreader.open(config)
    return str(raised.value)


def test_a_call_whose_keys_vary_is_explained_on_every_node(tmp_path):
    call = [{"call": {"function": "test_odd_fields:keys_by_parity"}}]
    config = made.config(made.hdf5_rows(tmp_path) | {"transforms": call}, batch=40)
    paths = {"PYTHONPATH": os.pathsep.join([str(TESTS), str(TESTS / "job")])}
    first, second = on_ranks(first_error, config, ranks=2, nodes=2, env=paths).results
    assert first == second and "must give every sample the same keys" in first
