"""docs/order.md, written again in plain Python, and the golden files that pin it.

A golden file is a stored format: if one of these tests fails, users' states and records no longer hold. Add
an order version, never just the file.
"""

import json
import struct
from decimal import Decimal
from hashlib import sha256
from pathlib import Path

import made
import numpy as np
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

import hpcreader
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.listing import Listing
from hpcreader.core.strings import Strings
from hpcreader.order import Order, select

GOLDEN = Path(__file__).with_name("golden")
WORD = 2**64


def key(seed, purpose, role, epoch):
    return int.from_bytes(
        sha256("\n".join(["hpcreader", purpose, str(seed), str(epoch), role]).encode()).digest()[:8], "little"
    )


def word(key, i):
    z = (key + (i + 1) * 0x9E3779B97F4A7C15) % WORD
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % WORD
    z = (z ^ z >> 27) * 0x94D049BB133111EB % WORD
    return z ^ z >> 31


def permute(n, key, positions):
    if n <= 16_384:
        values = sorted(range(n), key=lambda number: word(key, number))
        return [values[p] for p in positions]
    return [feistel(n, key, p) for p in positions]


def feistel(n, key, p):
    lows = 1 << n.bit_length() // 2
    highs = (n + lows - 1) // lows
    high, low = divmod(p, lows)
    for r in range(4):
        high = (high + word(key, r * (lows + highs) + low) % highs) % highs
        low ^= word(key, r * (lows + highs) + lows + high) % lows
    p = high * lows + low
    return p if p < n else feistel(n, key, p)


def selection(units, split_seed=0, fraction_of_data_to_use=1, absolute_sample_count=None, **splits):
    """Each unit is a list of ids."""

    def part(fraction, whole):
        return int(Decimal(repr(fraction)) * whole)

    u = len(units)
    line = [
        units[p] for p in (range(u) if split_seed is None else permute(u, key(split_seed, "split", "", 0), range(u)))
    ]
    kept = line[: part(fraction_of_data_to_use, u)]
    if absolute_sample_count:
        kept = []
        while (wanted := absolute_sample_count - sum(map(len, kept))) > 0:
            kept.append(line[len(kept)][:wanted])
    second = len(kept) - part(splits.get("tournament_fraction", 0), len(kept))
    first = second - part(splits.get("validation_fraction", 0), len(kept))
    roles = {"train": kept[:first], "validate": kept[first:second], "tournament": kept[second:]}
    return {role: sorted(sample for unit in chosen for sample in unit) for role, chosen in roles.items() if chosen}


def draw(key, sample, j):
    return (word(word(key, sample), j) >> 11) * 2.0**-53


def digest(ids, start=0):
    total = 0
    for position, sample in enumerate(ids, start):
        t = ((position + 1) * 0x9E3779B97F4A7C15 + sample) % WORD
        t ^= t >> 32
        t = t * (t | 1) % WORD
        total += t ^ t >> 29
    return f"{total % WORD:016x}"


def golden(name):
    return json.loads((GOLDEN / f"{name}.json").read_text(encoding="utf-8"))


def test_words_are_splitmix64s():
    assert [word(1234567, i) for i in range(2)] == [6457827717110365317, 3203168211198807973]


def test_the_literal_order_in_the_docs():
    literal = "0 5 9 1 3 4 2 6 7 8"
    assert " ".join(map(str, Order("train", 42, True, 10).ids_at(0, np.arange(10)))) == literal
    assert literal in (GOLDEN.parents[2] / "docs" / "order.md").read_text()


@pytest.mark.parametrize("case", golden("order"), ids=lambda case: str(case["size"]))
def test_golden_order(case):
    role, seed, epoch, size, positions = (case[name] for name in ("role", "seed", "epoch", "size", "positions"))
    assert Order(role, seed, True, size).ids_at(epoch, np.array(positions)).tolist() == case["ids"]
    assert permute(size, key(seed, "shuffle", role, epoch), positions) == case["ids"]


@pytest.mark.parametrize("case", golden("draws"), ids=lambda case: str(case["id"]))
def test_golden_draws(case):
    role, seed, epoch, sample = (case[name] for name in ("role", "seed", "epoch", "id"))
    order, ids = Order(role, seed, True, 1), np.array([7, sample])
    assert [rows[1].tolist() for rows in order.draws(epoch, ids, [3, 1])] == case["transforms"]
    assert order.clip_draws(epoch, ids)[1] == case["clip"] == draw(key(seed, "clip", role, epoch), sample, 0)
    for t, draws in enumerate(case["transforms"]):
        assert [draw(key(seed, f"transform {t}", role, epoch), sample, j) for j in range(len(draws))] == draws


@given(st.integers(1, 300) | st.integers(16_385, 10**8), st.integers(0, WORD - 1), st.integers(0, 10**6), st.text())
def test_any_order_follows_the_docs(size, seed, epoch, role):
    positions = [0, size // 3, size - 1]
    expected = permute(size, key(seed, "shuffle", role, epoch), positions)
    assert Order(role, seed, True, size).ids_at(epoch, np.array(positions)).tolist() == expected


@given(
    st.lists(st.integers(0, 3), max_size=9),
    st.sampled_from(["sample", "file"]),
    st.sampled_from([{}, {"fraction_of_data_to_use": 0.58}, {"absolute_sample_count": 41}]),
    st.sampled_from([0, 9, None]),
    st.sampled_from([0, 0.1]),
)
def test_any_selection_follows_the_docs(counts, split_by, subset, split_seed, tournament):
    starts = np.cumsum([0, *counts, *[2] * 50])
    files = [list(range(starts[e], starts[e + 1])) for e in range(len(starts) - 1)]
    units = [file for file in files if file] if split_by == "file" else [[sample] for sample in range(starts[-1])]
    keys = subset | {"split_seed": split_seed, "validation_fraction": 0.29, "tournament_fraction": tournament}
    listing = Listing("list.txt", "/", Strings.of(map(str, files)), np.zeros(len(files), np.uint32))
    roles = select(Reader(name="hdf5", split_by=split_by, **keys), Catalog(listing, {}, starts))
    assert {role: ids.tolist() for role, ids in roles.items()} == selection(units, **keys)


#: The setting, and then the rows that stand for the golden job's 43.
CONTENT = "20805e47:" + "".join(
    xxhash.xxh3_64_hexdigest(made.row(sample).tobytes() + struct.pack("<q", sample % 10))[:4]
    for sample in [int(f"{k:05b}"[::-1], 2) * 43 // 32 for k in range(32)]
)


def golden_job(folder):
    reader = made.hdf5_rows(folder, [20, 20, 3]) | {"validation_fraction": 0.2, "split_seed": 3}
    return made.config(reader, seed=42, run_record=str(folder / "run.json"))


def test_golden_state_and_digest(tmp_path):
    chosen = selection([[sample] for sample in range(43)], split_seed=3, validation_fraction=0.2)["train"]
    expected = [chosen[p] for p in permute(35, key(42, "shuffle", "train", 7), range(35))]
    sections = (
        struct.pack("<c4q", b"E", 3, 8, 8, 8) + b"part0.h5part1.h5part2.h5" + struct.pack("<c4q", b"C", 3, 20, 20, 3)
    )
    state = golden("state")
    assert state["list"] == xxhash.xxh3_128_hexdigest(sections)
    assert state["selection"] == xxhash.xxh3_64_hexdigest(struct.pack("<35q", *chosen))
    with hpcreader.open(golden_job(tmp_path)) as data:
        train = data["train"]
        train.set_epoch(7)
        batches = iter(train)
        assert next(batches).ids.tolist() + next(batches).ids.tolist() == expected[:16]
        assert train.state_dict() == state | {"version": 2, "list": f"{state['list']}:{CONTENT}"}
        assert train.stats()["digests"] == {7: digest(expected[:16])}
        train.load_state_dict(state)
        assert [sample for batch in train for sample in batch.ids.tolist()] == expected[16:]
        assert train.stats()["digests"] == {7: digest(expected[16:], 16)} == {7: "0899990c5ec6fc19"}


def test_golden_record(tmp_path):
    with hpcreader.open(golden_job(tmp_path)) as data:
        batch = next(iter(data["train"]))
    record = json.loads((GOLDEN / "record.json").read_text().replace("/data", str(tmp_path)))
    today = json.loads((tmp_path / "run.json").read_text())
    assert (today["readers"][0].pop("content"), today["config"].pop("last_batch")) == (CONTENT, "short")
    today["config"]["reader"][0]["last_batch"] = "short"
    assert today == record | {"hpcreader_run_record": 2}
    assert made.samples_of(hpcreader.replay(record, epoch=0, step=0)) == made.samples_of(batch)


def test_transforms_take_their_draws_as_the_docs_say(tmp_path):
    transforms = [
        {"horizontal_flip": {"p": 0.5}},
        {"center_crop": {"height": 4, "width": 4}},
        {"vertical_flip": {"p": 0.3}},
    ]
    config = made.config(made.images(tmp_path, size=(6, 6)) | {"transforms": transforms}, batch=23, seed=8)
    batch = hpcreader.replay(config, epoch=2, step=0)
    for sample, image in zip(batch.ids.tolist(), batch["data"].numpy(), strict=True):
        across, down = (
            -1 if draw(key(8, f"transform {t}", "train", 2), sample, 0) < p else 1 for t, p in enumerate([0.5, 0.3])
        )
        assert np.array_equal(image.transpose(1, 2, 0), made.picture(sample, (6, 6))[1:5, 1:5][::down, ::across])
