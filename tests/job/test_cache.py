"""hpcreader.cache, against DataLoader's own batches."""

import random
import threading
from collections import namedtuple

import numpy as np
import pytest
import torch
from launching import on_ranks
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms.functional import hflip, pil_to_tensor

import hpcreader

Pair = namedtuple("Pair", "left right")


class Items:
    def __init__(self, item, size=21):
        self.item, self.size, self.reads = item, size, 0

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.reads += 1
        return self.item(index)


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return (value.dtype, value.tolist()) if isinstance(value, torch.Tensor) else value


@pytest.mark.parametrize(
    "item",
    [
        lambda i: (torch.full((2, 3), i / 3), i),
        lambda i: {
            "x": np.arange(3, dtype=np.int16) + i,
            "meta": {"weight": i / 7, "name": f"né {i}", "odd": i % 2 > 0},
        },
        lambda i: [Pair(np.float32(i), torch.tensor([i, i])), "same"],
        lambda i: Pair(i, i + 0.5),
        lambda i: torch.tensor([i, -i]),
        lambda i: (list(range(i, i + 5)), [i, 0.5], b"\0\xff" * i),
        lambda i: [i, i + 1, 7],
        lambda i: (i, f"a Latin-1 file name, \udce9{i}.jpg"),
    ],
    ids=["tuple", "nested dict", "nested list", "named tuple", "bare tensor", "lists and bytes", "bare list", "name"],
)
def test_batches_have_dataloaders_structure_and_values(item):
    dataset = Items(item)
    with hpcreader.cache(dataset, mini_batch_size=8, seed=3, device="cpu") as train:
        batches = list(train)
    order = torch.cat([batch[:, 0] if torch.is_tensor(batch) else batch.ids for batch in batches]).tolist()
    assert order != sorted(order) == list(range(21))
    expected = list(DataLoader(dataset, 8, sampler=order))
    assert plain(batches) == plain(expected)
    assert plain(batches[0].to("cpu")) == plain(expected[0])
    if isinstance(expected[0], Pair):
        assert batches[0].right.tolist() == expected[0].right.tolist()


def test_an_item_of_another_shape_makes_a_list():
    dataset = Items(lambda i: (np.zeros(3 if i == 501 else 2), i), size=1000)
    with hpcreader.cache(dataset, mini_batch_size=100, device="cpu") as train:
        lengths = {int(i): len(x) for xs, labels in train for x, i in zip(xs, labels, strict=True)}
    assert lengths == dict.fromkeys(range(1000), 2) | {501: 3}


def test_lists_of_varying_length_give_a_tensor_for_each_item():
    with hpcreader.cache(Items(lambda i: (list(range(i)), i)), mini_batch_size=21, device="cpu") as train:
        [(tokens, lengths)] = train
    assert [row.tolist() for row in tokens] == [list(range(length)) for length in lengths]
    assert {row.dtype for row in tokens} == {torch.int64}


@pytest.mark.parametrize("item", [{0: 1, "data": 2}, {1: 1, "1": 2}, {"a/b": 1, "a": {"b": 2}}])
def test_parts_of_one_name_are_refused(item):
    with pytest.raises(hpcreader.DataError, match="two parts"):
        hpcreader.cache(Items(lambda i: item), mini_batch_size=4)


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_pillow_image_is_flipped_left_to_right(mode):
    image = Image.fromarray(np.arange(60, dtype=np.uint8).reshape(4, 5, 3)).convert(mode)
    flip = [{"horizontal_flip": {"p": 1}}]
    with hpcreader.cache(Items(lambda i: (image, i)), mini_batch_size=21, transforms=flip, device="cpu") as train:
        [(images, _)] = train
    assert torch.equal(images[0], pil_to_tensor(hflip(image)))


def test_random_augmentation_is_refused():
    coin = random.Random(0)
    with pytest.raises(hpcreader.ConfigError, match="freeze that augmentation"):
        hpcreader.cache(Items(lambda i: np.arange(3)[:: coin.choice([1, -1])]), mini_batch_size=4)


def test_transforms_augment_afresh_each_epoch():
    dataset = TensorDataset(torch.arange(64 * 12.0).reshape(64, 1, 3, 4), torch.arange(64))
    flip = [{"horizontal_flip": {"p": 0.5}}]
    with hpcreader.cache(dataset, mini_batch_size=64, shuffle=False, transforms=flip, device="cpu") as train:
        (first, _), (second, _) = [*train, *train]
    assert not torch.equal(first, second)
    assert torch.equal(first.sort().values, dataset.tensors[0])


def test_an_item_that_raises_is_named():
    with pytest.raises(hpcreader.DataError, match="item 501 raised ZeroDivisionError"):
        hpcreader.cache(Items(lambda i: 1 / (i - 501), size=1000), mini_batch_size=4)


def cached_epochs():
    dataset = Items(lambda i: (np.full(4, i), i), size=2000)
    with hpcreader.cache(dataset, batch_size_per_rank=50, validation_fraction=0.1, device="cpu") as train:
        pairs = [(x[:, 0].tolist(), y.tolist()) for role in (train, train.data["validate"]) for x, y in role]
    return dataset.reads, pairs


def test_ranks_share_the_reading():
    results = on_ranks(cached_epochs, ranks=2, nodes=2).results
    assert all(1000 <= reads < 1100 for reads, _ in results)
    assert all(x == y for _, pairs in results for x, y in pairs)
    assert sorted(i for _, pairs in results for _, y in pairs for i in y) == list(range(2000))


def test_a_refused_batch_size_leaves_nothing_open():
    before = set(threading.enumerate())
    with pytest.raises(hpcreader.ConfigError, match="fewer than one batch"):
        hpcreader.cache(Items(lambda i: i), mini_batch_size=64, last_batch="drop", device="cpu")
    assert set(threading.enumerate()) <= before
