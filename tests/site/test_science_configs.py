"""The scientists' configs in sample_lists/, on two nodes, over small data of the real layout.

Each maker writes its data, and gives a function from a sample's name to its fields, as another library reads them.
"""

from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from launching import on_ranks
from order.kinds import command
from PIL import Image
from samples import forms, running

CONFIGS = Path(__file__).parents[2] / "sample_lists"
RNG = np.random.default_rng(0)
CROP = "reader.0.transforms.0"
#: The variable that names each one's data, and the overrides that suit it to so little.
JOBS = {
    "fourcastnet": ("ERA5", {}),
    "anemoi": ("ANEMOI", {"ranks_per_replica": 2, "shard": {"grid": [2]}}),
    "the_well": ("WELL", {"mini_batch_size": 4}),
    "deepcam": ("DEEPCAM", {}),
    "unet3d": ("KITS", {f"{CROP}.random_crop.{axis}": 8 for axis in ("depth", "height", "width")}),
    "voc_segmentation": (
        "VOC",
        {"mini_batch_size": 4} | {f"{CROP}.random_resized_crop.{a}": 64 for a in ("height", "width")},
    ),
    "molecules": ("MOLECULES", {"batch_budget": {"field": "pos", "max": 30, "packs_per_step": 2}}),
    "tokens": ("TOKENS", {"mini_batch_size": 4}),
}


def values(*shape):
    return RNG.normal(5, 3, shape).astype("f4")


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def row_of(name):
    file, row = name.rsplit(":", 1)
    return file, int(row)


def fourcastnet(root):
    for year in "train/1979.h5", "train/1980.h5", "test/2016.h5":
        forms.write(made(root / year), fields=values(4, 21, 721, 2))
    forms.write(made(root / "static/orography.h5"), orog=(orography := values(721, 2)))
    np.save(made(root / "stats/global_means.npy"), means := values(1, 21, 1, 1))
    np.save(root / "stats/global_stds.npy", stds := abs(values(1, 21, 1, 1)) + 1)

    def expected(name):
        year, row = row_of(name)
        with h5py.File(next(root.glob(f"*/{year}"))) as file:
            scaled = ((file["fields"][row : row + 2] - means) / stds)[:, :20, :720]
        return {"input": scaled[0], "target": scaled[1], "orography": orography[:720]}

    return expected, {"train": [f"{y}.h5:{k}" for y in (1979, 1980) for k in range(3)], "validate": 3}


def anemoi(root):
    store = pytest.importorskip("zarr").open_group(root, mode="w", zarr_format=2)
    dates = np.datetime64("2020-12-29T00", "s") + np.arange(18) * np.timedelta64(6, "h")
    store.create_array("data", data=values(18, 5, 1, 41), chunks=(1, 5, 1, 41))
    for name, array in {"dates": dates, "mean": values(5).astype("f8"), "stdev": np.arange(1.0, 6)}.items():
        store.create_array(name, data=array)
    store.attrs.update(missing_dates=[str(dates[5])], frequency="6h")

    def expected(name):
        row = row_of(name)[1]
        scaled = (store["data"][row - 1 : row + 2, :, 0] - store["mean"][:][:, None]) / store["stdev"][:][:, None]
        return {"input": scaled[:2].astype("f4"), "target": scaled[2].astype("f4")}

    return expected, {role: [f"{root.name}:{k}" for k in rows] for role, rows in ANEMOI_ANCHORS.items()}


ANEMOI_ANCHORS = {"train": [1, 2, 3, 7, 8, 9, 10], "validate": [13, 14, 15, 16]}


def the_well(root):
    paths = {"density": "t0_fields/density", "pressure": "t0_fields/pressure", "velocity": "t1_fields/velocity"}
    for name in "train/tcool_0.03.hdf5", "train/tcool_0.10.hdf5", "valid/tcool_0.18.hdf5":
        with h5py.File(made(root / "data" / name), "w") as file:
            for path in paths.values():
                file[path] = values(2, 6, 6, 9, *[2] * path.startswith("t1"))
                file[path].attrs.update(sample_varying=True, time_varying=True, dim_varying=[True, True])
            file["scalars/tcool"], file["dimensions/time"] = np.float32(name[-9:-5]), np.arange(6, dtype="f4")
            file["scalars/tcool"].attrs.update(sample_varying=False, time_varying=False)

    def expected(name):
        name, row = row_of(name)
        with h5py.File(next(root.glob(f"data/*/{name}"))) as file:
            steps = {field: file[path][row // 6, row % 6 - 3 : row % 6 + 2] for field, path in paths.items()}
            steps["velocity"], found = np.moveaxis(steps["velocity"], -1, 1), {"tcool": file["scalars/tcool"][()]}
        return found | {f: each[:4] for f, each in steps.items()} | {f"next_{f}": each[4] for f, each in steps.items()}

    return expected, {"train": [f"tcool_{t}.hdf5:{k}" for t in ("0.03", "0.10") for k in (3, 4, 9, 10)], "validate": 4}


def deepcam(root):
    samples = {f"data-{k}.h5": (values(8, 12, 16), RNG.integers(0, 3, (8, 12))) for k in range(7)}
    for k, (name, (data, mask)) in enumerate(samples.items()):
        forms.write(
            made(root / ("train" if k < 4 else "validation") / name), **{"climate/data": data, "climate/labels_0": mask}
        )
    assert command("stats", CONFIGS / "deepcam.yaml", "--out", root / "moments.npz").status == 0
    cells = np.reshape([data for data, _ in samples.values()][:4], (-1, 16))

    def expected(name):
        data, mask = samples[name]
        return {"data": ((data - cells.mean(0)) / cells.std(0)).transpose(2, 0, 1)[[0, 1, 2, 10]], "mask": mask}

    return expected, {"train": 4, "validate": 3}


def unet3d(root):
    """A voxel's value tells its place, so a patch shows where it was cut and how it was flipped."""
    for k in range(7):
        shape = (1, 6 + k, 20 - k, 15)
        np.save(made(root / f"case_{k}_x.npy"), np.arange(1, np.prod(shape) + 1, dtype="f4").reshape(shape))
        np.save(root / f"case_{k}_y.npy", RNG.choice(np.uint8([0, 1, 2]), shape, p=[0.98, 0.01, 0.01]))
    for name, cases in ("train.txt", range(4)), ("val.txt", range(4, 7)):
        forms.listed(root, name, [f"case_{k}_x.npy case_{k}_y.npy" for k in cases])

    def expected(name, patch=None):
        whole = {"data": np.load(root / name), "mask": np.load(root / name.replace("_x", "_y"))}
        if patch is None:
            return whole
        inside = patch["data"][patch["data"] > 0].astype(int) - 1
        assert list(np.ptp(np.unravel_index(inside, whole["data"].shape), axis=1) + 1) == [
            1,
            min(8, len(whole["data"][0])),
            8,
            8,
        ]
        assert len(set(inside)) == len(inside) == min(8, len(whole["data"][0])) * 64 and patch["data"].size == 8**3
        return {field: np.insert(array.ravel(), 0, 0)[patch["data"].astype(int)] for field, array in whole.items()}

    return expected, {"train": 4, "validate": 3}


def voc_segmentation(root):
    """An image is as bright as its mask's ids, so the two must still agree after any crop."""
    means, stddevs = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    for k in range(7):
        ids = RNG.choice(np.uint8([0, 15, 255]), (3, 4 + k % 2)).repeat(32, 0).repeat(32, 1)
        Image.fromarray(ids).convert("RGB").save(made(root / f"JPEGImages/{k}.jpg"), quality=95)
        (mask := Image.fromarray(ids)).putpalette(RNG.integers(0, 256, 768, np.uint8).tobytes())
        mask.save(made(root / f"SegmentationClass/{k}.png"))
    for name, images in ("train_pairs.txt", range(4)), ("val_pairs.txt", range(4, 7)):
        forms.listed(root, name, [f"JPEGImages/{k}.jpg SegmentationClass/{k}.png" for k in images])

    def expected(name, crop=None):
        mask = np.asarray(Image.open(root / f"SegmentationClass/{Path(name).stem}.png"))
        if crop is None:
            pixels = np.asarray(Image.open(root / name), "f4").transpose(2, 0, 1)
            return {"data": (pixels / 255 - means) / stddevs, "mask": mask}
        assert crop["mask"].shape == (64, 64) and np.isin(crop["mask"], mask).all()
        assert np.mean(abs((crop["data"] * stddevs + means) * 255 - crop["mask"]) < 7) > 0.85
        return crop

    return expected, {"train": 4, "validate": 3}


def molecules(root):
    graphs = forms.molecules(40)
    for graph in graphs:
        graph |= {"z": RNG.integers(1, 9, len(graph["pos"])), "energy": np.float32(graph.pop("y"))}
    for name, some in ("a.h5", graphs[:25]), ("b.h5", graphs[25:]):
        types = {"pos": "f4", "z": "u1", "edges": "i2"}
        arrays = {field: np.concatenate([graph[field] for graph in some]).astype(t) for field, t in types.items()}
        counts = {
            count: [len(graph[field]) for graph in some]
            for count, field in [("num_atoms", "z"), ("num_edges", "edges")]
        }
        forms.write(made(root / name), energy=[float(graph["energy"]) for graph in some], **arrays, **counts)
    return lambda name: graphs[row_of(name)[1] + 25 * name.startswith("b")], {"train": 36, "validate": 4}


def tokens(root):
    for name, count in ("web.bin", 15), ("code.bin", 5), ("val.bin", 3):
        RNG.integers(0, 50_257, count * 2048 + 1, np.uint16).tofile(made(root / name))

    def expected(name):
        name, row = row_of(name)
        return {"tokens": np.memmap(root / name, np.uint16, "r")[row : row + 2049]}

    return expected, {"train": 20, "validate": [f"val.bin:{k * 2048}" for k in range(3)]}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    roots, judges = {name: tmp_path_factory.mktemp("science") / f"{name}.zarr" for name in JOBS}, {}
    with pytest.MonkeyPatch.context() as patch:
        for name, (variable, _) in JOBS.items():
            patch.setenv(variable, str(roots[name]))
            judges[name] = globals()[name](roots[name])
        jobs = {
            name: (CONFIGS / f"{name}.yaml", overrides | {"device": "cpu"}) for name, (_, overrides) in JOBS.items()
        }
        results = on_ranks(running.one_epoch_of_each, jobs, ranks=2, nodes=2).results
    return {name: (*judges[name], [result[name] for result in results]) for name in JOBS}


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize("role", ["train", "validate"])
def test_every_sample_has_the_values_of_its_files(read, name, role):
    expected, wanted, ranks = read[name]
    samples = [[sample for sample in rank[role] if sample[-1]] for rank in ranks]
    if name == "anemoi":  # whose two ranks have the halves of each sample
        halves = zip(*samples, strict=True)
        samples = [[(i, {f: np.concatenate([a[f], b[f]], -1) for f in a}, n) for (i, a, n, *_), (_, b, *_) in halves]]
    names = [sample[2] for share in samples for sample in share]
    assert len(names) == wanted[role] if isinstance(wanted[role], int) else sorted(names) == sorted(wanted[role])
    for _, arrays, sample, *_ in (sample for share in samples for sample in share):
        is_cropped = role == "train" and name in ("unet3d", "voc_segmentation")
        judged = expected(sample, arrays) if is_cropped else expected(sample)
        assert arrays.keys() == judged.keys()
        for field, array in judged.items():
            assert (arrays[field].dtype, arrays[field].shape) == (array.dtype, array.shape)
            np.testing.assert_allclose(arrays[field], array, atol=1e-5)


def test_tokens_are_blended_by_their_weights(read):
    assert sorted(source for rank in read["tokens"][2] for *_, source, _ in rank["train"]) == [0] * 14 + [1] * 6


def test_a_batch_of_molecules_is_that_of_pytorch_geometric(read):
    geometric, (expected, _, ranks) = pytest.importorskip("torch_geometric.data"), read["molecules"]
    for batch in (batch for rank in ranks for batch in rank["graphs"]):
        graphs = [{field: torch.as_tensor(array) for field, array in expected(name).items()} for name in batch.names]
        theirs = geometric.Batch.from_data_list([geometric.Data(edge_index=g.pop("edges").T, **g) for g in graphs])
        ours = dict(batch, edge_index=batch["edges"].T, ptr=batch.offsets["pos"])
        assert len(batch["pos"]) <= 30
        assert all(torch.equal(ours[field], theirs[field]) for field in ("pos", "z", "energy", "edge_index", "ptr"))
