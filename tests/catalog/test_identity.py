import gzip
import struct

import numpy as np
import pytest
import xxhash

from hpcreader.catalog.finding import SampleFinder
from hpcreader.catalog.lists import fingerprint

PLAIN = "owl/1.jpg 4\ntit/7.jpg 0\n"
GROUPS = "CONDUIT_HDF5_INCLUSION\n3 0 2\n/d\na.h5 2 0 r/1 x:y\nb.h5 1 0 r/1"


def test_the_fingerprint_is_as_specified(load):
    specified = b"E" + struct.pack("<3q", 2, 9, 9) + b"owl/1.jpgtit/7.jpg" + b"L" + struct.pack("<3q", 2, 4, 0)
    assert fingerprint(load(PLAIN)) == xxhash.xxh3_128_hexdigest(specified) == "851c24a7d6104ad9464c11c6da0c2474"
    assert fingerprint(load(GROUPS, "hdf5")) == "1607b13e2a61083b406edd6f3323e4a4"
    assert fingerprint(load("a 17 1\na 2", "video")) == "2fd97bdb6398fe66031e39e7c8e04992"


@pytest.mark.parametrize(
    "same",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n\r\n"),
        gzip.compress(PLAIN.encode(), mtime=0),
        "SINGLE-SAMPLE\n2\n/elsewhere\n" + PLAIN,
        "OLD\n2 0 2\n/d\n/owl/1.jpg 4\n/tit/7.jpg 0",
        "/lustre/x/owl/1.jpg 4\n/lustre/x/tit/7.jpg 0",
    ],
)
def test_the_form_and_the_folder_do_not_count(load, same):
    assert fingerprint(load(same)) == fingerprint(load(PLAIN))


def test_names_order_and_labels_count(load):
    images = [PLAIN, "tit/7.jpg 0\nowl/1.jpg 4", PLAIN.replace("4", "5"), "owl/1.jpg\ntit/7.jpg", "ab\nc", "a\nbc"]
    catalogs = [*map(load, images), load("/d/a1\n/d/a2"), load("/d/b1\n/d/b2")]
    catalogs += [load("a.h5\nb.h5", "hdf5", starts=np.array(starts)) for starts in ([0, 1, 3], [0, 2, 3], [0, 1, 2])]
    catalogs += [load(text, "hdf5") for text in ("a.h5\nb.h5", GROUPS, GROUPS.replace("x:y", "z"))]
    catalogs += [load(text, "video") for text in ("a 1 0", "a 2 0", "a 0")]
    assert len(set(map(fingerprint, catalogs))) == len(catalogs)


def test_a_file_with_no_samples_does_not_count(load):
    with_empty = load("a.h5\ne.h5\nb.h5", "hdf5", starts=np.array([0, 2, 2, 3]))
    assert fingerprint(with_empty) == fingerprint(load("a.h5\nb.h5", "hdf5", starts=np.array([0, 2, 3])))


def find_samples(catalog, name):
    return SampleFinder(catalog, [name]).find(name)


def test_find_samples(load):
    rows = load("a.h5\nt:1.h5", "hdf5", starts=np.array([0, 2, 14]))
    clips, groups = load("a 17 0\nb 0\na 1 0", "video"), load(GROUPS, "hdf5")
    for catalog in load(PLAIN), rows, clips, groups:
        for sample, name in enumerate(catalog.names(np.arange(len(catalog)))):
            assert find_samples(catalog, name).tolist() == [sample]
        for name in "", "owl", "a.h5:2", "a.h5:01", "a:2", "a.h5:-1", "owl/1.jpg:0", "\udcff":
            assert find_samples(catalog, name).tolist() == []
    assert find_samples(rows, "a.h5").tolist() == find_samples(groups, "a.h5").tolist() == [0, 1]
    assert find_samples(clips, "a").tolist() == [0, 2]
