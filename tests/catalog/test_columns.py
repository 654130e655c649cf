"""Lists and label files as tables. No data file is opened."""

import csv
import gzip
import io
import unicodedata

import numpy as np
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from hpcreader.catalog.indexing import with_labels
from hpcreader.catalog.lists import fingerprint, number_classes_together, read_listing
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError, ListError
from hpcreader.core.meter import Meter

TABLE = "file,species,weight,count\na.png,owl,1.5,3\nb c.png,jay,1234.25,1200\nd.png,owl,-0.125,5\n"
FIELDS = {
    "data": {"column": "file"},
    "label": {"column": "species", "kind": "class"},
    "weight": {"column": "weight"},
    "count": {"column": "count"},
}
BY_NUMBER = {name: spec | {"column": place} for place, (name, spec) in enumerate(FIELDS.items())}
NAMES = "a.png\nb c.png\nd.png\n"


def loaded(folder, text, fields=FIELDS, labels=None, starts=None, name="image", **keys):
    for file, key, content in ("list.csv", "sample_list", text), ("labels.csv", "label_filename", labels):
        if content is not None:
            (folder / file).write_bytes(content.encode() if isinstance(content, str) else content)
            keys[key] = str(folder / file)
    reader = Reader(name=name, fields=fields, **keys)
    return reader, with_labels(reader, Catalog(read_listing(reader), {}, starts), Meter())


@pytest.fixture
def table(tmp_path):
    return lambda *args, **keys: loaded(tmp_path, *args, **keys)[1]


def names(strings):
    return [strings[i] for i in range(len(strings))]


def assert_is_the_table(catalog):
    assert names(catalog.listing.entries) == ["a.png", "b c.png", "d.png"]
    assert (catalog.labels.tolist(), catalog.classes) == ([1, 0, 1], {"label": ["jay", "owl"]})
    assert {name: (values.dtype.name, values.tolist()) for name, values in catalog.values.items()} == {
        "weight": ("float32", [1.5, 1234.25, -0.125]),
        "count": ("int64", [3, 1200, 5]),
    }


SAVED = {
    "plain": TABLE,
    "windows": "\ufeff" + TABLE.replace("\n", "\r\n").removesuffix("\r\n"),
    "tabs": TABLE.replace(",", "\t"),
    "semicolons": TABLE.replace(",", ";"),
    "decimal commas": TABLE.replace(",", ";").replace("1.5", "1,5").replace(".25", ",25").replace(".125", ",125"),
    "quotes": "".join(",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in TABLE.splitlines()),
    "spaces": TABLE.replace(",", " , ").replace("owl", '"owl"'),
    "blank rows": TABLE.replace("\nb", "\n\n  \n,,,\nb") + "\n,,,\n",
    "title": "sep=,\nBirds of 2024,,,\n\nsource,the survey\n" + TABLE,
    "header case": TABLE.replace("file,species", "FILE,Species"),
    "spare separators": TABLE.replace("\n", ",\n").replace("count,", "count"),
    "other spellings": TABLE.replace("1.5", "+15e-1").replace(",5", ",+5"),
    "notes": TABLE.replace("\n", ",\n").replace("count,", "count,notes").replace("3,", '3,"seen twice,\nat ""dusk"""'),
    "words": TABLE.replace(",", " "),
    "gzip": gzip.compress(TABLE.encode()),
    "list header": "SINGLE-SAMPLE\n3\n.\n" + TABLE.partition("\n")[2],
}


@pytest.mark.parametrize("form", SAVED)
def test_forms_of_one_table(table, form):
    assert_is_the_table(table(SAVED[form], BY_NUMBER))
    if form != "list header":
        assert_is_the_table(table(SAVED[form]))
        assert_is_the_table(table(NAMES, labels=SAVED[form]))
        assert_is_the_table(table(NAMES, BY_NUMBER, labels=SAVED[form]))


def test_no_header_and_an_index_column(table):
    assert_is_the_table(table(TABLE.partition("\n")[2], BY_NUMBER))
    assert_is_the_table(table(TABLE.partition("\n")[2].replace(",", "  "), BY_NUMBER))
    indexed = "".join(f"{k or ''}\t{line}\n" for k, line in enumerate(TABLE.replace(",", "\t").splitlines()))
    assert_is_the_table(table(indexed))
    assert_is_the_table(table(indexed, {name: FIELDS[name] for name in ("label", "weight", "count")}))


def test_a_label_file_joins_by_name_and_its_other_rows_do_not_count(table):
    header, *rows = TABLE.splitlines()
    others = ["test.png,emu,,", "Total,,1235.625,1208", f"./{rows[0]}"]
    assert_is_the_table(table(NAMES, labels="\n".join([header, *rows[::-1], *others])))
    with pytest.raises(ListError, match=r'list.csv:4: "e.png" has no label in'):
        table(NAMES + "e.png\n", labels=TABLE)
    with pytest.raises(ListError, match=r'labels.csv:5: "a.png" has the label "owl, 2, 3", but line 2 gives it'):
        table(NAMES, labels=TABLE + "a.png,owl,2,3\n")


def test_rows_take_their_files_values_or_their_own(table):
    keys = {"starts": np.array([0, 2, 3]), "name": "hdf5", "sample": "row"}
    fields = {"x": {"path": "x"}, "y": {"column": (1, 2)}}
    assert table("a.h5 1 2\nb.h5 3 4\n", fields, **keys).values["y"].tolist() == [[1, 2], [1, 2], [3, 4]]
    labels = "b.h5,3,4\na.h5:1,5,6.5\na.h5:0,7,8\n"
    assert table("a.h5\nb.h5\n", fields, labels, **keys).values["y"].tolist() == [[7, 8], [5, 6.5], [3, 4]]


def test_types_and_vectors(table):
    fields = {
        "data": {"column": 0},
        "label": {"column": (1, 2)},
        "flags": {"column": (1, 2), "dtype": "float32"},
        "whole": {"column": 3, "dtype": "int16"},
        "scaled": {"column": 3, "scale": 0.5, "shape": (1,)},
        "exact": {"column": 4},
        "missing": {"column": 5, "dtype": "float64"},
    }
    catalog = table("a.png,TRUE,0,12.0,9007199254740993,0.1\nb.png,false,1,-3.0,1,NaN\n", fields)
    expected = {
        "label": np.int64([[1, 0], [0, 1]]),
        "flags": np.float32([[1, 0], [0, 1]]),
        "whole": np.int16([12, -3]),
        "scaled": np.float32([[6], [-1.5]]),
        "exact": np.int64([9007199254740993, 1]),
        "missing": np.array([0.1, np.nan]),
    }
    assert table("a.png 3.0\n", {"label": {"column": 1}}, num_labels=4).labels.tolist() == [3]
    assert catalog.labels is None and catalog.values.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(catalog.values[name], values, strict=True)


def test_which_file_has_a_column(table):
    pairs, mask = "a.png a_m.png\nb.png b_m.png\n", {"data": {"column": 0}, "mask": {"column": 1, "kind": "mask"}}
    for catalog in (
        table(pairs, mask, "b.png 7\na.png 4\n"),
        table(pairs, mask | {"label": {"column": 1}}, "b.png 7\na.png 4\n"),
        table("a.png\nb.png\n", mask | {"label": {"column": 2}}, "b.png b_m.png 7\na.png a_m.png 4\n"),
    ):
        assert (names(catalog.listing.columns.files["1"]), catalog.labels.tolist()) == (["a_m.png", "b_m.png"], [4, 7])
    swapped = table(pairs, {"mask": {"column": 0, "kind": "mask"}, "data": {"column": 1}})
    assert names(swapped.listing.entries) == ["a_m.png", "b_m.png"] and swapped.labels is None
    with pytest.raises(ConfigError, match=r"both .* have the column 1"):
        table("a.png 0.5\n", {"weight": {"column": 1}}, "a.png 3\n")
    with pytest.raises(ConfigError, match='"label" would be both'):
        table(TABLE, FIELDS, "a.png 1\nb c.png 1\nd.png 1\n")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1.5", "", ':2: field "weight" has nothing in column "weight"'),
        ("1.5", "n/a", ':2: field "weight" has "n/a" in column "weight", which is no plain number'),
        ("1200", '"1,200"', ':3: field "count" has "1,200"'),
        ("1200", "1,200", ":3: the row has 5 cells, not 4"),
        ("1.5", "1,5", ":2: the row has 5 cells, not 4"),
        ("1.5", "1e40", ":2: .* float32 cannot hold"),
        ("1200", "1" * 20, ":3: .* int64 cannot hold"),
        (",5\n", "\n", ":4: the row has 3 cells, not 4"),
        ("owl,1.5,3\nb c.png,jay", '"barn\nowl",1.5,3\n\nb c.png,', ':5: field "label" has nothing'),
        (",3\n", ',"3\n', ":2: a quote opens"),
        ("d.png", "", ':4: the sample\'s name, in column "file", is empty'),
        ("d.png", "./a.png", ':4: "./a.png" is listed twice: it is also on line 2'),
        ("jay", "Owl", 'has the classes "Owl" and "owl"'),
        ("weight", "weigth", 'unknown column "weight": did you mean "weigth"'),
        ("count", "weight", 'the columns 2 and 3 are both "weight"'),
        (TABLE.partition("\n")[0], "", "no header names it, and the columns are 0 to 3"),
        (TABLE.partition("\n")[2], "", "has a header but no rows"),
        (TABLE, TABLE.replace(",", ";").replace("1200", "1.200"), ":3: .* remove the point if it parts thousands"),
        (TABLE, TABLE.replace(",", " ").replace("jay", "blue jay"), ":3: .* has 5 columns, not 4"),
    ],
)
def test_faults_have_their_lines(table, old, new, message):
    with pytest.raises(ListError, match=message):
        table(TABLE.replace(old, new))


def test_faults_of_fields(table):
    with pytest.raises(ListError, match='give the field "kind: class"'):
        table(TABLE, {"label": {"column": "species"}})
    with pytest.raises(ListError, match=r':2: field "w" has "1.5" .* int64 cannot hold'):
        table(TABLE, {"w": {"column": "weight", "dtype": "int64"}})
    with pytest.raises(ListError, match=r':3: field "label" is 1200, but num_labels allows 0 to 9'):
        table(TABLE, {"label": {"column": "count"}}, num_labels=10)
    with pytest.raises(ConfigError, match="takes one column"):
        table(TABLE, {"data": {"column": (2, 3)}})
    assert names(table("a.pgn,owl\nb.png,jay\n", {"data": {"column": 0}}).listing.entries) == ["a.pgn", "b.png"]


def test_classes_are_numbered_over_all_readers(tmp_path):
    fields = {"label": {"column": 1, "kind": "class"}, "two": {"column": (1, 2), "kind": "class", "dtype": "uint8"}}
    decomposed = unicodedata.normalize("NFD", "émeu")
    train = loaded(tmp_path, f"a.png,owl,x\nb.png,émeu,owl\nc.png,{decomposed},X\n", fields)
    test = loaded(tmp_path, "d.png,owl,jay\ne.png,jay,jay\n", fields, num_labels=3)
    plain = loaded(tmp_path, "f.png 9\n", None)
    first, second, third = number_classes_together(*zip(train, test, plain, strict=True))
    assert first.classes == second.classes == {"label": ["jay", "owl", "émeu"], "two": ["X", "jay", "owl", "x", "émeu"]}
    assert (first.labels.tolist(), second.labels.tolist()) == ([1, 2, 2], [1, 0]) and third is plain[1]
    np.testing.assert_array_equal(second.values["two"], np.uint8([[2, 1], [1, 1]]), strict=True)
    more = loaded(tmp_path, "g.png,wren,x\n", fields)
    with pytest.raises(ConfigError, match="4 classes, but num_labels is 3"):
        number_classes_together(*zip(train, test, more, strict=True))


def test_the_fingerprint_covers_columns(table):
    prints = [fingerprint(table(TABLE.replace(*change))) for change in [("", ""), ("1.5", "2"), ("owl", "tit")]]
    assert len(set(prints)) == 3 and fingerprint(table(SAVED["quotes"], BY_NUMBER)) == prints[0]
    assert fingerprint(table("a.png,3\n", {"label": {"column": 1}})) == fingerprint(table("a.png 3\n", None))

    def section(letter, *numbers):
        return letter + np.array([len(numbers), *numbers], "<i8").tobytes()

    fields = {"data": {"column": 0}, "m": {"column": 1}, "c": {"column": 2, "kind": "class"}}
    specified = [
        section(b"E", 5) + b"a.png",
        section(b"P", 5) + b"m.png",
        section(b"N", 1, 5) + b"cint64" + section(b"V", 1) + bytes(8),
        section(b"W", 1, 3) + b"cowl",
    ]
    assert fingerprint(table("a.png m.png owl\n", fields)) == xxhash.xxh3_128_hexdigest(b"".join(specified))


WORDS = st.text('ab ,;"\n\té', min_size=1, max_size=6).map(lambda word: f"x{word}y")


@given(
    st.lists(st.tuples(WORDS, st.floats(width=32, allow_nan=False)), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.permutations(range(3)),
)
def test_whatever_a_csv_writer_writes(tmp_path_factory, rows, separator, order):
    rows = [(f"{k}.png", f"{k}{word}", number) for k, (word, number) in enumerate(rows)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([row[k] for k in order] for row in [("f", "c", "n"), *rows])
    fields = {"data": {"column": "f"}, "c": {"column": "c", "kind": "class"}, "n": {"column": "n"}}
    catalog = loaded(tmp_path_factory.getbasetemp(), text.getvalue(), fields)[1]
    words = [catalog.classes["c"][number] for number in catalog.values["c"]]
    assert list(zip(names(catalog.listing.entries), words, catalog.values["n"].tolist(), strict=True)) == rows
