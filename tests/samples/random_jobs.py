"""A random config over random data, and every batch that the manual says it must give."""

import math
from fractions import Fraction
from itertools import accumulate, pairwise
from random import Random

import numpy as np
from order.test_samplers import chained, weighted
from order.test_specification import draw, key, permute
from samples.random_data import KINDS, Refused, chance, numbers

EPOCHS = 2
FLIPS = {"horizontal_flip": -1, "vertical_flip": -2, "depth_flip": -3}


def boxed(array, corner, size, fill):
    padded = np.pad(array, [(0, 0)] * (array.ndim - len(size)) + [(20, 20)] * len(size), constant_values=fill)
    return padded[(..., *(slice(at + 20, at + 20 + length) for at, length in zip(corner, size, strict=True)))]


def centre(mask, u):
    """The voxel that a foreground patch lies around, or None."""
    classes, k = np.unique(mask[mask > 0]), int(u * 240)
    if not len(classes):
        return None
    voxels, count = np.argwhere(mask == classes[k % len(classes)]), len(range(k % len(classes), 240, len(classes)))
    return voxels[(2 * (k // len(classes)) + 1) * len(voxels) // (2 * count)]


def packs_of(costs, budget, last_batch):
    """The positions of each pack."""
    packs, per_step = [], budget["packs_per_step"]
    for position, cost in enumerate(costs):
        if not packs or sum(costs[each] for each in packs[-1]) + cost > budget["max"]:
            packs.append([])
        packs[-1].append(position)
    if last_batch:
        return packs[: len(packs) - len(packs) % per_step * (last_batch == "drop")]
    first = (len(packs) - 1) // per_step * per_step
    while len(packs) % per_step:
        fullest = max(range(first, len(packs)), key=lambda k: len(packs[k]))
        if (half := len(packs[fullest]) // 2) > 0:
            packs[fullest : fullest + 1] = packs[fullest][:half], packs[fullest][half:]
        elif (first := first - per_step) < 0:
            break
    return packs


class Job:
    """`steps[role][epoch][step][replica]` has the id, the key of the draws and the validity of each sample."""

    def __init__(self, seed, folder, most_ranks=1):
        self.seed, self._rng, self._folder = seed, Random(seed), folder
        rng, kind = self._rng, KINDS[seed % len(KINDS)]
        self.parts, self.reader = [], {}
        for name in "abc"[: rng.choice([1, 1, 1, 2, 3])]:
            (folder / name).mkdir(parents=True)
            self.parts.append(kind(folder / name, Random(f"same {seed}"), Random(f"{name} {seed}")))
        self.firsts = [0, *accumulate(len(part.names) for part in self.parts)]
        self.names = [name for part in self.parts for name in part.names]
        self.classes = sorted({word for part in self.parts for word in part.words or ()})
        self.ranks, self.tiles, self.shard = rng.choice([most_ranks, rng.randint(1, most_ranks)]), 1, None
        self.transforms, self._changes = [], []
        self._choose_transforms()
        self.config = {"seed": seed, "device": "cpu", "threads": rng.choice([1, 2]), "ranks_per_replica": self.tiles}
        try:
            self._choose_epochs()
            self.steps = {role: [self._steps(role, epoch) for epoch in range(EPOCHS)] for role in self.roles}
        except Refused:
            self.steps = None
        parts = [part.keys for part in self.parts]
        self.config["reader"] = [self.reader | ({"mix": parts} if len(parts) > 1 else parts[0])]
        self.config["data_store"] = self._choose_store()
        #: Thresholds that such small data would never reach.
        self.limits = {"large": rng.choice([1, 2**20]), "bulky": rng.choice([64, 2**19])}
        self.limits |= {"fetch": rng.choice([3000, None]), "extent": rng.choice([40, 4000, None])}
        self.resume = rng.randrange(len(self.steps["train"][1]) or 1) if self.steps else 0  # a step of epoch 1

    def part_of(self, sample):
        return np.searchsorted(self.firsts, sample, side="right").item() - 1

    def raw(self, sample):
        part, own = self.parts[k := self.part_of(sample)], sample - self.firsts[k]
        return part.sample(own) | ({"label": np.int64(self.classes.index(part.words[own]))} if part.words else {})

    def sample(self, role, epoch, sample, draws_key, tile=None):
        arrays, slot = self.raw(sample), 0
        for count, change in self._changes:
            draws = [draw(key(self.seed, f"transform {slot}", role, epoch), draws_key, j) for j in range(count)]
            arrays, slot = arrays | change(arrays, draws), slot + bool(count)
        for name in self.parts[0].planes if self.shard and tile is not None else ():
            grid = self.shard["grid"]
            for axis, (count, index) in enumerate(zip(grid, np.unravel_index(tile, grid), strict=True)):
                cuts = np.cumsum(self.shard["sizes"][axis])[:-1] if "sizes" in self.shard else count
                arrays[name] = np.array_split(arrays[name], cuts, axis - len(grid))[index]
        return arrays

    def _choose_transforms(self):
        rng, part, size = self._rng, self.parts[0], None
        if not part.planes:
            return
        axes, planes = 3 if part.channels[1] == -4 else 2, part.planes
        named = {"fields": planes} if planes != ["data", "seg"] or chance(rng, 0.3) else {}
        if chance(rng, 0.6):
            size = [rng.randint(2, 8) for _ in range(axes)]
            centred = part.mask and chance(rng, 0.6)
            args = dict(zip(["depth", "height", "width"][-axes:], size, strict=True)) | named | {"pad": 7}
            args |= {"foreground": {"field": part.mask, "p": 0.6}} if centred else {}

            def crop(arrays, u):
                spare = np.subtract(arrays[planes[0]].shape[-axes:], size)
                corner = (np.array(u[:axes]) * (spare + 1)).astype(int)
                if centred and u[-2] < 0.6 and (voxel := centre(arrays[part.mask], u[-1])) is not None:
                    corner = np.clip(voxel[-axes:] - np.array(size) // 2, 0, spare)
                corner = np.where(spare < 0, -(-spare // 2), corner)
                return {name: boxed(arrays[name], corner, size, 0 if name == part.mask else 7) for name in planes}

            self._add({"random_crop": args}, axes + 2 * bool(centred), crop)
        for name, axis in list(FLIPS.items())[:axes]:
            if chance(rng, 0.4):
                self._add(
                    {name: named}, 1, lambda a, u, axis=axis: {n: np.flip(a[n], axis) for n in planes if u[0] < 0.5}
                )
        if chance(rng, 0.15):
            self._add({"call": {"function": "samples.running:unchanged"}}, 2, lambda arrays, u: {})
        if chance(rng, 0.5):
            field, axis, stored, kept = part.channels
            statistics = numbers(rng, (2, stored), "f8") + 2
            np.savez(self._folder / "statistics.npz", mean=statistics[0].reshape(1, -1, 1, 1), std=statistics[1])
            files = {"means": f"{self._folder}/statistics.npz:mean", "stddevs": f"{self._folder}/statistics.npz:std"}
            mean, std = statistics[:, kept].reshape(2, -1, *[1] * (-axis - 1))
            step = {"normalize": files | {"fields": [field], "max_value": 1}}
            self._add(step, 0, lambda arrays, u: {field: ((arrays[field] - mean) / std).astype("f4")})
        if self.ranks % 2 == 0 and chance(rng, 0.5):
            grid = rng.choice([[2], [2, 1], [1, 2], *[[2, 2]] * (self.ranks == 4)])
            self.shard, self.tiles = {"grid": grid} | ({"fields": planes} if chance(rng, 0.3) else {}), math.prod(grid)
            if size and chance(rng, 0.5):
                lengths = zip(grid, size[-len(grid) :], strict=True)
                self.shard["sizes"] = [[1, length - 1] if count == 2 else [length] for count, length in lengths]
            self.reader["shard"] = self.shard

    def _add(self, step, draws, change):
        self.transforms.append(step)
        self._changes.append((draws, change))

    def _choose_epochs(self):
        rng, reader, mixed = self._rng, self.reader, len(self.parts) > 1
        reader |= {"transforms": self.transforms, "shuffle": chance(rng, 0.85), "mini_batch_size": rng.randint(1, 9)}
        reader["last_batch"] = rng.choice(["short", "short", "drop", "pad", None])
        if "pos" in self.parts[0].keys["fields"] and chance(rng, 0.6):
            del reader["mini_batch_size"]
            reader["batch_budget"] = {"field": "pos", "max": rng.randint(8, 20), "packs_per_step": rng.randint(1, 5)}
            reader["last_batch"] = rng.choice(["short", "drop", None])
        self.roles, self._own = {}, []
        for part, first in zip(self.parts, self.firsts, strict=False):
            keys = rng.choice([{}, {}, {}, {"fraction_of_data_to_use": 0.8}, {"absolute_sample_count": 6}])
            keys |= rng.choice([{}, {}, {"validation_fraction": 0.34}, {"validation_fraction": 0.5}])
            keys |= {"tournament_fraction": 0.25} if "validation_fraction" in keys and chance(rng, 0.15) else {}
            keys |= rng.choice([{}, {"split_seed": 5}, {"split_seed": None}, {"split_by": "file"}])
            part.keys |= keys | ({"validation_transforms": self.transforms} if "validation_fraction" in keys else {})
            for role, ids in part.roles(keys).items():
                self.roles.setdefault(role, []).extend(first + i for i in ids)
            self._own.append([i for i in self.roles["train"] if i >= first])
        self._choose_holes()
        self.total, self._groups, self._weights = len(self.roles["train"]), [], None
        if chance(rng, 0.25):
            self.total = reader["samples_per_epoch"] = rng.randint(4, 40)
        weighed = mixed and chance(rng, 0.6)
        for part, ids in zip(self.parts, self._own, strict=True):
            weight = rng.choice([0.7, 0.3, 1, 2]) if weighed else len(ids)
            part.keys |= {"weight": weight} if weighed else {}
            groups = self._choose_weights(part, ids, mixed)
            self._groups += [
                (each, share * Fraction(str(weight)) / sum(s for _, s in groups)) for each, share in groups
            ]
        self.sampled = mixed or "samples_per_epoch" in reader or "weights" in self.parts[0].keys

    def _choose_weights(self, part, ids, mixed):
        """The part's groups, each with its share."""
        fields, rng = self.raw(ids[0]), self._rng
        if "w" in fields and not mixed and chance(rng, 0.2):
            part.keys["weights"], self._weights = {"field": "w"}, [float(self.raw(i)["w"]) for i in ids]
            if not any(self._weights):
                raise Refused
        elif "label" in fields and chance(rng, 0.3):
            labels = [int(self.raw(i)["label"]) for i in ids]
            shares = dict.fromkeys(sorted(set(labels)), 1)
            part.keys["weights"] = "balanced"
            if chance(rng, 0.5):
                shares = {label: rng.randint(not k, 3) for k, label in enumerate(shares)}
                part.keys["weights"] = {self.classes[k] if part.words else k: share for k, share in shares.items()}
            return [([i for i, own in zip(ids, labels, strict=True) if own == k], s) for k, s in shares.items()]
        return [(ids, 1)]

    def _choose_holes(self):
        """Damaged samples are either allowed for or excluded."""
        rng, self.holes, self.damaged, names = self._rng, set(), set(), []
        selected = sorted(i for ids in self.roles.values() for i in ids)
        for part, (first, stop) in zip(self.parts, pairwise(self.firsts), strict=True):
            lost = {i for i in selected if first <= i < stop and part.records(i - first) & part.damaged}
            self.damaged |= lost
            if part.damaged and chance(rng, 0.6):
                part.keys["max_bad_samples"] = len(part.damaged)
            else:
                names += [self.names[i] for i in lost]
        if chance(rng, 0.3):
            names += [self.names[i] for i in rng.sample(selected, 1 + len(selected) // 9)]
        files = {file: each for part in self.parts for file, each in part.files.items()}
        names += [rng.choice(list(files))] if len(files) > 2 and chance(rng, 0.2) else []
        gone = {each for name in names for each in files.get(name, [name])}
        self.excluded = {i for i in selected if self.names[i] in gone}
        self.holes = self.damaged | self.excluded
        if names:
            (self._folder / "bad.txt").write_text("\n".join(names))
            self.reader["exclude"] = rng.choice([names, str(self._folder / "bad.txt")])

    def _choose_store(self):
        rng = self._rng
        store = rng.choice([{}, {"max_mem": 0}, {"max_mem": rng.choice([200, 3000, 20_000])}])
        store |= {"spill_dir": str(self._folder)} if store and chance(rng, 0.3) else {}
        store |= {"exchange": rng.choice(["direct", "allgather"]), "hold": rng.choice(["auto", "encoded", "decoded"])}
        forgiving = any("max_bad_samples" in part.keys for part in self.parts)
        return store | rng.choice([{}, {}, {"copies": "node"}, {} if forgiving else {"preload": "background"}])

    def order(self, role, epoch):
        """The id and the visit at each position."""
        ids, shuffle = self.roles[role], self.reader["shuffle"] and role == "train"
        if role != "train" or not self.sampled:
            places = range(len(ids))
            return [
                (ids[p], 0)
                for p in (permute(len(ids), key(self.seed, "shuffle", role, epoch), places) if shuffle else places)
            ]
        if self._weights:
            return [(ids[j], visit) for j, visit in weighted(self._weights, self.total, self.seed, epoch, shuffle)]
        order = chained(*zip(*self._groups, strict=True), self.total, self.seed, epoch, shuffle)
        if any(share and {i for i, _ in order}.isdisjoint(members) for members, share in self._groups):
            raise Refused
        return order

    def _steps(self, role, epoch):
        order, replicas, last_batch = self.order(role, epoch), self.ranks // self.tiles, self.reader["last_batch"]
        last_batch, count = None if last_batch == "drop" and role != "train" else last_batch, len(order)
        if budget := self.reader.get("batch_budget"):
            costs = [0 if i in self.damaged else len(self.raw(i)["pos"]) for i, _ in order]
            units, size = packs_of(costs, budget, last_batch), budget["packs_per_step"]
        else:
            size = self.reader["mini_batch_size"]
            end = {"drop": count // size * size, "pad": -(-count // size) * size}.get(last_batch, count)
            units = [[position] for position in range(end)]
        steps = [units[at : at + size] for at in range(0, len(units), size)]
        in_order = role != "train" or not self.reader["shuffle"]
        if in_order and not budget and not last_batch and len(steps) > 1 and len(steps[-1]) < min(size, replicas):
            steps[-2:] = [steps[-2] + steps[-1]]
        if (not steps and not epoch) or (last_batch != "short" and min([size, *map(len, steps)]) < replicas):
            raise Refused
        sound = [each for each in order if each[0] not in self.holes]
        if not sound:
            raise Unjudged

        def delivered(position):
            sample, visit = order[position % count]
            valid = position < count and sample not in self.holes
            sample, visit = sound[0] if sample in self.holes else (sample, visit)
            return [(sample, sample + visit * self.firsts[-1], valid)] * (valid or last_batch == "pad")

        return [
            [
                [each for unit in share for position in step[unit] for each in delivered(position)]
                for share in np.array_split(range(len(step)), replicas)
            ]
            for step in steps
        ]


class Unjudged(Exception):
    """An epoch with no sound sample."""
