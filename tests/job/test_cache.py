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


MODULE_GENERATOR = np.random.default_rng(0)


class Jitter:
    state = np.random.RandomState(0)

    def __call__(self, index):
        return index + (self.state.rand() < 1e-9)


def holding(generator, draw):
    return lambda i: i + (draw(generator) < 1e-9)


@pytest.mark.parametrize(
    ("item", "named"),
    [
        (lambda i: i + (random.random() < 1e-9), "Python's global"),
        (lambda i: i + (np.random.rand() < 1e-9), "NumPy's global"),
        (lambda i: i + (torch.rand(()) < -1), "torch's global"),
        (lambda i: i + (i == 501 and random.random() < 1e-9), "item 501 draws from Python's global"),
        (lambda i: random.seed(np.random.randint(9)) or i, "global"),
        (lambda i: i + (MODULE_GENERATOR.random() < 1e-9), "of its own"),
        (Jitter(), "of its own"),
        (holding(random.Random(0), random.Random.random), "of its own"),
        (holding(torch.Generator(), lambda own: torch.rand((), generator=own) + 1), "of its own"),
        (lambda i: (random.random(), random.seed(i))[0], "two results"),
    ],
)
def test_augmentation_that_seldom_fires_is_refused(item, named):
    with pytest.raises(hpcreader.ConfigError, match=named):
        hpcreader.cache(Items(item, size=1000), mini_batch_size=4)


def seeded(index):
    random.seed(index), np.random.seed(index), torch.default_generator.manual_seed(index)
    return random.random(), np.random.rand(), torch.rand(()).item(), np.random.default_rng(index).random()


def test_seeding_from_the_index_is_sound_and_leaves_the_scripts_generators_alone():
    def draws():
        return random.random(), np.random.rand(), torch.rand(()).item()

    dataset, expected = Items(seeded, size=200), [seeded(i) for i in range(200)]
    next_draws = draws()
    seeded(199)
    with hpcreader.cache(dataset, mini_batch_size=200, shuffle=False, device="cpu") as train:
        assert draws() == next_draws
        [columns] = train
    assert list(zip(*(column.tolist() for column in columns), strict=True)) == expected
    assert dataset.reads < 260


@pytest.mark.parametrize("rows", [np.ones((21, 2)), torch.ones(21, 2)], ids=["numpy", "torch"])
def test_a_data_set_that_changes_its_items_in_place_is_refused(rows):
    with pytest.raises(hpcreader.ConfigError, match="in place"):
        hpcreader.cache(Items(lambda i: rows[i].__imul__(0.5)), mini_batch_size=4)


def test_an_item_that_changes_when_it_is_read_again_is_never_delivered():
    rows = np.ones((100, 2))
    dataset = Items(lambda i: rows[i].__imul__(0.5 if i == 2 else 1), size=100)
    with hpcreader.cache(dataset, mini_batch_size=100, max_mem=0, device="cpu") as train:  # noqa: SIM117
        with pytest.raises(hpcreader.ConfigError, match="item 2 twice"):
            list(train)


def test_a_buffer_that_every_read_fills_is_copied():
    buffer = np.zeros(50_000)
    with hpcreader.cache(Items(lambda i: buffer.fill(i) or (buffer, i), 200), mini_batch_size=200, threads=4) as train:
        [(rows, indices)] = train
    assert (rows == indices[:, None]).all()


@pytest.mark.parametrize("odd", [0, 501], ids=["probed", "met in the preload"])
@pytest.mark.parametrize(
    ("whole", "mixed"),
    [(1, 2.5), (2.5, 2**53), ([1, 2], [3, 4.5]), ([1.5, 2.5], [3, 4.5]), (np.arange(2), np.ones(2) / 4)],
)
def test_whole_numbers_may_stand_among_floats(odd, whole, mixed):
    items = [{"y": mixed if i == odd else whole, "i": i} for i in range(600)]
    with hpcreader.cache(items, mini_batch_size=600, shuffle=False, device="cpu") as train:
        [batch] = train
    values = torch.stack([y.double() for y in batch["y"]], 1) if isinstance(whole, list) else batch["y"]
    assert values.tolist() == [np.array(item["y"]).tolist() for item in items]
    assert batch["i"].dtype == torch.int64


def test_mixed_lists_of_varying_length_give_a_tensor_for_each_item():
    items = [{"y": [1, 2.5]}, {"y": [3]}, {"y": []}]
    with hpcreader.cache(items, mini_batch_size=3, shuffle=False, device="cpu") as train:
        assert [y.tolist() for batch in train for y in batch["y"]] == [[1, 2.5], [3], []]


@pytest.mark.parametrize("values", [[2**53 + 1, 0.5], [[2**53 + 1, 0.5], [1.5]]])
def test_no_whole_number_is_rounded(values):
    with pytest.raises(hpcreader.DataError, match="no float holds"):
        hpcreader.cache([{"y": y} for y in values], mini_batch_size=2)


class Graph:
    """Like PyTorch Geometric's Data, it has some of a tensor's methods and some of a dict's."""

    def detach(self):
        return self


class Keyed:
    def __len__(self):
        return 2

    def __getitem__(self, key):
        raise RuntimeError(key)


@pytest.mark.parametrize("item", [Graph(), (Keyed(), 1), {"x": None}, torch.eye(2).to_sparse()])
def test_an_item_that_cannot_be_taken_apart_is_told_what_can(item):
    with pytest.raises(hpcreader.DataError, match=r"item 0: .* cannot be stored.*make the data set return"):
        hpcreader.cache([item], mini_batch_size=1)


def test_items_cannot_be_held_encoded():
    with pytest.raises(hpcreader.ConfigError, match="hold: encoded"):
        hpcreader.cache([1], mini_batch_size=1, hold="encoded")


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
    from mpi4py import MPI

    rank = MPI.COMM_WORLD.rank
    for differing in list(range(50 + rank)), np.random.default_rng(rank).permutation(50).tolist():
        with pytest.raises(hpcreader.ConfigError, match="the ranks' data sets differ"):
            hpcreader.cache(differing, mini_batch_size=10)
    with hpcreader.cache([0.5 if i == 501 else i for i in range(600)], mini_batch_size=600, shuffle=False) as train:
        assert [batch[201].item() for batch in train] == [[201, 0.5][rank]]

    dataset = Items(lambda i: (np.full(4, i), i), size=2000)
    with hpcreader.cache(dataset, batch_size_per_rank=50, validation_fraction=0.1, device="cpu") as train:
        pairs = [(x[:, 0].tolist(), y.tolist()) for role in (train, train.data["validate"]) for x, y in role]
    return dataset.reads, pairs


def test_ranks_share_the_reading_of_one_data_set():
    results = on_ranks(cached_epochs, ranks=2, nodes=2).results
    assert all(1000 <= reads < 1100 for reads, _ in results)
    assert all(x == y for _, pairs in results for x, y in pairs)
    assert sorted(i for _, pairs in results for _, y in pairs for i in y) == list(range(2000))


def test_a_refused_batch_size_leaves_nothing_open():
    before = set(threading.enumerate())
    with pytest.raises(hpcreader.ConfigError, match="fewer than one step"):
        hpcreader.cache(Items(lambda i: i), mini_batch_size=64, last_batch="drop", device="cpu")
    assert set(threading.enumerate()) <= before
