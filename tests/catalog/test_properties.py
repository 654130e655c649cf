import random
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcreader.catalog.lists import fingerprint, matching
from hpcreader.core.errors import ReaderError
from hpcreader.core.strings import Strings

READERS = ["image", "hdf5", "video", "detection"]
SEEDS = [
    "SINGLE-SAMPLE\n2\n/d\nlabels.txt\na.jpg\nmy b.jpg\n",
    "MULTI-SAMPLE_INCLUSION\n5 0 2\n/d\nnone\na.h5 4 0 1 ... 3 x\nb.h5 1 0 r/1\n",
    "MULTI-SAMPLE_INCLUSION_V2\n3 1\n/d\na.h5 3 ... 3\n",
    "CONDUIT_HDF5_EXCLUSION\n7 1 2\n/d\n/a.h5 3 1 x\n/b.h5 4 0\n",
    "a.jpg 1\nmy b.jpg 2\na.h5:1 3\n",
    "a.avi 1 0\na.avi 17 0\nb 3\n",
    "a.jpg a.xml\n",
]
PIECES = [*"\n\r\t /:-01\0\ufeffé\x85\u2003٣", "...", " ... ", "9" * 18, "9" * 30, ".h5", "./", "~x", "$HOME", ""]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lists")


@given(st.lists(st.tuples(st.sampled_from([0, 31, 70]), st.text("ab\0", max_size=3))), st.booleans())
def test_first_equal_agrees_with_python_even_if_every_hash_collides(parts, collide):
    strings = ["x" * length + end for length, end in parts]
    hashes = (lambda packed: np.zeros(len(packed), np.uint64)) if collide else matching._hashes
    with mock.patch.object(matching, "_hashes", hashes):
        assert matching.first_equal(Strings.of(strings)).tolist() == [strings.index(s) for s in strings]


@given(
    st.dictionaries(
        st.from_regex(r"[a1é][a1 é_:]{0,40}\.jpg", fullmatch=True), st.integers(-(10**17), 10**17), min_size=1
    ),
    st.randoms(),
)
def test_the_join_agrees_with_a_dict(load_in, folder, labels, rng):
    lines = [name + rng.choice([" ", "\t", "  "]) + str(label) for name, label in labels.items()]
    rng.shuffle(lines)
    catalog = load_in(folder, "\n".join(labels), labels=rng.choice(["\n", "\r\n", " \n\n"]).join(lines))
    assert dict(zip(catalog.names(np.arange(len(catalog))), catalog.labels.tolist(), strict=True)) == labels


def test_a_join_over_many_blocks(load):
    names = [f"c{i % 97}/{'long' * (i % 19)}{i}.jpg" for i in range(30_000)]
    lines = "\n".join(f"{names[i]} {i}" for i in np.random.default_rng(0).permutation(len(names)))
    assert np.array_equal(load("\n".join(names), labels=lines).labels, np.arange(len(names)))


def mutate(rng, text):
    for _ in range(rng.randrange(4)):
        start = rng.randrange(len(text) + 1)
        text = text[:start] + rng.choice(PIECES) + text[start + rng.choice([0, 0, 1, 2, 9, 99]) :]
    return text


def test_damaged_text_loads_or_is_refused_with_a_message(load):
    rng, loaded = random.Random(0), 0
    for _ in range(1500):
        labels = rng.choice([None, None, mutate(rng, rng.choice(SEEDS[4:]))])
        try:
            catalog = load(mutate(rng, rng.choice(SEEDS)), rng.choice(READERS), labels)
        except ReaderError as error:
            assert ".txt" in str(error)
            continue
        loaded += 1
        assert len(set(catalog.names(np.arange(len(catalog))))) == len(catalog) > 0
        assert len(fingerprint(catalog)) == 32
    assert loaded > 100


@settings(max_examples=150)
@given(st.sampled_from([b"", b"\x1f\x8b", b"\x1f\x8b\x08\0\0\0\0\0\0\3"]), st.binary(), st.sampled_from(READERS))
def test_any_bytes_load_or_are_refused_with_a_message(load_in, folder, magic, content, name):
    try:
        assert len(load_in(folder, magic + content, name))
    except ReaderError as error:
        assert "list.txt" in str(error)
