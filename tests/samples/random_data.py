"""Small random lists of each kind of sample, each beside what plain NumPy says that its samples are.

A kind is called with two generators. `same` decides what the parts of a mix must share, and `own` everything else.
"""

import io
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import pairwise

import h5py
import numpy as np
from array_tools import overwrite
from order.test_specification import selection
from PIL import Image

WORDS = ["owl", "jay", "tern", "crow"]


class Refused(Exception):
    """The config cannot be honoured."""


@dataclass
class Part:
    keys: dict
    files: dict  # the names of each file's samples, or rows
    sample: Callable  # from an id to its fields, before the transforms
    planes: list = field(default_factory=list)  # the fields that move together
    mask: str | None = None
    channels: tuple = ()  # a field, its axis of channels, how many are stored, and which of those it keeps
    records: Callable = lambda i: {i}  # that a sample needs
    damaged: set = field(default_factory=set)  # records
    select: Callable | None = None  # from the keys of subsets and splits to each role's ids
    row: Callable | None = None  # of windows: from a record to the row that is held
    words: list | None = None  # of each sample's class, where labels are words

    def __post_init__(self):
        self.names = [name for names in self.files.values() for name in names]

    def roles(self, keys):
        if self.select:
            return self.select(keys)
        edges = np.cumsum([0, *map(len, self.files.values())]).tolist()
        by_file = [list(range(a, b)) for a, b in pairwise(edges) if b > a]
        if keys.get("absolute_sample_count", 0) > edges[-1]:
            raise Refused
        return dealt(by_file if keys.get("split_by") == "file" else [[i] for i in range(edges[-1])], keys)


def dealt(units, keys):
    roles = selection(units, **keys)
    if len(roles) < 1 + sum(key.endswith("_fraction") for key in keys):
        raise Refused
    return roles


def chance(rng, p):
    return rng.random() < p


def numbers(rng, shape, dtype="f4", top=200):
    return np.random.default_rng(rng.getrandbits(32)).integers(0, top, shape).astype(dtype)


def ids_in(rng, shape):
    """A mask that is mostly background, and sometimes all."""
    return np.maximum(numbers(rng, shape, "i2", 20) - 16, 0).astype("u1") * chance(rng, 0.8)


def taken(array, select):
    for axis, index in reversed(list(enumerate(select))):
        places = slice(*(int(end) if end else None for end in index.split(":"))) if isinstance(index, str) else index
        array = array[(slice(None),) * axis + (places,)]
    return array


def save(rng, stem, kind, arrays, damaged=None, attributes=None):
    """`damaged` has, for some arrays, the index of a row whose chunk is to fail its checksum. Gives the file's name."""
    if kind == "numpy":
        rng.choice([np.savez, np.savez_compressed])(stem.with_suffix(".npz"), **arrays)
        return f"{stem.name}.npz"
    spoiled, storage = [], rng.choice([{}, {}, {"chunks": True}, {"compression": "gzip"}])
    with h5py.File(path := stem.with_suffix(".h5"), "w") as file:
        for name, array in arrays.items():
            if index := (damaged or {}).get(name):
                chunks = (*[1] * len(index), *array.shape[len(index) :])
                stored = file.create_dataset(name, data=array, chunks=chunks, fletcher32=True)
                spoiled.append(stored.id.get_chunk_info_by_coord((*index, *[0] * (array.ndim - len(index)))))
            else:
                stored = file.create_dataset(name, data=array, **(storage if np.size(array) > 1 else {}))
            stored.attrs.update((attributes or {}).get(name, {}))
    for chunk in spoiled:
        overwrite(path, chunk.byte_offset + chunk.size - 4, b"oops")
    return path.name


def listed(folder, lines, name="list.txt"):
    (folder / name).write_text("".join(f"{line}\n" for line in lines))
    return {"sample_list": str(folder / name)}


class Grid:
    """Rows of (4, 9, 11), perhaps stored with their channels last, of which a field may select some."""

    def __init__(self, same):
        self.last, self.dtype = chance(same, 0.3), same.choice(["f4", "f4", "i2", "f8"])
        self.kept = same.choice([[0, 1, 2, 3], [0, 1, 2, 3], [2, 0], [3, 2, 0, 1], [1, 1, 3]])
        self.region = [same.choice([":", ":", "1:8", "::-1", [0, 2, 3, 5, 6, 7, 8]]), same.choice([":", ":", "2:"])]
        select = [*self.region, self.kept] if self.last else [self.kept, *self.region]
        self.spec = {"select": select, "channels": "last" if self.last else "first"}

    def stored(self, rows):
        return np.ascontiguousarray(np.moveaxis(rows, -3, -1)) if self.last else rows

    def row(self, row):
        return taken(row, [self.kept, *self.region])

    def plane(self, plane):
        return taken(plane, self.region)


def with_static(part, same, folder, grid):
    if chance(same, 0.3):
        ground, sample = numbers(same, (9, 11)), part.sample
        np.save(folder / "ground.npy", ground)
        part.keys["fields"]["ground"] = {"file": str(folder / "ground.npy"), "select": grid.region}
        part.sample = lambda i: sample(i) | {"ground": grid.plane(ground)}
        part.planes.append("ground")
    return part


def rows(folder, same, own):
    grid, kind, paired = Grid(same), own.choice(["hdf5", "hdf5", "numpy"]), chance(own, 0.3)
    edges = np.cumsum([0, *(own.randint(1, 14) for _ in range(own.randint(1, 4)))]).tolist()
    count, files, lines = edges[-1], {}, []
    data, seg = numbers(own, (count, 4, 9, 11), grid.dtype), ids_in(own, (count, 9, 11))
    label, w = numbers(own, count, "i8", 3), numbers(own, count, "f4", 5) / 2
    damaged = {own.randrange(count)} if kind == "hdf5" and chance(own, 0.35) else set()
    for k, (a, b) in enumerate(pairwise(edges)):
        arrays = {"x": grid.stored(data[a:b]), "label": label[a:b]}
        others = {"seg": seg[a:b], "w": w[a:b]}
        spoiled = {own.choice(["x", "seg"]): (i - a,) for i in damaged if a <= i < b}
        name = save(own, folder / f"{folder.name}{k}", kind, arrays | ({} if paired else others), spoiled)
        lines.append(f"{name} {save(own, folder / f'other{k}', kind, others, spoiled)}" if paired else name)
        files[name] = [f"{name}:{row}" for row in range(b - a)]
    beside = {"column": 1} if paired else {}
    fields = {
        "data": {"path": "x"} | grid.spec,
        "seg": {"path": "seg", "kind": "mask", "select": grid.region} | beside,
        "label": {},
        "w": {"path": "w"} | beside,
    }
    part = Part(
        {"name": kind, "sample": "row", "fields": fields} | listed(folder, lines),
        files,
        lambda i: {"data": grid.row(data[i]), "seg": grid.plane(seg[i]), "label": label[i], "w": w[i]},
        ["data", "seg"],
        "seg",
        ("data", -3, 4, grid.kept),
        damaged=damaged,
    )
    return with_static(part, same, folder, grid)


def spread(offsets):
    return list(range(*map(int, offsets.split(":")))) if isinstance(offsets, str) else offsets


def window_roles(sequences, files, reach, every, fits, keys):
    """As docs/order.md has it. `fits` says whether a run of rows has no gap."""
    before, after = -min(0, *reach), max(0, *reach)
    keys = dict(keys)
    wanted, units = keys.pop("absolute_sample_count", None), [[k] for k, rows in enumerate(sequences) if rows]
    by_file = [group for file in sorted(set(files)) if (group := [k for [k] in units if files[k] == file])]
    if len(units) > 1:
        units = by_file if keys.get("split_by") == "file" and len(by_file) > 1 else units
        stretches = {role: [sequences[k] for k in chosen] for role, chosen in dealt(units, keys).items()}
    elif units:
        only = [[row] for row in sequences[units[0][0]]]
        stretches = {role: [rows] for role, rows in dealt(only, keys | {"split_seed": None}).items()}
    else:
        raise Refused
    roles = {
        role: [a for rows in each for a in rows[before::every] if a + after <= rows[-1] and fits(a - before, a + after)]
        for role, each in stretches.items()
    }
    if not all(roles.values()) or (wanted or 0) > sum(map(len, roles.values())):
        raise Refused
    if wanted:
        shares = {"validate": keys.get("validation_fraction"), "tournament": keys.get("tournament_fraction")}
        counts = {role: max(1, int(Decimal(repr(share)) * wanted)) for role, share in shares.items() if share}
        roles = {role: ids[: counts.get(role, max(1, wanted - sum(counts.values())))] for role, ids in roles.items()}
    return roles


def windows(folder, same, own):
    grid, by_step, timed = Grid(same), chance(same, 0.4), chance(own, 0.6)
    offsets = {"input": same.choice([[-1, 0], "-2:1", 0, [0, -2], "0:4:3"]), "target": same.choice([1, 2, [1, 2], -1])}
    offsets["label"] = same.choice([None, None, 1])
    window = {
        "every": own.choice([1, 1, 2, 3, 5]),
        "axis": int(by_step),
        "across_files": not by_step and chance(own, 0.3),
    }
    shapes = [(own.randint(1, 3) if by_step else 1, own.choice([2, 7, 12, 13, 20])) for _ in range(own.randint(1, 4))]
    lengths = [steps for count, steps in shapes for _ in range(count)]
    edges, count = np.cumsum([0, *lengths]).tolist(), sum(lengths)
    data, label = numbers(own, (count, 4, 9, 11), grid.dtype), numbers(own, count, "i8", 3)
    wall, w = numbers(own, (len(lengths), 9, 11)), numbers(own, len(lengths) if by_step else count, "f4", 5) / 2
    ticks = [own.choice([1] * 14 + [2, 4]) for _ in range(count)]
    times = np.concatenate([np.cumsum(ticks[a:b]) for a, b in pairwise(edges)]) if by_step else np.cumsum(ticks)
    times = np.where([timed and chance(own, 0.03) for _ in ticks], np.nan, times) if timed else np.arange(count)
    calendar, low, high = own.choice([None, "standard", "noleap", "360_day"]), -np.inf, np.inf
    if timed:
        window |= {"time": "t", "step": "1d" if calendar else 0.1}
        if chance(own, 0.5):
            low, high = own.randint(0, 6), own.randint(10, 29)
            window["range"] = [f"2000-03-{day + 1:02}" if calendar else day / 10 for day in (low, high)]
    # Day 0 is the first of March, which each calendar counts otherwise from the first of January.
    clock = (times + {"noleap": 59}.get(calendar, 60) if calendar else times / 10).astype("f4")
    notes = {"t": {"units": "days since 2000-01-01", "calendar": calendar} if calendar else {}}
    notes["wall"] = {"time_varying": False}
    bad_row, bad_wall = (own.randrange(n) if chance(own, 0.25) else -1 for n in (count, len(lengths)))
    files, first = {}, 0
    for k, (number, steps) in enumerate(shapes):
        a, b, lead = edges[first], edges[first + number], (number, steps) if by_step else (steps,)
        arrays = {"x": grid.stored(data[a:b]), "label": label[a:b], "t": clock[a:b]}
        arrays = {name: array.reshape(*lead, *array.shape[1:]) for name, array in arrays.items()}
        arrays |= {"wall": wall[first : first + number], "w": w[first : first + number]} if by_step else {"w": w[a:b]}
        spoiled = {"x": np.unravel_index(bad_row - a, lead)} if a <= bad_row < b else {}
        spoiled |= {"wall": (bad_wall - first,)} if first <= bad_wall < first + number else {}
        name = save(own, folder / f"{folder.name}{k}", "hdf5", arrays, spoiled, notes)
        files[name], first = [f"{name}:{row}" for row in range(b - a)], first + number
    fields = {name: {"path": "x", "offsets": offsets[name]} | grid.spec for name in ("input", "target")}
    fields |= {"label": {"offsets": offsets["label"]}, "w": {}} | ({"wall": {"select": grid.region}} if by_step else {})
    offsets = {name: spread(each or 0) for name, each in offsets.items()}
    reach = {each for many in offsets.values() for each in np.ravel(many).tolist()} | (set() if by_step else {0})

    def sample(i):
        sequence = np.searchsorted(edges, i, side="right") - 1
        found = {
            name: np.stack([grid.row(data[i + each]) for each in at]) if np.ndim(at) else grid.row(data[i + at])
            for name, at in offsets.items()
            if name != "label"
        }
        found |= {"label": label[i + offsets["label"]], "w": w[sequence if by_step else i]}
        return found | ({"wall": grid.plane(wall[sequence])} if by_step else {})

    def cut(a, b):
        inside = [row for row in range(a, b) if low <= times[row] < high]
        return list(range(a, b) if "range" not in window else range(inside[0], inside[-1] + 1) if inside else ())

    def fits(a, b):
        return times[b] - times[a] == b - a and not np.isnan(times[a : b + 1]).any()

    sequences = [cut(a, b) for a, b in ([(0, count)] if window["across_files"] else pairwise(edges))]
    homes = [k for k, (number, _) in enumerate(shapes) for _ in range(number)]
    part = Part(
        {"name": "hdf5", "sample": "window", "window": window, "fields": fields} | listed(folder, files),
        files,
        sample,
        ["input", "target", *["wall"] * by_step],
        None,
        ("input", -3, 4, grid.kept),
        lambda i: {i + each for each in reach} | {("wall", np.searchsorted(edges, i, side="right") - 1)},
        {bad_row, *[("wall", bad_wall)] * by_step} - {-1, ("wall", -1)},
        lambda keys: window_roles(sequences, homes, reach, window["every"], fits, keys),
        lambda record: grid.row(data[record]),
    )
    return with_static(part, same, folder, grid)


def tokens(folder, same, own):
    length, edges = (
        same.randint(2, 9),
        np.cumsum([0, *(own.randint(5, 120) for _ in range(own.randint(1, 3)))]).tolist(),
    )
    text, files = numbers(own, edges[-1], "u2", 50_000), {}
    for k, (a, b) in enumerate(pairwise(edges)):
        text[a:b].tofile(folder / (name := f"{folder.name}{k}.bin"))
        files[name] = [f"{name}:{row}" for row in range(b - a)]
    window = {"every": own.choice([length, length, 3, length + 4]), "across_files": chance(own, 0.4)}
    sequences = [list(range(a, b)) for a, b in ([(0, edges[-1])] if window["across_files"] else pairwise(edges))]
    cast = same.choice([{}, {"dtype": "int64"}])
    fields = {name: {"path": "data", "offsets": f"{k}:{length + k}"} | cast for k, name in enumerate("xy")}
    text = text.astype(cast.get("dtype", "u2"))
    keys = {"name": "raw", "sample": "window", "window": window, "stored": {"dtype": "<u2"}, "fields": fields}
    return Part(
        keys | listed(folder, files),
        files,
        lambda i: {"x": text[i : i + length], "y": text[i + 1 : i + length + 1]},
        select=lambda keys: window_roles(
            sequences, range(len(sequences)), [0, length], window["every"], lambda a, b: True, keys
        ),
    )


def graphs(folder, same, own):
    in_groups, files, made, damaged = chance(own, 0.4), {}, [], set()
    kind, columns = "hdf5" if in_groups else own.choice(["hdf5", "numpy"]), same.choice([None, [2, 0]])
    for k in range(own.randint(1, 3)):
        some = [
            {
                "pos": numbers(own, (nodes, 3)),
                "edges": numbers(own, (own.randint(0, 9), 2), "i8", nodes),
                "label": np.int64(own.randrange(3)),
                "w": np.float32(own.randrange(5) / 2),
            }
            for nodes in (own.randint(1, 8) for _ in range(own.randint(2, 16)))
        ]
        bad = own.randrange(len(some)) if kind == "hdf5" and chance(own, 0.2) else None
        if in_groups:
            arrays = {f"g{n:02}/{name}": array for n, graph in enumerate(some) for name, array in graph.items()}
            spoiled = {} if bad is None else {f"g{bad:02}/pos": (0,)}
        else:
            arrays = {name: np.concatenate([graph[name] for graph in some]) for name in ("pos", "edges")}
            arrays |= {f"n_{name}": np.array([len(graph[name]) for graph in some]) for name in arrays}
            arrays |= {name: np.array([graph[name] for graph in some]) for name in ("label", "w")}
            spoiled = {} if bad is None else own.choice([{"w": (bad,)}, {"pos": (arrays["n_pos"][:bad].sum(),)}])
            bad, spoiled = (None, {}) if "w" in spoiled and chance(own, 0.5) else (bad, spoiled)
        name = save(own, folder / f"{folder.name}{k}", kind, arrays, spoiled)
        files[name] = [f"{name}:g{n:02}" if in_groups else f"{name}:{n}" for n in range(len(some))]
        damaged |= set() if bad is None else {len(made) + bad}
        if "w" in spoiled:  # which cannot be read, and so is 0
            some[bad]["w"] = np.float32(0)
        made += some
    fields = {"pos": {"collate": "concat"}, "edges": {"collate": "concat", "index_into": "pos"}, "label": {}, "w": {}}
    for name in () if in_groups else ("pos", "edges"):
        fields[name]["counts"] = f"n_{name}"
    if columns:
        fields["pos"]["select"] = [":", columns] if in_groups else [columns]
    keys = {"name": kind, "sample": "group" if in_groups else "row", "fields": fields} | listed(folder, files)
    return Part(keys, files, lambda i: made[i] | {"pos": made[i]["pos"][:, columns or slice(None)]}, damaged=damaged)


def table(folder, own, pairs):
    """A list of files with their masks. Their classes and weights are in it too, or else in a label file."""
    words, w = [own.choice(WORDS) for _ in pairs], numbers(own, len(pairs), "f4", 5) / 2
    lines = [f"{x},{y},{word},{weight}" for (x, y), word, weight in zip(pairs, words, w, strict=True)]
    fields = {"data": {"column": "x"}, "seg": {"column": "y", "kind": "mask"}}
    fields |= {"label": {"column": "bird", "kind": "class"}, "w": {"column": "weight"}}
    keys = listed(folder, ["x,y,bird,weight", *lines], "table.csv")
    if chance(own, 0.4):
        listed(folder, ["x,y,bird,weight", *reversed(lines)], "table.csv")
        keys = listed(folder, [x for x, _ in pairs]) | {"label_filename": keys["sample_list"]}
    return keys | {"fields": fields}, words, w


def volumes(folder, same, own):
    varies, pairs, made = chance(same, 0.7), [], []
    for k in range(own.randint(3, 14)):
        size = [own.randint(3, 12) for _ in range(3)] if varies else [6, 9, 11]
        made.append({"data": numbers(own, (2, *size)), "seg": ids_in(own, (1, *size))})
        pairs.append((f"{folder.name}{k}_x.npy", f"{folder.name}{k}_y.npy"))
        for name, array in zip(pairs[-1], made[-1].values(), strict=True):
            np.save(folder / name, array)
    keys, words, w = table(folder, own, pairs)
    keys["fields"]["data"]["channels"] = "first"
    return Part(
        keys | {"name": "numpy", "sample": "file"},
        {x: [x] for x, _ in pairs},
        lambda i: made[i] | {"w": w[i]},
        ["data", "seg"],
        "seg",
        ("data", -4, 2, [0, 1]),
        words=words,
    )


def png(pixels):
    Image.fromarray(pixels).save(content := io.BytesIO(), "png")
    return content.getvalue()


def images(folder, same, own):
    varies, in_shards, count = chance(same, 0.7), chance(same, 0.4), own.randint(3, 16)
    sizes = [(own.randint(4, 14), own.randint(4, 14)) if varies else (9, 11) for _ in range(count)]
    made = [{"data": numbers(own, (3, *size), "u1"), "seg": ids_in(own, size)} for size in sizes]
    contents = [[png(np.moveaxis(each["data"], 0, -1)), png(each["seg"])] for each in made]
    damaged = {own.randrange(1, count)} if chance(own, 0.35) else set()
    for i in damaged:
        contents[i][spoiled] = contents[i][spoiled := own.randrange(2)][:45]
    shared = {"planes": ["data", "seg"], "mask": "seg", "channels": ("data", -3, 3, [0, 1, 2]), "damaged": damaged}
    if not in_shards:
        pairs = [(f"{folder.name}{i}.png", f"mask{i}.png") for i in range(count)]
        for name, content in zip(np.ravel(pairs), (each for pair in contents for each in pair), strict=True):
            (folder / name).write_bytes(content)
        keys, words, w = table(folder, own, pairs)
        return Part(
            keys | {"name": "image"}, {x: [x] for x, _ in pairs}, lambda i: made[i] | {"w": w[i]}, words=words, **shared
        )
    label, files = numbers(own, count, "i8", 3), {}
    for k, ids in enumerate(np.array_split(range(count), own.randint(1, 3))):
        with tarfile.open(folder / (name := f"{folder.name}{k}.tar"), "w") as shard:
            for i in ids:
                for suffix, content in zip(["png", "seg.png", "cls"], [*contents[i], b"%d" % label[i]], strict=True):
                    (member := tarfile.TarInfo(f"s{i}.{suffix}")).size = len(content)
                    shard.addfile(member, io.BytesIO(content))
        files[name] = [f"{name}:s{i}" for i in ids]
    keys = {"name": "image", "fields": {"data": {"path": "png"}, "seg": {"path": "seg.png", "kind": "mask"}}}
    return Part(keys | listed(folder, files), files, lambda i: made[i] | {"label": label[i]}, **shared)


KINDS = [rows, rows, windows, windows, windows, tokens, graphs, graphs, volumes, images, images]
