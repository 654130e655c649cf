"""Subsets, splits and the last batch."""

import made
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hpcreader
from hpcreader.catalog.lists import read_listing
from hpcreader.config import load_config
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.listing import Listing
from hpcreader.core.strings import Strings
from hpcreader.order import select


def selected(counts, **keys):
    listing = Listing("list.txt", "/", Strings.of(map(str, range(len(counts)))), np.zeros(len(counts), np.uint32))
    roles = select(Reader(name="hdf5", **keys), Catalog(listing, {}, np.cumsum([0, *counts])))
    return {role: ids.tolist() for role, ids in roles.items()}


@given(st.integers(100, 40_000), st.integers(10, 100), st.integers(10, 40), st.integers(0, 2**64 - 1))
def test_roles_have_the_stated_sizes_and_share_nothing(size, used, held_out, seed):
    keys = {"fraction_of_data_to_use": used / 100, "validation_fraction": held_out / 100, "tournament_fraction": 0.1}
    roles, kept = selected([size], split_seed=seed, **keys), size * used // 100
    assert (len(roles["validate"]), len(roles["tournament"])) == (kept * held_out // 100, kept // 10)
    assert len(set().union(*roles.values())) == sum(map(len, roles.values())) == kept
    assert all(ids == sorted(ids) for ids in roles.values())


@given(st.lists(st.integers(0, 6), min_size=1, max_size=12), st.data())
def test_split_by_file_keeps_files_whole(counts, data):
    counts = [3, *counts, 1]
    files = np.repeat(np.arange(len(counts)), counts)
    roles = selected(counts, split_by="file", validation_fraction=0.5)
    assert sorted(roles["train"] + roles["validate"]) == list(range(len(files)))
    assert set(files[roles["train"]]).isdisjoint(files[roles["validate"]])
    wanted = data.draw(st.integers(1, len(files)))
    subset = selected(counts, split_by="file", absolute_sample_count=wanted)["train"]
    assert len(subset) == wanted
    assert sum(0 < taken < count for taken, count in zip(np.bincount(files[subset]), counts, strict=False)) <= 1


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("video", "".join(f"{k % 6}.avi {k + 1} 0\n" for k in range(18))),
        (
            "hdf5",
            "MULTI-SAMPLE_INCLUSION_V2\n18 18\n/d\n" + "".join(f"{k % 6}.h5 1 g{k}\n" for k in range(18)),
        ),
    ],
)
def test_a_file_on_several_lines_falls_on_one_side(tmp_path, name, text):
    (tmp_path / "list.txt").write_text(text)
    keys = {"name": name, "sample_list": str(tmp_path / "list.txt"), "validation_fraction": 0.34}
    reader = load_config(made.config(keys | ({} if name == "video" else {"split_by": "file"}))).reader[0]
    roles = select(reader, Catalog(read_listing(reader), {}))
    assert (len(roles["train"]), len(roles["validate"])) == (12, 6)
    assert set(roles["train"] % 6).isdisjoint(roles["validate"] % 6)


def test_a_smaller_subset_lies_within_a_larger_and_spans_the_list():
    small, large = (selected([1000], absolute_sample_count=count)["train"] for count in (100, 300))
    assert set(small) < set(large)
    assert {sample // 100 for sample in small} == set(range(10))
    assert small != selected([1000], absolute_sample_count=100, split_seed=1)["train"]


def test_no_split_seed_takes_the_head_and_splits_off_its_tail():
    roles = selected([100], fraction_of_data_to_use=0.29, validation_fraction=0.1, split_seed=None)
    assert roles == {"train": list(range(27)), "validate": [27, 28]}


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"absolute_sample_count": 11}, "is 11, but list.txt has only 10"),
        ({"validation_fraction": 0.05}, '"validate" with none of the 10 samples'),
        ({"fraction_of_data_to_use": 0.05}, '"train" with none'),
        ({"validation_fraction": 0.4, "split_by": "file"}, "none of the 2 files"),
    ],
)
def test_an_empty_role_is_refused(keys, said):
    with pytest.raises(hpcreader.ConfigError, match=said):
        selected([5, 5], **keys)


def epochs_of(role, count=2):
    return [[sample for batch in role for sample in batch.ids.tolist()] for _ in role.epochs(count)]


def test_a_split_is_unshuffled_and_does_not_move_with_the_seed(tmp_path):
    reader = made.hdf5_rows(tmp_path) | {"absolute_sample_count": 50, "validation_fraction": 0.2}
    seen = []
    for seed in 1, 2:
        with hpcreader.open(made.config(reader, seed=seed)) as data:
            train, validate = epochs_of(data["train"]), epochs_of(data["validate"])
            for batch in data["validate"]:
                assert np.array_equal(batch["data"], [made.row(sample) for sample in batch.ids.tolist()])
        assert validate[0] == validate[1] == sorted(validate[0])
        assert train[0] != train[1] and sorted(train[0]) == sorted(train[1])
        assert (len(set(train[0]) - set(validate[0])), len(validate[0])) == (40, 10)
        seen.append((train[0], validate[0]))
    assert seen[0][0] != seen[1][0] and seen[0][1] == seen[1][1]


def test_only_a_subset_is_read(tmp_path):
    reader = made.images(tmp_path)
    for sample in range(5, 23):
        (tmp_path / f"{sample}.png").unlink()
    with hpcreader.open(made.config(reader | {"absolute_sample_count": 5, "split_seed": None})) as data:
        assert sorted(epochs_of(data["train"])[0]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("rule", "last", "valid"),
    [
        ("short", [8, 9], [True] * 2),
        ("drop", [4, 5, 6, 7], [True] * 4),
        ("pad", [8, 9, 0, 1], [True] * 2 + [False] * 2),
    ],
)
def test_last_batch(tmp_path, rule, last, valid):
    reader = made.hdf5_rows(tmp_path, [10]) | {"shuffle": False, "last_batch": rule}
    with hpcreader.open(made.config(reader, batch=4)) as data:
        batches = list(data["train"])
        assert len(batches) == len(data["train"]) == (2 if rule == "drop" else 3)
    assert (batches[-1].ids.tolist(), batches[-1].valid.tolist(), batches[-1].global_size) == (last, valid, sum(valid))
    assert batches[-1]["label"].tolist() == last
