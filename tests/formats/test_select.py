"""`select`, `channels`, `kind: mask` and boxes of samples, in every layout, against NumPy's indexing."""

import h5py
import netCDF4
import numpy as np
import psutil
import pytest
from array_tools import Files, assert_same, numbers, save
from layouts import BY_PARTS, LAYOUTS

from hpcreader import extend
from hpcreader.config.indices import as_index
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.formats.arrays import stored_arrays
from hpcreader.formats.hdf5 import chunks, group_samples
from hpcreader.formats.raw import RawSource


@pytest.fixture
def path(tmp_path):
    return tmp_path / "values"


def random_index(rng, length):
    low, high = sorted(rng.choice(length + 1, 2, replace=False)) if length > 1 else (0, 1)
    listed = rng.integers(-length, length, rng.integers(1, 5)).tolist()
    choices = [
        listed[0],
        listed,
        sorted({each % length for each in listed}),
        ":",
        "::-1",
        "::-2",
        f"{low}:{high}",
        f"{low}::2",
    ]
    return choices[rng.integers(len(choices))]


def selected(sample, select):
    for axis, index in reversed(list(enumerate(select))):
        sample = np.take(sample, np.arange(sample.shape[axis])[as_index(index)], axis)
    return np.asarray(sample)


def random_field(rng, sample):
    """Return a spec, and a function that does the same to a sample."""
    select = [random_index(rng, length) for length in sample.shape[: rng.integers(sample.ndim + 1)]]
    shape, spec = selected(sample, select).shape, {"select": select}
    if rng.random() < 0.3:
        spec["shape"] = shape = [(1, *shape), (int(np.prod(shape)),)][rng.integers(2)]
    if shape and rng.random() < 0.3:
        spec |= {"dtype": "float64", "scale": [2, rng.integers(1, 9, shape[-1]).tolist()][rng.integers(2)]}
    if rng.random() < 0.3:
        spec["transpose"] = rng.permutation(len(shape)).tolist()

    def convert(sample):
        sample = selected(sample, select).reshape(shape)
        sample = sample.astype("f8") * spec["scale"] if "scale" in spec else sample
        return np.transpose(sample, spec.get("transpose", range(len(shape))))

    return spec, convert


def random_box(rng, shape):
    ends = (sorted(rng.integers(length + 2, size=2).tolist()) for length in shape[: rng.integers(len(shape) + 1)])
    return tuple(slice(low, high + bool(rng.integers(9)), [None, None, 2][rng.integers(3)]) for low, high in ends)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(2))
def test_any_cells_of_any_layout(path, monkeypatch, layout, seed):
    if seed % 2:  # small files then take the paths that large ones do
        for name, value in {
            "SCRATCH_BYTES": 200,
            "BAND_BYTES": 400,
            "PIECE_BYTES": 8,
            "MAX_PIECES": 3,
            "PLANE_BYTES": 0,
        }.items():
            monkeypatch.setattr(stored_arrays, name, value)
        monkeypatch.setattr(chunks, "LONG_CHUNK", 0)
        monkeypatch.setattr(chunks, "LARGE_CHUNK", 0)
    rng = np.random.default_rng([seed, list(LAYOUTS).index(layout)])
    shape = (rng.integers(3, 7), *rng.integers(2, 8, rng.integers(2, 4)))
    values = rng.integers(30_000, size=shape).astype(rng.choice(["<i2", ">i4", "<f4"]))
    options = LAYOUTS[layout](path, values, tuple(int(rng.integers(1 + n // 4, n + 1)) for n in shape))
    for sample, axis, samples in ("row", 0, values), ("window", 1, np.concatenate(values)), ("file", 0, values[None]):
        specs, converters = zip(*(random_field(rng, samples[0]) for _ in range(4)), strict=True)
        fields = {str(number): {"path": "data", **spec} for number, spec in enumerate(specs)}
        files = Files(path, sample=sample, window={"axis": axis}, fields=fields, **options)
        for rows in np.arange(len(samples)), np.unique(rng.integers(len(samples), size=len(samples))):
            data = files.read(rows)
            for name, convert in zip(fields, converters, strict=True):
                assert_same(data[name], np.array([convert(each) for each in samples[rows]]))
        row = int(rng.integers(len(samples)))
        expected = {name: convert(samples[row]) for name, convert in zip(fields, converters, strict=True)}
        boxes = {name: random_box(rng, expected[name].shape) for name in list(fields)[1:]}
        for name, part in (files.source.read_part(files.catalog, 0, row, boxes) or {}).items():
            assert_same(part, expected[name][boxes.get(name, ())])
            assert part.flags.c_contiguous


def bytes_read(work):
    before = psutil.Process().io_counters().read_chars
    return work(), psutil.Process().io_counters().read_chars - before


@pytest.mark.parametrize("layout", sorted(BY_PARTS.keys() - {"npy in Fortran order", "nii", "virtual"}))
def test_what_is_left_out_is_not_read(path, layout):
    values = np.random.default_rng(0).random((2, 8, 256, 128), "f4")
    options = BY_PARTS[layout](path, values, (1, 1, 64, 128))
    files = Files(path, fields={"data": {"select": [[7, 6], "::-1"], "transpose": [0, 2, 1]}}, **options)
    files.read([0])  # which checks a checksum, and maps the chunks
    expected = values[1, [7, 6], ::-1].transpose(0, 2, 1)
    data, size = bytes_read(lambda: files.read([1])["data"])
    assert_same(data[0], expected)
    assert size < 1.2 * expected.nbytes
    box = np.s_[:, 5:, 70:120]
    part, size = bytes_read(lambda: files.source.read_part(files.catalog, 0, 1, {"data": box}))
    assert_same(part["data"], expected[box])
    assert size < 0.4 * expected.nbytes


@pytest.mark.parametrize("layout", ["contiguous", "deflated npz", "nii.gz"])
def test_a_box_that_saves_no_reading_is_declined(path, layout):
    options = LAYOUTS[layout](path, numbers((3, 4, 5)), None)
    files = Files(path, fields={"data": {}, "flat": {"path": "data", "shape": [20]}}, **options)
    assert files.source.read_part(files.catalog, 0, 0, {"data": np.s_[:, :5], "flat": np.s_[:2,]}) is None
    assert (files.source.read_part(files.catalog, 0, 0, {"data": np.s_[:2,]}) is None) == (layout not in BY_PARTS)


@pytest.mark.parametrize(
    ("spec", "shape", "chosen"),
    [
        ({"select": [[4, 0], "0:2"]}, (2, 2, 7), (5, (4, 0))),
        ({"select": ["1:-1"], "dtype": "float64", "scale": 2}, (3, 6, 7), (5, (1, 2, 3))),
        ({"select": [":", [1, 2]]}, (5, 2, 7), None),
        ({"select": [-1, "0:2"]}, (2, 7), (5, (4,))),
        ({"select": [0, [1, 2]]}, (2, 7), (6, (1, 2))),
        ({"select": [[1, 2], 0]}, (2, 7), (5, (1, 2))),
        ({"select": [[1, 2]], "shape": [2, -1]}, (2, 42), (5, (1, 2))),
        ({"select": [[1, 2]], "shape": [-1]}, (84,), None),
        ({"select": [[1, 2]], "channels": "last"}, (7, 2, 6), None),
        ({"select": [":", ":", [6, 1]], "channels": "last"}, (2, 5, 6), (7, (6, 1))),
        ({"select": [":", ":", 3], "channels": "last"}, (5, 6), (7, (3,))),
        ({"select": [":", [3]], "transpose": [1, 0, 2], "channels": "first"}, (1, 5, 7), (6, (3,))),
    ],
    ids=str,
)
def test_the_chosen_channels_are_told(path, spec, shape, chosen):
    field = Files(save(path, {"x": numbers((2, 5, 6, 7))}), fields={"x": spec}).catalog.fields["x"]
    assert (field.shape, field.chosen_channels) == (shape, chosen)


def test_channels_that_are_last_come_first(path):
    values = numbers((2, 5, 6, 13))
    fields = {"x": {"select": [":", "1:", [9, 2]], "scale": [1, 2], "channels": "last"}}
    expected = np.moveaxis(values[:, :, 1:, [9, 2]] * np.float32([1, 2]), -1, 1)
    assert_same(Files(save(path, {"x": values}), fields=fields).read()["x"], expected)


def test_files_with_unequally_many_channels(tmp_path):
    paths = [save(tmp_path / f"{count}.h5", {"x": numbers((2, count, 3))}) for count in (4, 6)]
    for select, chosen in ([0, 2], (6, (0, 2))), ([0, -1], None):
        for order in paths, paths[::-1]:
            assert Files(*order, fields={"x": {"select": [select]}}).catalog.fields["x"].chosen_channels == chosen


@pytest.mark.parametrize("select", [[5], [-6], [[0, 5]], ["0:6"], ["-6:"], ["3:3"], [":", 6], [0, 0, 0]], ids=str)
def test_out_of_range_is_an_error_when_indexing(path, select):
    with pytest.raises(DataError, match=r'"select" of field "wind" \("x"\).*shape \(5, 6\)'):
        Files(save(path, {"x": numbers((2, 5, 6))}), fields={"wind": {"path": "x", "select": select}})


def test_packs_members_and_sequences(path):
    a, b = numbers((3, 4, 2)), numbers((3, 4), seed=1)
    table = np.zeros((3, 2), [("n", "i4"), ("v", "f4", (4,))])
    table["v"] = numbers((3, 2, 4))
    with h5py.File(save(path, {"g/a": a, "g/b": b, "table": table}), "r+") as file:
        file.create_dataset("seq", (3,), h5py.vlen_dtype("i4"))[:] = [np.arange(n, dtype="i4") for n in (3, 5, 4)]
    fields = {
        "all": {"path": "g/*", "select": [[3, 0]]},
        "pack": {"pack": [{"path": "g/a"}, {"path": "g/b"}], "select": [[3, 0]]},
        "member": {"path": "table/v", "select": [1, [3, 0]]},
        "tail": {"path": "seq", "select": ["-2:"]},
        "last": {"path": "seq", "select": [-1]},
    }
    data = Files(path, fields=fields).read()
    for name in ("all", "pack"):
        assert_same(data[name], np.hstack([a[:, [3, 0]].reshape(3, -1), b[:, [3, 0]]]))
    assert_same(data["member"], table["v"][:, 1, [3, 0]])
    assert ([row.tolist() for row in data["tail"]], data["last"].tolist()) == ([[1, 2], [3, 4], [2, 3]], [2, 4, 3])
    with pytest.raises(ConfigError, match="one or the other"):
        Files(path, fields={"f": {"pack": [{"path": "g/a", "select": [0]}], "select": [1]}})


@pytest.mark.parametrize("small", [0, 1 << 20])
def test_groups(path, monkeypatch, small):
    monkeypatch.setattr(group_samples, "SMALL_BYTES", small)
    values = [numbers((4, length), seed=length) for length in (5, 5, 7)]
    save(path, {f"{number}/x": each for number, each in enumerate(values)} | {"3/x": numbers((2, 5))})
    files = Files(path, sample="group", fields={"x": {"select": [[3, 1], "1:"]}})
    for ours, stored in zip(files.read([0, 1, 2])["x"], values, strict=True):
        assert_same(ours, stored[[3, 1], 1:])
    assert_same(files.source.read_part(files.catalog, 0, 2, {"x": np.s_[1:, 2:4]})["x"], values[2][1:2, 3:5])
    with pytest.raises(DataError, match=r'group "3".*"select" of field "x"'):
        files.read()


def test_a_variable_that_is_shorter_than_its_dimension(path):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", None), file.createDimension("cell", None)
        file.createVariable("long", "f4", ("time", "cell"))[:3, :4] = 1
        file.createVariable("short", "f4", ("time", "cell"))[:2, :2] = [[1, 2], [3, 4]]
    found = Files(path, fields={"short": {"select": [[3, 1]]}}).read()["short"]
    assert_same(found, np.float32([[np.nan, 2], [np.nan, 4], [np.nan, np.nan]]))


def test_a_mask_has_its_stored_ids_in_any_width(tmp_path):
    ids = np.array([[[0, 255], [3, 7]]])
    paths = [save(tmp_path / f"{dtype}.h5", {"seg": ids.astype(dtype)}) for dtype in ("u1", "u2")]
    with h5py.File(paths[0], "r+") as file:
        file["seg"].attrs.update(_FillValue=np.uint8(255), scale_factor=0.5)
    files = Files(*paths, fields={"seg": {"kind": "mask"}, "wide": {"path": "seg", "kind": "mask", "dtype": "int64"}})
    assert {field.kind for field in files.catalog.fields.values()} == {"mask"}
    assert_same(files.read()["seg"], np.uint16([*ids, *ids]))
    assert_same(files.read()["wide"], np.int64([*ids, *ids]))


def test_a_users_array_needs_only_to_read_rows(monkeypatch):
    values = numbers((5, 4, 3))

    class Array(extend.StoredArray):
        def read(self, rows, out):
            out[...] = values[rows]

    monkeypatch.setattr(RawSource, "tree", lambda *_: extend.SingleArrayTree(Array(values.dtype, values.shape)))
    for sample, expected in ("row", values[:, [2, 0]]), ("file", values[None, [2, 0]]):
        files = Files("/", name="raw", stored={"dtype": "f4"}, sample=sample, fields={"data": {"select": [[2, 0]]}})
        assert_same(files.read()["data"], expected)


def test_no_path_means_the_only_array(tmp_path):
    one, two = save(tmp_path / "1.h5", {"g/z": [1, 2]}), save(tmp_path / "2.h5", {"g/z": [3, 4], "lat": [5]})
    other = save(tmp_path / "3.h5", {"y": [6, 7]})
    fields = {"ground": {"path": None}}
    assert Files(one, other, sample="file", fields=fields).read()["ground"].tolist() == [[1, 2], [6, 7]]
    with pytest.raises(DataError, match='field "ground" needs a "path": one of g/z, lat'):
        Files(one, two, sample="file", fields=fields)
